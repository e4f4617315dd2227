// The editor of the tools. The server checks the text, and each problem is marked in its place.

import { request } from "./api.js";
import { button, byId, counted, element } from "./dom.js";
import { bind, onChange, state, update } from "./state.js";

const CHECK_DELAY_MS = 300;
const [input, marks] = [byId("tools"), byId("tools-marks")];
let latest = {}; // the text that was last sent to be checked, and the promise of its result
let shownText = null;
let wasPasted = false;
let timer;

export function startToolsEditor() {
  bind(input, "toolsText");
  input.addEventListener("input", ({ inputType, data }) => {
    wasPasted = inputType === "insertFromPaste" || data?.length > 1;
    textChanged();
  });
  // The example's queries may not suit the edited tools.
  input.addEventListener("input", () => state.queries.length && update({ queries: [] }));
  input.addEventListener("scroll", () => (marks.scrollTop = input.scrollTop));
  onChange(textChanged);
}

/** Resolves to {tools, count, problems, notice} for the present text. `tools` is JSON text, or "" if there are none. */
export function checkedTools() {
  const text = state.toolsText;
  if (latest.text === text) return latest.result;
  const result = request("playground/api/tools", { text });
  latest = { text, result };
  result.then(
    (checked) => text === state.toolsText && showChecked(checked),
    (error) => {
      latest = {};
      showStatus(`Not checked. ${error.message}`, true);
    },
  );
  return result;
}

export function focusFirstProblem() {
  byId("tools-problems").querySelector("button")?.click();
}

function textChanged() {
  if (shownText === state.toolsText) return;
  shownText = state.toolsText;
  latest = {};
  marks.replaceChildren();
  showStatus("Checking…");
  clearTimeout(timer);
  timer = setTimeout(checkedTools, CHECK_DELAY_MS);
}

function showChecked({ count, problems, notice }) {
  const hasProblems = problems.length > 0;
  showStatus(hasProblems ? counted(problems.length, "problem") : counted(count, "tool"), hasProblems);
  input.ariaInvalid = String(hasProblems);
  const item = (problem) => element("li", {}, button(`${problem.place}: ${problem.message}`, () => goTo(problem)));
  byId("tools-problems").replaceChildren(...problems.map(item));
  byId("tools-notice").textContent = notice;
  if (hasProblems) mark(problems);
  if (hasProblems && wasPasted) scrollTo(problems[0]); // while the user types, the view must stay with the caret
}

function showStatus(text, isError = false) {
  Object.assign(byId("tools-status"), { textContent: text, className: isError ? "error" : "" });
}

/** Copies the text to the layer under the textarea, with a mark around the place of each problem. */
function mark(problems) {
  const characters = [...input.value]; // the server counts these, and not UTF-16 units
  const between = (start, end) => characters.slice(start, end).join("");
  const parts = [];
  let next = 0;
  for (const { start, end } of problems) {
    if (start < next) continue;
    parts.push(between(next, start), element("mark", { id: `mark-${start}` }, between(start, end)));
    next = end;
  }
  marks.replaceChildren(...parts, `${between(next)}\n`);
  marks.scrollTop = input.scrollTop;
}

function scrollTo({ start }) {
  const marked = byId(`mark-${start}`);
  if (marked) input.scrollTop = marked.offsetTop - input.clientHeight / 3;
}

function goTo(problem) {
  const offset = [...input.value].slice(0, problem.start).join("").length;
  input.setSelectionRange(offset, offset);
  input.focus({ preventScroll: true });
  scrollTo(problem);
}
