"use server";
import { headers } from "next/headers";

// It refuses every password, and answers with the account that it read.
export async function signIn(previous, form) {
  if ((await headers()).get("X-Page") !== "/login") throw new Error("Sign in at /login");
  return { username: form.get("username"), tries: previous.tries + 1 };
}
