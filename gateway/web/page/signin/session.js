// Signing in and out, and the token that every request carries.
//
// The gateway's links hold a code (`#link=`), which is exchanged once for a token. Those of `talaria dashboard` hold
// the token itself (`#token=`).

import { linkTo, route } from "../shell/route.js";
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { textInput } from "../ui/fields.js";
import { toast } from "../ui/toast.js";

const bearer = (token) => ({ Authorization: `Bearer ${token}` });

export const authHeaders = () => bearer(localStorage.getItem("token"));

async function send(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const sendCode = (path, code) => send(path, { method: "POST", body: JSON.stringify({ code }) });

/** Stores a token, but only if it works, so that an old link cannot sign out the other tabs. */
async function useToken(token) {
  await send("me", { headers: bearer(token) });
  localStorage.setItem("token", token);
}

async function useCode(code) {
  localStorage.setItem("token", (await sendCode("sign-in", code)).token);
}

let deadLink = ""; // why the link that opened this page did not work

function reportDeadLink({ message }) {
  deadLink = message;
  toast(message);
}

/** Asks first, because a chat client's preview may open the link too, and must not use it up. */
async function offerCode(code) {
  const { id, name } = await sendCode("sign-in/check", code);
  await ask({
    title: "Welcome to Talaria",
    note: `This link signs this browser in as ${name} (${id}).`,
    verb: "Sign in",
    escapable: false,
    fields: [h("span", { class: "sign-in", hidden: true })],
    send: () => useCode(code).catch(reportDeadLink),
  });
}

/** Signs in with the link in the URL, and removes it there, so that a copied address does not contain it. */
export async function takeLink() {
  // A new link may be opened in a tab that is asking for one.
  addEventListener("hashchange", () => (route().token || route().link) && location.reload());
  const { token, link } = route();
  if (!token && !link) return;
  history.replaceState(null, "", linkTo({ token: null, link: null }));
  if (link) await offerCode(link).catch(reportDeadLink);
  else await useToken(token).catch(() => reportDeadLink(new Error("That link no longer works.")));
}

function askForLink() {
  const cause = deadLink || (localStorage.getItem("token") ? "Your sign-in has ended." : "");
  return ask({
    title: "Sign in",
    note: `${cause} For a link, send /web to the bot in private, or run “talaria web” where the gateway runs.`,
    verb: "Sign in",
    escapable: false,
    fields: [textInput("link", "Link", { type: "password", required: true, class: "sign-in" })],
    send: ({ link }) => useCode(link.split("#link=").at(-1).trim()),
  });
}

function askForToken() {
  const restarted = deadLink || localStorage.getItem("token");
  const cause = restarted ? "The server was restarted, so the old link no longer works. " : "";
  return ask({
    title: "Sign in",
    note: `${cause}Paste the link that “talaria dashboard” printed, or your token.`,
    verb: "Sign in",
    escapable: false,
    fields: [textInput("token", "Link or token", { type: "password", required: true })],
    send: ({ token }) =>
      useToken(
        token
          .split("#token=")
          .at(-1)
          .replace(/[^!-~]/g, ""),
      ),
  });
}

/** Asks for a link or token. Resolves once one has worked, or if it is worth trying again without. */
export async function signIn() {
  const response = await fetch("api/me", { headers: authHeaders() }).catch(() => null);
  if (response?.status !== 401) return; // another tab has signed in, or the server has gone
  await (response.headers.get("WWW-Authenticate").includes("gateway") ? askForLink() : askForToken());
  deadLink = "";
}

/** Ends the sign-in at the server first, so that it is never left working there while it looks ended here. */
export async function signOut() {
  const response = await fetch("api/sign-out", { method: "POST", headers: authHeaders() }).catch(() => null);
  if (!response || response.status >= 500) return toast("The server cannot be reached, so you are still signed in.");
  localStorage.removeItem("token");
  sessionStorage.clear();
  location.replace(".");
}
