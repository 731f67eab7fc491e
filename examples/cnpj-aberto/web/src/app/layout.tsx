import type { Metadata } from "next";
import Link from "next/link";
import "./style.css";

export const metadata: Metadata = { title: "CNPJ Aberto example", icons: "data:," };

export default function Layout({ children }: LayoutProps<"/">) {
  return (
    <html lang="en">
      <body>
        <nav>
          <b>CNPJ example</b>
          <Link href="/">Search</Link>
          {/* That page is rendered for each request, so a prefetch would bring only an empty one. */}
          <Link href="/account" prefetch={false}>
            Account
          </Link>
        </nav>
        <main>{children}</main>
        <footer className="soft">Every company and partner here is made up. This is not the real CNPJ Aberto.</footer>
      </body>
    </html>
  );
}
