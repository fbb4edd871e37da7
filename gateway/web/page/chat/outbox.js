// Sends messages in order, and tries each until the server has it. A retry has the same key, so it is no repeat.

import { request, SignedOut, Unreachable, unreachable } from "../shell/api.js";
import { newKey } from "../ui/keys.js";
import { guardUnsaved } from "../ui/unsaved.js";

const RETRY_SECONDS = 1;

export class Outbox {
  /** Each is `{key, thread, text, files}`, and has a `ref` once the server has it. */
  messages;
  #isSending = false;

  /** `onRefused` is given a message that the server will not take, and the reason. */
  constructor(person, { onChange, onRefused }) {
    Object.assign(this, { person, name: `outbox:${person}`, onChange, onRefused });
    this.messages = JSON.parse(sessionStorage.getItem(this.name) ?? "[]");
    guardUnsaved(() => this.#unsent().length > 0);
    this.#sendAll();
  }

  add(thread, text, files) {
    this.messages.push({ key: newKey(), thread, text, files });
    this.#changed();
    this.#sendAll();
  }

  /** Forgets the sent messages for which `isShown` is true. */
  forget(isShown) {
    this.messages = this.messages.filter((message) => !(message.ref && isShown(message)));
  }

  #unsent = () => this.messages.filter((message) => !message.ref);

  #changed() {
    const storable = this.#unsent().filter((message) => !message.files.length);
    try {
      sessionStorage.setItem(this.name, JSON.stringify(storable));
    } catch {
      // The storage is full. They are still sent, and leaving the page asks first.
    }
    this.onChange();
  }

  async #sendAll() {
    if (this.#isSending) return;
    this.#isSending = true;
    for (let message; (message = this.#unsent()[0]); this.#changed()) {
      try {
        if (message.isDelayed) await checkSignedInAs(this.person);
        message.ref = await send(message);
      } catch (error) {
        if (error instanceof Unreachable || error instanceof SignedOut) {
          message.isDelayed = true;
          await new Promise((retry) => setTimeout(retry, RETRY_SECONDS * 1000));
        } else {
          this.messages = this.messages.filter((other) => other !== message);
          this.onRefused(message, error.message);
        }
      }
    }
    this.#isSending = false;
  }
}

/** Someone else may have signed in while a message waited, and it must not go to their chat. */
async function checkSignedInAs(person) {
  const me = await (await request("me")).json().catch(unreachable);
  if (me.id !== person) throw new SignedOut();
}

async function send({ key, thread, text, files }) {
  const body = new FormData();
  body.append("message", JSON.stringify({ key, thread, text: text.toWellFormed() }));
  for (const file of files) body.append("file", file);
  const response = await request("chat/messages", { method: "POST", body });
  const { ref } = await response.json().catch(unreachable);
  return ref;
}

/** Runs a command line as a button does, and resolves to why it had no effect, if it had none. */
export async function press(thread, action, ref = "") {
  const body = JSON.stringify({ key: newKey(), thread, action, ref });
  return (await (await request("chat/presses", { method: "POST", body })).json()).notice;
}
