// Builds elements. A string is always a text node, so nothing that a card says can become markup.

export const byId = (id) => document.getElementById(id);

const withoutEmpty = (children) => children.flat(Infinity).filter((child) => child);

function populate(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...withoutEmpty(children));
  return element;
}

export const h = (tag, attributes = {}, ...children) => populate(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  populate(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Sets styles through the DOM, because the content security policy forbids `style` attributes. */
export function styled(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

/** Runs `change`, then gives the focus back to whatever has taken the place of the element that had it. */
export function keepingFocus(region, change) {
  const key = region.contains(document.activeElement) && document.activeElement.dataset.key;
  change();
  if (key) region.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** Replaces only the children that differ, so that a live update disturbs no selection, scroll or click. */
export function fill(parent, ...children) {
  const kept = Map.groupBy(parent.children, (child) => child.outerHTML);
  const wanted = withoutEmpty(children).map((child) => kept.get(child.outerHTML)?.shift() ?? child);
  keepingFocus(parent, () => {
    for (const stale of [...kept.values()].flat()) stale.remove();
    wanted.forEach(
      (child, at) => parent.children[at] === child || parent.insertBefore(child, parent.children[at] ?? null),
    );
  });
}

/** A row of buttons, one of which is selected. */
export const choices = (labels, chosen, choose) =>
  Object.entries(labels).map(([key, label]) =>
    h("button", { "aria-pressed": String(key === String(chosen)), "data-key": key, onclick: () => choose(key) }, label),
  );

/** Has the browser save a file. */
export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Shows a popover above every dialog that is open now. */
export function raise(popover) {
  popover.hidePopover();
  popover.showPopover();
}
