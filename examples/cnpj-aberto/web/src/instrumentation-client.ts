// Next.js runs this once in the browser, before any page.

// The second click of a double click would spend another request, or press a button of the next page.
addEventListener(
  "click",
  (event) => {
    if (event.detail === 2) event.preventDefault();
  },
  { capture: true },
);

// Back from another site may revive a page from the browser's memory, with its old counts.
addEventListener("pageshow", (event) => {
  if (event.persisted) location.reload();
});
