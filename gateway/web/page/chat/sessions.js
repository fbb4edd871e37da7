// The list of the person's sessions. On a phone it covers the chat while it is open.

import { linkTo } from "../shell/route.js";
import { fill, h } from "../ui/dom.js";
import { ago, titled } from "../ui/format.js";

export class SessionList {
  #sessions = [];

  constructor(person) {
    this.name = `read:${person}`;
    this.list = h("nav", { "aria-label": "Sessions" });
    this.newChat = h("a", { class: "new-chat" }, "New chat");
    this.toggle = h("button", { class: "quiet", "aria-expanded": "false", onclick: () => this.#setOpen() }, "Sessions");
    this.element = h("aside", { class: "sessions" }, h("header", {}, this.toggle, this.newChat), this.list);
    this.element.addEventListener("click", (event) => event.target.closest("a") && this.#setOpen(false));
  }

  #setOpen(isOpen = this.toggle.ariaExpanded !== "true") {
    this.toggle.ariaExpanded = String(isOpen);
  }

  /** Marks the sessions that have had a message since this browser last showed them. */
  show(sessions = this.#sessions, open) {
    this.#sessions = sessions;
    const earlier = JSON.parse(localStorage.getItem(this.name));
    const readAt = ({ id, shown_at }) => (id === open || !earlier ? shown_at : earlier[id]);
    localStorage.setItem(
      this.name,
      JSON.stringify(Object.fromEntries(sessions.map((each) => [each.id, readAt(each)]))),
    );
    const item = (session) => {
      const href = linkTo({ session: session.id, thread: null });
      return h("a", { href, "data-key": session.id, "aria-current": session.id === open && "true" }, [
        session.shown_at > (readAt(session) ?? 0) && h("i", { role: "img", "aria-label": "Unread" }),
        h("span", {}, session.title),
        session.platform !== "web" && h("small", {}, titled(session.platform)),
        ago(session.at, ""),
      ]);
    };
    fill(this.list, sessions.length ? sessions.map(item) : h("p", { class: "empty" }, "Your sessions appear here."));
    this.newChat.href = linkTo({ session: null, thread: null });
  }
}
