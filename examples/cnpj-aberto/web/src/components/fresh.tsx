"use client";
import { useRouter } from "next/navigation";
import { type ReactNode, useEffect, useState } from "react";

const shownBefore = new WeakSet<ReactNode[]>();

/** Wraps a page with counts or a countdown. On Back, Next.js brings the old content out again, so this fetches it anew. */
export function Fresh({ children }: { children: ReactNode[] }) {
  const router = useRouter();
  const [old] = useState(shownBefore.has(children) && children);
  useEffect(() => {
    if (children === old) router.refresh();
    shownBefore.add(children);
  }, [children, old, router]);
  return children === old ? <p className="soft">Loading…</p> : children;
}
