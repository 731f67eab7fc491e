"use client";
import { useActionState, useEffect } from "react";

import { signIn } from "./actions";

export default function Login() {
  const [{ username, tries }, action] = useActionState(signIn, { tries: 0 });
  useEffect(() => globalThis.document.body.classList.add("hydrated"), []);
  return (
    <form action={action}>
      <input name="username" />
      <button>Sign in</button>
      <output id={`try-${tries}`}>{`Wrong password for ${username}`}</output>
    </form>
  );
}
