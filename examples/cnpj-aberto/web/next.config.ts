import type { NextConfig } from "next";

export default {
  // The example's database starts empty each time, so no page may outlive the process.
  experimental: { isrFlushToDisk: false },
} satisfies NextConfig;
