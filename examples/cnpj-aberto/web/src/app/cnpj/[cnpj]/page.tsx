// An ISR page: rendered on its first visit, shared by all visitors, and refreshed in the background.
import Link from "next/link";
import { notFound } from "next/navigation";
import { type Company, formatCNPJ, readBody } from "@/lib/answers";
import { fetchAsServer } from "@/lib/api";

// Short enough to watch. A real site would take hours.
export const revalidate = 5;

export function generateStaticParams() {
  return [];
}

export default async function CompanyPage({ params }: PageProps<"/cnpj/[cnpj]">) {
  const response = await fetchAsServer(`/api/cnpj/${encodeURIComponent((await params).cnpj)}`);
  // Next.js caches notFound(), so it is for a 404 alone. On a 429 readBody throws, and the last good page stays.
  if (response.status === 404) notFound();
  const company = await readBody<Company>(response);
  return (
    <>
      <h1>{company.name}</h1>
      <dl>
        <dt>CNPJ</dt>
        <dd>{formatCNPJ(company.cnpj)}</dd>
        <dt>City</dt>
        <dd>{company.city}</dd>
        <dt>Founded</dt>
        <dd>{company.founded}</dd>
        <dt>Fetched</dt>
        <dd id="fetched">{response.headers.get("Date")}</dd>
      </dl>
      {/* That page costs quota, so it is never fetched ahead of a click. */}
      <Link href={`/cnpj/${company.cnpj}/partners`} prefetch={false}>
        Partners
      </Link>
    </>
  );
}
