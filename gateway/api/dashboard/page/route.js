// The current view is kept in the URL's fragment, so that Back and bookmarks work.

const current = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const route = () => ({ view: "board", ...current() });

export const linkTo = (changes) =>
  `#${new URLSearchParams(Object.entries({ ...current(), ...changes }).filter(([, value]) => value))}`;

export function go(changes) {
  location.hash = linkTo(changes);
}
