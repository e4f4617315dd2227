// The dialog that lists the rows and downloads them.

import { callText } from "./calls.js";
import { button, byId, element, hint } from "./dom.js";
import { notify } from "./notices.js";
import { deleteRows, readRow } from "./rows.js";
import { onChange, state } from "./state.js";

const FILE_NAME = "playground-rows.jsonl";
const dialog = byId("rows");
let drawn = null;

export function startRowsDialog() {
  // The dialog blocks the rest of the page, so it borrows the notice and Undo.
  byId("show-rows").onclick = () => {
    notify();
    byId("row-list").after(byId("history"));
    dialog.showModal();
  };
  dialog.onclose = () => dialog.open || byId("composer").before(byId("history"));
  byId("close-rows").onclick = () => dialog.close();
  byId("clear-rows").onclick = () => remove(state.rows);
  byId("download-rows").onclick = download;
  onChange(draw);
  draw();
}

function remove(rows) {
  deleteRows(rows);
  byId("undo").focus();
}

function draw() {
  if (drawn === state.rows) return;
  const rows = (drawn = state.rows);
  const empty = element("li", {}, hint("There are no rows yet. Choose “Correct” or “Save as row” under a reply."));
  byId("row-list").replaceChildren(...(rows.length ? rows.map(rowView) : [empty]));
  byId("row-count").textContent = rows.length;
  byId("download-rows").disabled = byId("clear-rows").disabled = rows.length === 0;
}

function rowView(row, at) {
  const { messages, answer } = readRow(row);
  const query = element("p", { dir: "auto" }, messages.findLast(({ role }) => role === "user").content);
  const summary = element("summary", {}, `${at + 1}. `, query, element("code", {}, messageText(answer)));
  const ontoggle = ({ target }) => target.children.length === 1 && target.append(wholeRowView(row));
  const deletion = button("Delete", () => remove([row]), { ariaLabel: `Delete row ${at + 1}` });
  return element("li", {}, element("details", { ontoggle }, summary), deletion);
}

function wholeRowView(row) {
  const { tools, messages, answer } = readRow(row);
  const part = (title, text) => (text ? [element("dt", {}, title), element("dd", { dir: "auto" }, text)] : []);
  const parts = (title, message) => [...part("thinking", message.reasoning), ...part(title, messageText(message))];
  return element(
    "dl",
    {},
    part("tools", tools.map((tool) => tool.name).join(", ")),
    messages.flatMap((message) => parts(message.role, message)),
    parts("to learn", answer),
    part("as JSON", row.line),
  );
}

function messageText({ content, calls }) {
  return [content, ...calls.map(callText)].filter(Boolean).join("\n") || "No call and no words.";
}

function download() {
  const file = new Blob(state.rows.map((row) => `${row.line}\n`), { type: "application/jsonl" });
  const href = URL.createObjectURL(file);
  element("a", { href, download: FILE_NAME }).click();
  URL.revokeObjectURL(href);
}
