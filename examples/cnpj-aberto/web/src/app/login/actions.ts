"use server";
import { cookies, headers } from "next/headers";
import { redirect } from "next/navigation";
import { type Problem, readBody, readProblem } from "@/lib/answers";
import { fetchAsVisitor } from "@/lib/api";

interface Attempt {
  email: string;
  problem?: Problem;
}

export async function signIn(_: Attempt, form: FormData): Promise<Attempt> {
  const email = form.get("email") as string;
  const response = await fetchAsVisitor(form.has("register") ? "/api/auth/register" : "/api/auth/login", {
    method: "POST",
    body: JSON.stringify({ email, password: form.get("password") }),
  });
  if (!response.ok) return { email, problem: await readProblem(response) };

  const { token } = await readBody<{ token: string }>(response);
  const secure = (await headers()).get("X-Forwarded-Proto") === "https";
  (await cookies()).set("session", token, { httpOnly: true, sameSite: "lax", secure });
  redirect("/account");
}
