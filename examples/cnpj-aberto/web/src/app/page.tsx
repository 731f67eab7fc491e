"use client";
// The search calls the public API from the browser. Caddy knows the user by the session cookie.
import Link from "next/link";
import { useActionState } from "react";
import { Notice } from "@/components/notice";
import { QuotaLeft } from "@/components/quota";
import { formatCNPJ, readBody, readProblem, readQuota } from "@/lib/answers";
import type { Company, Problem, Quota } from "@/lib/answers";

interface Result {
  words: string;
  companies?: Company[];
  quota?: Quota;
  problem?: Problem;
}

async function search(_: Result, form: FormData): Promise<Result> {
  const words = form.get("q") as string;
  const response = await fetch(`/api/search?q=${encodeURIComponent(words)}`).catch(() => undefined);
  if (!response) return { words, problem: { error: "The site cannot be reached." } };
  const quota = readQuota(response);
  if (!response.ok) return { words, quota, problem: await readProblem(response) };
  return { words, quota, companies: await readBody<Company[]>(response) };
}

export default function Search() {
  const [{ words, companies, quota, problem }, action, pending] = useActionState(search, { words: "" });
  return (
    <>
      <h1>Find a company</h1>
      <form action={action} className="row" role="search">
        <input name="q" defaultValue={words} maxLength={100} aria-label="Name, city or CNPJ" placeholder="Padaria, Recife or a CNPJ" />
        <button disabled={pending}>Search</button>
      </form>
      <QuotaLeft quota={quota} />
      {problem && <Notice problem={problem} />}
      {companies?.length === 0 && <p>No company matches.</p>}
      <ul id="companies">
        {companies?.map(({ cnpj, name, city }) => (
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
