import { redirect } from "next/navigation";
import { type Account, readBody } from "@/lib/answers";
import { fetchAsVisitor } from "@/lib/api";
import { pretendToPay, signOut } from "./actions";
import { NewKey } from "./new-key";

export default async function AccountPage() {
  const response = await fetchAsVisitor("/api/auth/me");
  if (response.status === 401) redirect("/login");
  const { id, email, plan } = await readBody<Account>(response);
  return (
    <>
      <h1>Your account</h1>
      <dl>
        <dt>Email</dt>
        <dd id="email">{email}</dd>
        <dt>User id</dt>
        <dd id="user">{id}</dd>
        <dt>Plan</dt>
        <dd id="plan">{plan}</dd>
      </dl>
      <form className="row">
        {plan === "free" && (
          <button id="pay" formAction={pretendToPay}>
            Pretend to pay for Pro
          </button>
        )}
        <button id="sign-out" className="plain" formAction={signOut}>
          Sign out
        </button>
      </form>
      <NewKey />
    </>
  );
}
