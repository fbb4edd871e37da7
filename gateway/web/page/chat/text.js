// Builds elements from a message's text, which the server has parsed into strings and `{style, detail, children}`.

import { h } from "../ui/dom.js";
import { toast } from "../ui/toast.js";

const INLINE = { bold: "strong", italic: "em", strike: "s", code: "code" };
const BLOCKS = ["block", "quote", "heading"];
const ADDRESS = /(https?:\/\/[^\s<>"]*[^\s<>".,:;!?)\]'’”▉])/;
const CURSOR = "▉"; // ends an answer that is still being written

export const plainText = (nodes) => nodes.map((node) => (node.children ? plainText(node.children) : node)).join("");

export const isUnfinished = (nodes) => plainText(nodes.slice(-1)).endsWith(CURSOR);

const link = (href, label) => h("a", { href, target: "_blank", rel: "noopener noreferrer", title: href }, label);

export function build(nodes, { findsLinks = true } = {}) {
  return nodes.map((node, at) => {
    if (node.children) return element(node, findsLinks);
    // A block starts and ends its own lines, and has its own margins.
    let text = BLOCKS.includes(nodes[at - 1]?.style) ? node.replace(/^\n+/, "") : node;
    if (BLOCKS.includes(nodes[at + 1]?.style)) text = text.replace(/\n+$/, "");
    const hasCursor = at === nodes.length - 1 && text.endsWith(CURSOR);
    if (hasCursor) text = text.slice(0, -CURSOR.length);
    const pieces = findsLinks ? text.split(ADDRESS) : [text];
    return [
      pieces.map((piece, number) => (number % 2 ? link(piece, piece) : piece)),
      hasCursor && h("span", { class: "cursor", "aria-hidden": "true" }),
    ];
  });
}

function element({ style, detail, children }, findsLinks) {
  if (style === "block") return codeBlock(plainText(children), detail);
  if (style === "link") return link(detail, build(children, { findsLinks: false }));
  const inside = build(children, { findsLinks: findsLinks && style !== "code" });
  if (style === "heading") return h(Number(detail) <= 2 ? "h3" : "h4", {}, inside);
  return h(style === "quote" ? "blockquote" : (INLINE[style] ?? "span"), {}, inside);
}

function codeBlock(text, language) {
  const copy = () => navigator.clipboard.writeText(text).then(() => toast("Copied."));
  const button = navigator.clipboard && h("button", { class: "quiet", onclick: copy }, "Copy");
  return h("div", { class: "code-block" }, h("pre", { tabindex: 0, "aria-label": language || null }, text), button);
}
