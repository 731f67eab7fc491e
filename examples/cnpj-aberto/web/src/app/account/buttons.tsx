"use client";
import { type ComponentProps, useActionState } from "react";
import { Notice } from "@/components/notice";
import { attempt, type Outcome } from "@/lib/attempt";
import { createKey, type Failure } from "./actions";

/** A button that runs a server action, and says so if that fails. */
export function ActionButton({ action, disabled, ...button }: ComponentProps<"button"> & { action: () => Promise<Failure> }) {
  const [failure, submit, pending] = useActionState(() => attempt(action()), undefined);
  return (
    <form action={submit}>
      <button {...button} disabled={pending || disabled} />
      {failure && <Notice problem={failure.problem} />}
    </form>
  );
}

export function NewKey({ user }: { user: number }) {
  const [made, submit, pending] = useActionState<Outcome<{ key: string; owner: number }>>(
    async () => ({ owner: user, ...(await attempt(createKey(user))) }),
    {},
  );
  const key = made.owner === user ? made.key : undefined; // the page may have changed to another user
  return (
    <form action={submit}>
      {/* A second key would take the place of one that is shown only once. */}
      <button id="new-key" className="plain" disabled={pending || Boolean(key)}>
        Create an API key
      </button>
      {key && (
        <p>
          Send it as <code>X-API-Key</code>. It is shown only once: <code id="key">{key}</code>
        </p>
      )}
      {made.problem && <Notice problem={made.problem} />}
    </form>
  );
}
