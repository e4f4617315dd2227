// Builds the page's elements. Strings become text nodes, so no text is ever parsed as markup.

export const byId = (id) => document.getElementById(id);

/** An element with these properties. Children that are false, null, undefined or "" are left out. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

/** Once a redraw has replaced the button, it stands for a state that is gone, and does nothing. */
export function button(label, action, properties = {}) {
  const onclick = ({ currentTarget }) => currentTarget.isConnected && action();
  return element("button", { type: "button", className: "quiet", onclick, ...properties }, label);
}

/** Makes a double click or a held key one press. Its later presses would reach whatever took the button's place. */
export function pressButtonsOnce() {
  const ignore = (isRepeat) => (event) => {
    if (!isRepeat(event) || !event.target.closest?.("button, summary")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  for (const type of ["mousedown", "click"]) addEventListener(type, ignore((event) => event.detail > 1), true);
  addEventListener("keydown", ignore((event) => event.repeat && event.key === "Enter"), true);
}

export const hint = (...text) => element("p", { className: "hint" }, ...text);
export const option = (value, label = value) => element("option", { value }, label);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Replaces a container's children, and gives the focus and the selection back to the element with the same id. */
export function redraw(container, children) {
  const { id, selectionStart, selectionEnd } = container.contains(document.activeElement) ? document.activeElement : {};
  container.replaceChildren(...children);
  const successor = id ? byId(id) : null;
  successor?.focus({ preventScroll: true });
  successor?.setSelectionRange?.(selectionStart, selectionEnd);
}

/** A keydown handler that submits a textarea's form on Enter, unless an input method is composing. */
export function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!event.repeat) event.target.form.requestSubmit();
}

/** A submit handler that runs `action` and does not leave the page. */
export const submitting = (action) => (event) => {
  event.preventDefault();
  action();
};
