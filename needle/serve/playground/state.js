// The page's one state. The chat, the prompt and the download are all read from it, and it survives a reload.
//
// An entry is {role: "user", content} or a turn, {role: "assistant", id, replies, chosen, results, ...}:
//   setup       {tools, system} as they were sent, if they differ from the previous turn's
//   correction  {content, calls}, which replaces the chosen reply
//   results     the text of each call's result, by the call's key; `answered` says that they have been sent
// A call is {name, arguments}. Its arguments stay JSON text, because JavaScript would round large integers.
// A row is {id, line}, and `line` is what is downloaded. runs.js describes `runs`.
//
// Values are replaced and never changed in place, so that history.js can keep the old ones. The one exception
// is a reply, which grows as it streams in.

import { workspaceFromFormat1 } from "./format-1.js";
import { Stored } from "./storage.js";

const SAVE_DELAY_MS = 200;

// Each tab reloads its own workspace, and a new tab starts from the one that changed last.
const storedWorkspace = new Stored("workspace", ["sessionStorage", "localStorage"], workspaceFromFormat1);
const storedRows = new Stored("rows", ["localStorage"]);
const saved = storedWorkspace.read();
const [listeners, savers] = [[], []];
let saving = null;

export const isFirstVisit = !saved;
export const state = {
  example: "",
  queries: [],
  toolsText: "",
  serverTools: "", // the server's own tools, as the page last saw them
  system: "",
  model: "",
  otherModel: "",
  toolChoice: "auto",
  temperature: "0",
  seed: "0",
  maxTokens: "256",
  draft: "",
  entries: [],
  correcting: null,
  runs: {},
  ...saved,
  rows: storedRows.read() ?? [],
};

export const onChange = (listener) => listeners.push(listener);
export const onSave = (saver) => savers.push(saver);

/** Applies `changes` that the page already shows, such as typing. */
export function record(changes = {}) {
  Object.assign(state, changes);
  if (changes.rows) storedRows.write(state.rows);
  saving ??= setTimeout(saveNow, SAVE_DELAY_MS);
}

/** Applies `changes` and redraws. Those that remove or replace something go through history.js. */
export function update(changes = {}) {
  record(changes);
  for (const listener of listeners) listener();
}

export function saveNow() {
  if (saving === null) return;
  clearTimeout(saving);
  saving = null;
  storedWorkspace.write({ ...state, rows: undefined });
  for (const saver of savers) saver();
}
addEventListener("pagehide", saveNow);

// All tabs share the rows, so each must see the others' before it writes its own.
addEventListener("storage", ({ key }) => {
  if (key !== storedRows.key) return;
  const theirs = storedRows.read() ?? [];
  const ours = storedRows.isUnsaved ? state.rows.filter((row) => !theirs.some(({ id }) => id === row.id)) : [];
  state.rows = [...theirs, ...ours];
  for (const listener of listeners) listener();
});

/** Keeps a form control and `state[key]` equal. */
export function bind(control, key) {
  control.addEventListener("input", () => record({ [key]: control.value }));
  onChange(() => {
    if (control.value !== state[key]) control.value = state[key];
  });
}
