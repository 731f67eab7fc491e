import { unstable_rethrow } from "next/navigation";
import { deadlineMs, type Problem } from "./answers";

export type Outcome<T> = Partial<T> & { problem?: Problem };

const noAnswer: Problem = { error: "The site did not answer. It may still have done what you asked, so reload the page to see." };

/** Waits in the browser for a server action. One that fails gives a problem to show, and the page stays. */
export async function attempt<T>(action: Promise<T>): Promise<T | { problem: Problem }> {
  // A server action takes no AbortSignal. It gets time for two fetches of its own.
  const deadline = new Promise<never>((_, reject) => setTimeout(reject, 2 * deadlineMs));
  try {
    return await Promise.race([action, deadline]);
  } catch (error) {
    unstable_rethrow(error); // redirect() throws too
    return { problem: noAnswer };
  }
}
