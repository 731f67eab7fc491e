// Rendered on the server for each visit, with the visitor's token: it spends that user's quota.
import { notFound } from "next/navigation";
import { Fresh } from "@/components/fresh";
import { Notice } from "@/components/notice";
import { QuotaLeft } from "@/components/quota";
import { formatCNPJ, readBody, readProblem, readQuota } from "@/lib/answers";
import { fetchAsUser } from "@/lib/api";

export default async function Partners({ params }: PageProps<"/cnpj/[cnpj]/partners">) {
  const { cnpj } = await params;
  const response = await fetchAsUser(`/api/cnpj/${encodeURIComponent(cnpj)}/partners`);
  if (response.status === 404) notFound();
  return (
    <Fresh>
      <h1>Partners of {formatCNPJ(cnpj)}</h1>
      <QuotaLeft quota={readQuota(response)} />
      {response.ok ? (
        <ul id="partners">
          {(await readBody<string[]>(response)).map((name) => (
            <li key={name}>{name}</li>
          ))}
        </ul>
      ) : (
        <Notice problem={await readProblem(response)} />
      )}
    </Fresh>
  );
}
