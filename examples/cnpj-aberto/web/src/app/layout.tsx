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
          <Link href="/account">Account</Link>
        </nav>
        <main>{children}</main>
        <footer className="soft">Every company and partner here is made up. This is not the real CNPJ Aberto.</footer>
      </body>
    </html>
  );
}
