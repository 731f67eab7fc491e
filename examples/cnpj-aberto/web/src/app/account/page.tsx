import { Fresh } from "@/components/fresh";
import { type Account, readBody } from "@/lib/answers";
import { fetchAsUser } from "@/lib/api";
import { pretendToPay, signOut } from "./actions";
import { ActionButton, NewKey } from "./buttons";
import { UsageList } from "./usage";

export default async function AccountPage() {
  const { id, email, plan } = await readBody<Account>(await fetchAsUser("/api/auth/me"));
  return (
    <Fresh>
      <h1>Your account</h1>
      <dl>
        <dt>Email</dt>
        <dd id="email">{email}</dd>
        <dt>User id</dt>
        <dd id="user">{id}</dd>
        <dt>Plan</dt>
        <dd id="plan">{plan}</dd>
      </dl>
      {/* It stays after the payment, or a second tap would hit the button that took its place. */}
      <ActionButton id="pay" action={pretendToPay.bind(null, id)} disabled={plan !== "free"}>
        {plan === "free" ? "Pretend to pay for Pro" : "You have paid for Pro"}
      </ActionButton>
      <h2>Usage</h2>
      <UsageList />
      <NewKey user={id} />
      <ActionButton id="sign-out" className="plain" action={signOut.bind(null, id)}>
        Sign out
      </ActionButton>
    </Fresh>
  );
}
