// The current view is kept in the URL's fragment, so that Back and bookmarks work.

export const route = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const linkTo = (changes) =>
  `#${new URLSearchParams(Object.entries({ ...route(), ...changes }).filter(([, value]) => value))}`;

export function go(changes) {
  location.hash = linkTo(changes);
}
