"use server";
// Each action is given the user whom its page shows, since another tab may have changed the session.
import { createHmac } from "node:crypto";
import { refresh } from "next/cache";
import { cookies } from "next/headers";
import { redirect } from "next/navigation";
import { type Account, type Problem, readBody, readProblem } from "@/lib/answers";
import { fetchAsServer, fetchAsUser, setting } from "@/lib/api";

export type Failure = { problem: Problem } | undefined;

/** If someone else is signed in by now, this brings the page up to date and says so. */
async function checkSession(user: number): Promise<Failure> {
  const { id, email } = await readBody<Account>(await fetchAsUser("/api/auth/me"));
  if (id === user) return;
  refresh();
  return { problem: { error: `Nothing was done, because another tab had signed in as ${email}.` } };
}

/** Plays the payment provider, which would call the webhook once it had the money. */
export async function pretendToPay(user: number): Promise<Failure> {
  const failure = await checkSession(user);
  if (failure) return failure;
  const body = JSON.stringify({ user_id: user });
  const headers = { "X-Signature": createHmac("sha256", setting("WEBHOOK_SECRET")).update(body).digest("hex") };
  const response = await fetchAsServer("/api/payment/webhook", { method: "POST", body, headers });
  refresh(); // even a webhook that fails may have stored the payment
  if (!response.ok) return { problem: await readProblem(response) };
}

export async function createKey(user: number): Promise<{ key?: string; problem?: Problem }> {
  const failure = await checkSession(user);
  if (failure) return failure;
  const response = await fetchAsUser("/api/auth/keys", { method: "POST" });
  return response.ok ? readBody(response) : { problem: await readProblem(response) };
}

export async function signOut(user: number): Promise<Failure> {
  const failure = await checkSession(user).catch(() => undefined); // signing out must work without the API
  if (failure) return failure;
  (await cookies()).delete("session");
  redirect("/login");
}
