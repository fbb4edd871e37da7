// The navigation bar, and switching between the views.

import { signOut } from "../signin/session.js";
import { byId, h } from "../ui/dom.js";
import { VIEWS } from "../views.js";
import { read } from "./api.js";
import { linkTo, route } from "./route.js";

const COUNT_SECONDS = 4;

const mounted = new Map(); // the views' modules, by name
let offered;
let shell;
let shown;
let countedAt = -Infinity;

export function setUpNavigation(me, refresh) {
  shell = { me, refresh };
  const mayUse = ({ admin, needs }) => (me.admin || !admin) && (!needs || (me.commands?.includes(needs) ?? true));
  offered = VIEWS.filter((view) => mayUse(view) && (view.when?.(me) ?? true));
  byId("views").append(...offered.map((view) => h("a", { "data-view": view.name }, view.label, h("b"))));
  Object.assign(byId("sign-out"), { hidden: false, onclick: signOut, title: `Signed in as ${me.name}` });
}

export function showCount(name, number) {
  byId("views").querySelector(`[data-view="${name}"] b`).textContent = number > 99 ? "99+" : number || "";
}

/** Updates the numbers beside the labels, unless they are recent. */
export async function updateCounts() {
  if (performance.now() - countedAt < COUNT_SECONDS * 1000) return;
  countedAt = performance.now();
  for (const { name, counted } of offered) if (counted) showCount(name, (await read(counted)).count);
}

/** The module of the view on show, if there is one yet. */
export const shownView = () => shown;

/** Shows the view that the URL names, and resolves to its module. */
export async function showView() {
  const { name, label, load } = offered.find((view) => view.name === route().view) ?? offered[0];
  if (!mounted.has(name)) {
    const module = await load();
    const main = h("main", { id: name, hidden: true });
    byId("toast").before(main);
    await module.mount(main, shell);
    mounted.set(name, module);
  }
  for (const link of byId("views").children) {
    link.href = linkTo({ view: link.dataset.view, card: null, hook: null });
    link.ariaCurrent = link.dataset.view === name ? "page" : null;
  }
  if (shown !== mounted.get(name)) {
    shown?.leave?.();
    shown = mounted.get(name);
    for (const other of mounted.keys()) byId(other).hidden = other !== name;
    document.title = `${label} · Talaria`;
    byId("views").querySelector("[aria-current]").scrollIntoView({ inline: "center", block: "nearest" });
  }
  return shown;
}
