// The images for the next message, which are picked, pasted or dropped. Each is kept as a data URL.

import { hasVision } from "./api.js";
import { byId, element } from "./dom.js";
import { iconButton } from "./icons.js";
import { announce, describe, dismiss, warn } from "./notices.js";

/** Every request carries all of a chat's images, so a larger file is scaled down. */
const MOST_BYTES = 1 << 20;
const LONGEST_SIDE = 2048;
const FORMATS = ["image/jpeg", "image/png", "image/webp", "image/gif", "image/bmp"];

const tray = byId("attached", HTMLElement);
const picker = byId("picker", HTMLInputElement);

/** @param {string} url */
export function thumbnail(url) {
  return element("img", { src: url, alt: "Attached image" });
}

export function attached() {
  return Array.from(tray.querySelectorAll("img"), (image) => image.src);
}

export function clearAttached() {
  tray.replaceChildren();
}

/** The file, or a JPEG of it if it is large or in a format that only the browser reads. */
async function sendable(/** @type {File} */ file) {
  const bitmap = await createImageBitmap(file).catch((cause) => {
    throw new Error("It is damaged, or not a JPEG, PNG, WebP, GIF or BMP image.", { cause });
  });
  if (file.size <= MOST_BYTES && FORMATS.includes(file.type)) return file;
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const canvas = new OffscreenCanvas(Math.ceil(scale * bitmap.width), Math.ceil(scale * bitmap.height));
  const context = canvas.getContext("2d");
  if (!context) throw new Error("The browser cannot scale it.");
  context.fillStyle = "white";
  context.imageSmoothingQuality = "high";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.9 });
}

/** @returns {Promise<string>} */
function dataUrl(/** @type {Blob} */ blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

/**
 * @param {File[]} files
 * @param {string} model
 */
async function attach(files, model) {
  dismiss("images");
  for (const file of files) {
    try {
      if (!(await hasVision(model))) throw new Error("This model reads only text.");
      const item = element("div", {}, [thumbnail(await dataUrl(await sendable(file)))]);
      item.append(iconButton("cross", `Remove ${file.name}`, () => item.remove()));
      tray.append(item);
      announce(`${file.name} is attached.`);
    } catch (error) {
      warn("images", `${file.name} could not be attached. ${describe(error)}`);
    }
  }
}

/** @param {() => string} model */
export function startImages(model) {
  /**
   * @param {Event} event
   * @param {FileList | null | undefined} files
   */
  const take = (event, files) => {
    if (!files?.length) return;
    event.preventDefault();
    void attach([...files], model());
  };
  picker.accept = FORMATS.join();
  byId("attach", HTMLButtonElement).addEventListener("click", () => picker.click());
  picker.addEventListener("change", (event) => {
    take(event, picker.files);
    picker.value = "";
  });
  byId("draft", HTMLTextAreaElement).addEventListener("paste", (event) => {
    // An office program copies text with an image of it.
    const types = event.clipboardData?.types ?? [];
    if (!types.includes("text/plain") || !types.includes("text/html")) take(event, event.clipboardData?.files);
  });
  addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
  addEventListener("drop", (event) => take(event, event.dataTransfer?.files));
}
