"use client";
import { useActionState } from "react";
import { Notice } from "@/components/notice";
import { signIn } from "./actions";

export default function Login() {
  const [{ email, problem }, action, pending] = useActionState(signIn, { email: "" });
  return (
    <>
      <h1>Sign in</h1>
      <form action={action}>
        <label>
          Email <input name="email" type="email" defaultValue={email} autoComplete="username" required />
        </label>
        <label>
          Password <input name="password" type="password" autoComplete="current-password" required />
        </label>
        <div className="row">
          <button name="login" disabled={pending}>
            Sign in
          </button>
          <button name="register" className="plain" disabled={pending}>
            Create an account
          </button>
        </div>
      </form>
      {problem && <Notice problem={problem} />}
    </>
  );
}
