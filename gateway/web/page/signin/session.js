// Signing in, and the token that every request carries.

import { linkTo, route } from "../shell/route.js";
import { ask } from "../ui/dialog.js";
import { textInput } from "../ui/fields.js";
import { toast } from "../ui/toast.js";

const bearer = (token) => ({ Authorization: `Bearer ${token}` });

export const authHeaders = () => bearer(localStorage.getItem("token"));

/** Stores a token, but only if it works, so that an old link cannot sign out the other tabs. */
async function tryToken(token) {
  const response = await fetch("api/me", { headers: bearer(token) });
  if (!response.ok) throw new Error(await response.text());
  localStorage.setItem("token", token);
}

let openedOldLink = false;

/** Signs in with the token in the URL, and removes it there, so that a copied link does not contain it. */
export async function takeLink() {
  const { token } = route();
  if (!token) return;
  history.replaceState(null, "", linkTo({ token: null }));
  await tryToken(token).catch(() => {
    openedOldLink = true;
    toast("That link no longer works.");
  });
}

/** Asks for a link or token. Resolves once one has worked. */
export function signIn() {
  const restarted = openedOldLink || localStorage.getItem("token");
  const cause = restarted ? "The server was restarted, so the old link no longer works. " : "";
  return ask({
    title: "Sign in",
    note: `${cause}Paste the link that “talaria dashboard” printed, or your token.`,
    verb: "Sign in",
    escapable: false,
    fields: [textInput("token", "Link or token", { type: "password", required: true })],
    send: ({ token }) =>
      tryToken(
        token
          .split("#token=")
          .at(-1)
          .replace(/[^!-~]/g, ""),
      ),
  });
}

export function signOut() {
  localStorage.removeItem("token");
  location.reload();
}
