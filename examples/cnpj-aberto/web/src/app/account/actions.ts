"use server";
import { createHmac } from "node:crypto";
import { refresh } from "next/cache";
import { cookies } from "next/headers";
import { redirect } from "next/navigation";
import { type Account, readBody } from "@/lib/answers";
import { fetchAsServer, fetchAsVisitor, setting } from "@/lib/api";

/** Plays the payment provider, which would call the webhook once it had the money. */
export async function pretendToPay(): Promise<void> {
  const { id } = await readBody<Account>(await fetchAsVisitor("/api/auth/me"));
  const body = JSON.stringify({ user_id: id });
  const headers = { "X-Signature": createHmac("sha256", setting("WEBHOOK_SECRET")).update(body).digest("hex") };
  await readBody(await fetchAsServer("/api/payment/webhook", { method: "POST", body, headers }));
  refresh();
}

export async function createKey(): Promise<string> {
  const { key } = await readBody<{ key: string }>(await fetchAsVisitor("/api/auth/keys", { method: "POST" }));
  return key;
}

export async function signOut(): Promise<void> {
  (await cookies()).delete("session");
  redirect("/login");
}
