// The list of messages. It replaces only what has changed, and follows its end unless the reader has scrolled up.

import { h, keepingFocus } from "../ui/dom.js";
import { BUTTON_KINDS } from "../ui/lists.js";
import { showFile } from "./files.js";
import { build, isUnfinished } from "./text.js";

const NEAR_END_PIXELS = 60;
const TYPING_SECONDS = 6;

export class MessageList {
  #shown = new Map(); // `{message, element}` by ref
  #followsEnd = true;
  #typingTimer;

  /** `onPress` is given a button's action and its message's ref, and returns a promise. */
  constructor({ onPress, onEarlier }) {
    this.onPress = onPress;
    this.earlier = h("button", { class: "quiet earlier", hidden: true, onclick: onEarlier }, "Show earlier messages");
    this.log = h("div", { role: "log", "aria-label": "Messages" });
    this.pending = h("div");
    this.typing = h("p", { class: "typing", hidden: true, role: "img", "aria-label": "Talaria is working" }, [
      [1, 2, 3].map(() => h("i")),
    ]);
    const column = h("div", { class: "chat-column" }, this.earlier, this.log, this.pending, this.typing);
    this.element = h("div", { class: "messages", tabindex: 0, onscroll: () => this.#noteScroll() }, column);
    const resizes = new ResizeObserver(() => this.#followsEnd && this.toEnd());
    [column, this.element].forEach((element) => resizes.observe(element));
  }

  get isEmpty() {
    return !this.#shown.size && !this.pending.children.length;
  }

  has = (ref) => this.#shown.has(ref);

  toEnd() {
    this.#followsEnd = true;
    this.element.scrollTop = this.element.scrollHeight;
    this.lastTop = this.element.scrollTop;
  }

  /** Only scrolling up stops following, because the list may grow between a scroll to its end and that event. */
  #noteScroll() {
    const { scrollHeight, scrollTop, clientHeight } = this.element;
    if (scrollHeight - scrollTop - clientHeight < NEAR_END_PIXELS) this.#followsEnd = true;
    else if (scrollTop < this.lastTop) this.#followsEnd = false;
    this.lastTop = scrollTop;
  }

  /** Applies an event. The first of a stream has every message, so any other is removed. */
  update({ messages = [], removed = [], typing }, isFirst) {
    const kept = new Set(messages.map((message) => message.ref));
    for (const ref of isFirst ? [...this.#shown.keys()].filter((ref) => !kept.has(ref)) : removed) {
      this.#shown.get(ref)?.element.remove();
      this.#shown.delete(ref);
    }
    keepingFocus(this.log, () => {
      for (const message of messages) this.#put(message);
      this.#arrange();
    });
    const takesItsPlace = ({ body, buttons }) => isUnfinished(body) || buttons.length;
    if (typing || isFirst || messages.some(takesItsPlace)) this.showTyping(typing);
  }

  showTyping(isOn) {
    this.typing.hidden = !isOn;
    clearTimeout(this.#typingTimer);
    this.#typingTimer = setTimeout(() => (this.typing.hidden = true), TYPING_SECONDS * 1000);
  }

  showPending(messages) {
    const bubble = ({ text, files, isDelayed, ref }) =>
      h("article", { class: "message pending", "data-from": "person" }, [
        text && h("div", { class: "text" }, text),
        files.map(({ name, size }) => showFile({ name, size })),
        isDelayed && !ref && h("small", { role: "status" }, "Not sent yet. Trying again…"),
      ]);
    this.pending.replaceChildren(...messages.map(bubble));
  }

  #put(message) {
    const old = this.#shown.get(message.ref);
    if (JSON.stringify(old?.message) === JSON.stringify(message)) return;
    const element = this.#build(message);
    old?.element.replaceWith(element);
    this.#shown.set(message.ref, { message, element });
  }

  #arrange() {
    const inOrder = [...this.#shown.values()].sort((one, other) => one.message.at - other.message.at);
    inOrder.forEach(({ message, element }, at) => {
      element.classList.toggle("new-session", at > 0 && inOrder[at - 1].message.session !== message.session);
      if (this.log.children[at] !== element) this.log.insertBefore(element, this.log.children[at] ?? null);
    });
  }

  #build({ ref, from, at, body, files, buttons, reaction }) {
    const attributes = {
      class: buttons.length ? "message question" : "message",
      "data-from": from,
      "aria-label": `${from === "bot" ? "Talaria" : "You"}, ${new Date(at * 1000).toLocaleString()}`,
      "aria-busy": isUnfinished(body) && "true", // so that a screen reader waits for the whole answer
    };
    return h("article", attributes, [
      body.length && h("div", { class: "text" }, build(body)),
      files.map(showFile),
      buttons.map((row) =>
        h(
          "div",
          { class: "buttons" },
          row.map((button) => this.#button(button, ref)),
        ),
      ),
      reaction && h("small", { class: "reaction" }, reaction),
    ]);
  }

  #button({ label, action, tone }, ref) {
    const onclick = async ({ currentTarget: button }) => {
      if (button.ariaDisabled) return;
      button.ariaDisabled = "true"; // `disabled` would drop the focus
      await this.onPress(action, ref).finally(() => (button.ariaDisabled = null));
    };
    return h("button", { class: BUTTON_KINDS[tone], "data-key": `${ref} ${action}`, onclick }, label);
  }
}
