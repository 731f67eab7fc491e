"use client";
// The search calls the public API from the browser. Caddy knows the user by the session cookie.
import Link from "next/link";
import { useSearchParams } from "next/navigation";
import { type SubmitEvent, useEffect, useRef, useState } from "react";
import { Notice } from "@/components/notice";
import { QuotaLeft } from "@/components/quota";
import { deadlineMs, formatCNPJ, readBody, readProblem, readQuota } from "@/lib/answers";
import type { Company, Problem, Quota } from "@/lib/answers";

interface Result {
  words: string;
  list?: { companies: Company[]; total: number };
  quota?: Quota;
  problem?: Problem;
}

const noAnswer: Problem = { error: "The site did not answer. Check your connection, and try again." };

// It outlives the page, so that going back to the list spends no request.
let lastList: Result | undefined;

async function search(words: string): Promise<Result> {
  try {
    const response = await fetch(`/api/search?q=${encodeURIComponent(words)}`, { signal: AbortSignal.timeout(deadlineMs) });
    const quota = readQuota(response);
    if (!response.ok) return { words, quota, problem: await readProblem(response) };
    const total = Number(response.headers.get("X-Total-Count"));
    lastList = { words, list: { companies: await readBody<Company[]>(response), total } };
    return { ...lastList, quota };
  } catch {
    return { words, problem: noAnswer };
  }
}

export function Search() {
  const words = useSearchParams().get("q");
  const [result, setResult] = useState(lastList);
  const shown = result?.words === words ? result : undefined;
  const list = shown?.list;
  const pending = words !== null && !shown;

  useEffect(() => {
    if (!pending) return;
    let wanted = true;
    void search(words).then((found) => {
      if (wanted) setResult(found);
    });
    return () => {
      wanted = false;
    };
  }, [words, pending]);

  // A list stays true for a later Back or Forward. A count or a refusal does not.
  if (!shown && (result?.quota ?? result?.problem)) setResult(result.list && { words: result.words, list: result.list });

  // Back and Forward change the words in the field too.
  const form = useRef<HTMLFormElement>(null);
  useEffect(() => form.current?.reset(), [words]);

  function submit(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    const typed = new FormData(event.currentTarget).get("q") as string;
    if (typed === result?.words) setResult(undefined); // the same words are asked for again
    if (typed !== words) history.pushState(null, "", `/?q=${encodeURIComponent(typed)}`);
  }

  return (
    <>
      <form ref={form} onSubmit={submit} className="row" role="search">
        <input name="q" defaultValue={words ?? ""} maxLength={100} aria-label="Name, city or CNPJ" placeholder="Padaria, Recife or a CNPJ" />
        <button disabled={pending}>Search</button>
      </form>
      <QuotaLeft quota={shown?.quota} />
      {shown?.problem && <Notice problem={shown.problem} />}
      {list?.total === 0 && <p>No company matches.</p>}
      {list && list.total > list.companies.length && (
        <p id="more">
          These are the first {list.companies.length} of {list.total}. Add a word to narrow the search.
        </p>
      )}
      <ul id="companies">
        {list?.companies.map(({ cnpj, name, city }) => (
          <li key={cnpj}>
            <Link href={`/cnpj/${cnpj}`} prefetch={false}>
              {name}
            </Link>
            <span className="soft">
              {city} · {formatCNPJ(cnpj)}
            </span>
          </li>
        ))}
      </ul>
    </>
  );
}
