// Undo and redo. Every action that removes or replaces something is one step, over the chat and the rows alike.
//
// A step is {notice, values, rows}. `values` replace those of the state. Each of `rows` is {id, row, at}, and has
// no `row` if it deletes one: other tabs share the rows, so a step names only those that it changes.

import { byId } from "./dom.js";
import { notify } from "./notices.js";
import { onChange, onSave, state, update } from "./state.js";
import { Stored } from "./storage.js";

const MAX_STEPS = 100;
const MAX_STORED_CHARS = 500_000; // in each direction, so that the workspace keeps most of the tab's room

const stored = new Stored("history", ["sessionStorage"]);
const steps = stored.read() ?? { undo: [], redo: [] };
let isSaved = true;

export function startHistory() {
  byId("undo").onclick = () => move("undo", "redo", "Undone");
  byId("redo").onclick = () => move("redo", "undo", "Redone");
  onChange(draw);
  onSave(save);
  draw();
}

/** Makes the changes as one step, and says `notice`. Changes that change nothing are no step. */
export function act(notice, values, rows = []) {
  const isSame = (a, b) => JSON.stringify(a) === JSON.stringify(b);
  const keepsValues = Object.entries(values).every(([key, value]) => isSame(value, state[key]));
  if (keepsValues && rows.every(({ id, row }) => row?.line === state.rows.find((old) => old.id === id)?.line)) return;
  steps.redo = [];
  apply({ notice, values, rows }, "undo");
  notify(notice);
}

function move(from, to, word) {
  const step = steps[from].pop();
  if (!step) return;
  apply(step, to);
  notify(`${word}: ${step.notice}`);
  if (!steps[from].length && document.activeElement === byId(from)) byId(to).focus();
}

/** Applies a step, and adds its opposite to the steps of `direction`. */
function apply({ notice, values, rows }, direction) {
  const opposite = { notice, values: Object.fromEntries(Object.keys(values).map((key) => [key, state[key]])), rows: [] };
  const changed = [...state.rows];
  for (const { id, row, at = changed.length } of rows) {
    const found = changed.findIndex((other) => other.id === id);
    opposite.rows.unshift(found < 0 ? { id } : { id, row: changed[found], at: found });
    changed.splice(found < 0 ? at : found, found < 0 ? 0 : 1, ...(row ? [row] : []));
  }
  steps[direction] = [...steps[direction], opposite].slice(-MAX_STEPS);
  isSaved = false;
  update({ ...values, ...(rows.length && { rows: changed }) });
}

function draw() {
  for (const [direction, list] of Object.entries(steps)) {
    Object.assign(byId(direction), { ariaDisabled: String(!list.length), title: list.at(-1)?.notice ?? "" });
    byId(direction).classList.toggle("unused", !steps.undo.length && !steps.redo.length);
  }
}

function save() {
  const latest = (list) => {
    let size = 0;
    return list.slice(list.findLastIndex((step) => (size += JSON.stringify(step).length) > MAX_STORED_CHARS) + 1);
  };
  if (!isSaved) stored.write({ undo: latest(steps.undo), redo: latest(steps.redo) });
  isSaved = true;
}
