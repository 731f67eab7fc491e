// Next.js passes an action that is posted here on to the page that has it only if this page has an action too.
export default function Home() {
  async function subscribe() {
    "use server";
  }
  return <form action={subscribe} />;
}
