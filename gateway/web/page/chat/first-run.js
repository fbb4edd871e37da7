// Takes the chat's place until a model is set up.

import { request } from "../shell/api.js";
import { h } from "../ui/dom.js";
import { field, textInput } from "../ui/fields.js";

const OTHER = "Another server with OpenAI's API";

/** Resolves to the form, or to null if no model is needed. `onReady` is called once one has answered. */
export async function firstRun(onReady) {
  const { needed, servers, providers } = await (await request("first-run")).json();
  if (!needed) return null;
  const heading = h("h2", {}, "Choose a model");
  if (!servers)
    return h("div", { class: "first-run" }, h("p", {}, "No model is set up yet. An admin can do that here."));
  const choices = [
    ...servers.map(({ name, base_url, models }) => ({ label: `${name}, found at ${base_url}`, base_url, models })),
    ...Object.entries(providers).map(([provider, models]) => ({ label: provider, provider, models })),
    { label: OTHER, models: [] },
  ];
  const select = h(
    "select",
    { onchange: showFields },
    choices.map(({ label }) => h("option", {}, label)),
  );
  const fields = h("div", { class: "fields" });
  const progress = h("p", { role: "status" });
  const errorText = h("p", { class: "error-text", role: "alert" });
  const button = h("button", { class: "primary" }, "Try it");
  const note = h("p", {}, "Talaria asks it one question, and saves the choice on the gateway's machine if it answers.");
  const parts = [heading, note, field("Provider", select), fields, errorText, h("footer", {}, progress, button)];
  const form = h("form", { onsubmit }, parts);

  function showFields() {
    const { provider, base_url, models } = choices[select.selectedIndex];
    const address = { type: "url", required: true, placeholder: "http://localhost:8000/v1" };
    const parts = [
      !provider && !base_url && textInput("base_url", "Address", address),
      !base_url &&
        textInput("key", provider ? "Key" : "Key, if it needs one", { type: "password", required: !!provider }),
      textInput("model", "Model", { list: "models", placeholder: models[0] ?? "The first that it lists" }),
      h(
        "datalist",
        { id: "models" },
        models.map((value) => h("option", { value })),
      ),
    ];
    fields.replaceChildren(...parts.filter(Boolean));
    errorText.textContent = "";
  }

  async function onsubmit(event) {
    event?.preventDefault();
    const { provider, base_url } = choices[select.selectedIndex];
    const body = JSON.stringify({ provider, base_url, ...Object.fromEntries(new FormData(form)) });
    [button.disabled, progress.textContent, errorText.textContent] = [true, "Asking the model…", ""];
    try {
      await request("first-run", { method: "POST", body });
      onReady();
    } catch (error) {
      [button.disabled, progress.textContent, errorText.textContent] = [false, "", error.message];
    }
  }

  showFields();
  if (servers.length === 1 && servers[0].models.length === 1) onsubmit(); // there is nothing to choose
  return h("div", { class: "first-run" }, h("div", { class: "ask box" }, form));
}
