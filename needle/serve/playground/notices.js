// Messages to the user: passing notices, and warnings that stay.

import { byId, element } from "./dom.js";

export function notify(text = "") {
  byId("notice").textContent = text;
}

/** Shows one warning for each `id`. With no content, it takes that warning away. */
export function warn(id, ...content) {
  byId(id)?.remove();
  if (content.length) byId("warnings").append(element("p", { id, className: "warning" }, ...content));
}

/** Tells a screen reader what sighted users can see. */
export function announce(text) {
  byId("announcer").textContent = text;
}
