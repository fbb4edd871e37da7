// Has the browser ask before a reload or a closed tab would lose typed text.

const checks = new Set();

/** `hasText` says whether something is unsent. Returns a function that ends the guard. */
export function guardUnsaved(hasText) {
  checks.add(hasText);
  return () => checks.delete(hasText);
}

addEventListener("beforeunload", (event) => [...checks].some((hasText) => hasText()) && event.preventDefault());
