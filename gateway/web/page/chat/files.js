// Shows a message's files. Each can be saved, and a picture is drawn too.

import { request } from "../shell/api.js";
import { download, h } from "../ui/dom.js";

const PICTURE = /\.(png|jpe?g|gif|webp)$/i;
const MAX_PICTURE_BYTES = 10 * 2 ** 20;
const MAX_PICTURE_SIDE = 960;

export function formatSize(bytes) {
  const [size, unit] = bytes >= 1e6 ? [1e6, "MB"] : bytes >= 1e3 ? [1e3, "kB"] : [1, "bytes"];
  return `${(bytes / size).toLocaleString("en", { maximumFractionDigits: 1 })} ${unit}`;
}

const fetchFile = async (file) => (await request(`chat/files/${file.ref}`)).blob();

const save = async (file) => download(await fetchFile(file), file.name);

/** Draws on a canvas, so that the page's policy need not allow pictures from anywhere but its own files. */
async function drawPicture(file, canvas) {
  const picture = await createImageBitmap(await fetchFile(file));
  const scale = Math.min(1, MAX_PICTURE_SIDE / Math.max(picture.width, picture.height));
  Object.assign(canvas, { width: picture.width * scale, height: picture.height * scale, hidden: false });
  canvas.getContext("2d").drawImage(picture, 0, 0, canvas.width, canvas.height);
  picture.close();
}

/** A file with no `ref` has not been sent yet. */
export function showFile(file) {
  const options = { class: "chat-file", "data-key": file.ref, disabled: !file.ref, onclick: () => save(file) };
  const button = h("button", options, h("span", {}, file.name), h("small", {}, formatSize(file.size)));
  if (!(file.ref && PICTURE.test(file.name) && file.size <= MAX_PICTURE_BYTES)) return button;
  const canvas = h("canvas", { hidden: true, role: "img", "aria-label": file.name });
  drawPicture(file, canvas).catch(() => canvas.remove()); // it is not a picture after all, and can still be saved
  return [canvas, button];
}
