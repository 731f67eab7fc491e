"use client";
import { useActionState } from "react";
import { createKey } from "./actions";

export function NewKey() {
  const [key, action, pending] = useActionState(createKey, "");
  return (
    <form action={action}>
      <button id="new-key" className="plain" disabled={pending}>
        Create an API key
      </button>
      {key && (
        <p>
          Send it as <code>X-API-Key</code>. It is shown only once: <code id="key">{key}</code>
        </p>
      )}
    </form>
  );
}
