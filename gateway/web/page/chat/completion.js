// Suggests commands while the start of one is being typed.

import { request } from "../shell/api.js";
import { h } from "../ui/dom.js";

export class Completion {
  #commands; // a promise, from the first slash until the box has no command in it
  #offered = [];
  #chosen = 0;

  constructor(box) {
    this.box = box;
    this.element = h("ul", { id: "completion", role: "listbox", "aria-label": "Commands", hidden: true, tabindex: -1 });
    box.setAttribute("aria-controls", "completion");
    box.setAttribute("aria-autocomplete", "list");
    box.addEventListener("input", () => this.update());
    box.addEventListener("blur", () => this.#offer([]));
  }

  async update() {
    if (!this.box.value.startsWith("/")) {
      this.#commands = undefined;
      return this.#offer([]);
    }
    this.#commands ??= request("chat/commands").then((response) => response.json());
    const commands = await this.#commands.catch(() => []);
    if (!this.box.value || document.activeElement !== this.box) return; // it was sent or left meanwhile
    const typed = this.box.value.toLowerCase().replaceAll("_", "-");
    const words = typed.split(" ").length;
    this.#offer(commands.filter(({ name }) => `/${name}`.startsWith(typed) && name.split(" ").length === words));
  }

  /** Returns whether the key was for the list. Enter is not, if it would only complete what is complete already. */
  handleKey({ key, shiftKey }) {
    const count = this.#offered.length;
    if (!count || shiftKey) return false;
    const isComplete = this.#offered.some(({ name }) => `/${name}` === this.box.value) || this.box.value.endsWith(" ");
    if (key === "ArrowDown" || key === "ArrowUp")
      this.#choose((this.#chosen + (key === "ArrowUp" ? count - 1 : 1)) % count);
    else if (key === "Tab" || (key === "Enter" && (this.#chosen > 0 || !isComplete))) this.#accept(this.#chosen);
    else if (key === "Escape") this.#offer([]);
    else return false;
    return true;
  }

  #offer(commands) {
    this.#offered = commands;
    this.element.hidden = !commands.length;
    const option = ({ name, usage, summary }, at) => {
      const onmousedown = (event) => {
        event.preventDefault(); // the box keeps the focus
        this.#accept(at);
      };
      const parts = [h("b", {}, `/${name}`), h("code", {}, usage), h("span", {}, summary)];
      return h("li", { id: `command-${at}`, role: "option", onmousedown }, parts);
    };
    this.element.replaceChildren(...commands.map(option));
    this.#choose(0);
  }

  #choose(chosen) {
    this.#chosen = chosen;
    [...this.element.children].forEach((option, at) => (option.ariaSelected = String(at === chosen)));
    this.element.children[chosen]?.scrollIntoView({ block: "nearest" });
    this.box.setAttribute("aria-activedescendant", this.element.children[chosen]?.id ?? "");
  }

  #accept(at) {
    this.box.value = `/${this.#offered[at].name} `;
    this.box.dispatchEvent(new Event("input"));
  }
}
