// Keeps one value in the browser as {version, value}. What this version cannot read is never overwritten.

import { button } from "./dom.js";
import { warn } from "./notices.js";

const VERSION = 2;

/** A reload stops a reply that is still being written. */
const asAfterReload = (key, value) => (key === "status" && value === "running" ? "stopped" : value);

export class Stored {
  #areas;
  #fromFormat1;
  #latest = null;
  #unreadable = false;
  isUnsaved = false;

  /** The value is written to all of `areas`, such as "localStorage", and read from the first that has it. */
  constructor(name, areas, fromFormat1 = (value) => value) {
    this.name = name;
    this.key = `needle-playground-${name}`;
    this.#areas = areas;
    this.#fromFormat1 = fromFormat1;
    addEventListener("beforeunload", (event) => this.isUnsaved && event.preventDefault());
  }

  read() {
    let problem = "cannot be read";
    try {
      const text = this.#areas.map((area) => window[area].getItem(this.key)).find(Boolean);
      if (!text) return null;
      const { version, value } = JSON.parse(text);
      if (version === VERSION) return value;
      if (version === 1) return value && this.#fromFormat1(value);
      if (version > VERSION) problem = "came from a newer version of Needle, so upgrade to open it";
    } catch {
      // The text is damaged, or the browser forbids storage.
    }
    this.#unreadable = true;
    const text = `The saved copy of your ${this.name} ${problem}. Nothing new is saved over it.`;
    warn(this.key, text, button("Discard the saved copy", () => this.#discard()));
    return null;
  }

  write(value) {
    this.#latest = value;
    this.isUnsaved = true;
    if (this.#unreadable) return;
    try {
      const text = JSON.stringify({ version: VERSION, value }, asAfterReload);
      for (const area of this.#areas) window[area].setItem(this.key, text);
      this.isUnsaved = false;
      warn(this.key);
    } catch {
      const advice = "Download your rows before you reload, and delete them here to make room.";
      warn(this.key, `Your ${this.name} could not be saved: the browser's storage is full or off. ${advice}`);
    }
  }

  #discard() {
    this.#unreadable = false;
    this.write(this.#latest);
  }
}
