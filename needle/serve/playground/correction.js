// The dialog in which the user writes what a turn should have been. It is open while `state.correcting` is set:
//   index    of the turn
//   calls    one that has been removed stays, marked `removed`, so that it can be restored
//   content  the words; while it is null, they are `words` if there is no call, and none if there is one

import { endingWith, isLast, toolsAt } from "./conversation.js";
import { button, byId, element, hint, option, redraw, submitting } from "./dom.js";
import { act } from "./history.js";
import { notify } from "./notices.js";
import { keepRow, makeRow } from "./rows.js";
import { onChange, record, state, update } from "./state.js";

const [dialog, fields] = [byId("correction"), byId("correction-fields")];
let untouched = null; // the draft as it was first offered

export function startCorrectionDialog() {
  byId("correction-form").onsubmit = submitting(saveCorrection);
  byId("cancel-correction").onclick = dialog.oncancel = cancel;
  byId("add-call").onclick = addCall;
  byId("correction-text").oninput = ({ target }) => change({ content: target.value });
  onChange(() => {
    if (!state.correcting) return dialog.close();
    if (dialog.open) return;
    fields.disabled = false;
    draw();
    dialog.showModal();
  });
}

/** Starts from a reply. Calls that were withdrawn or rejected are offered too, as they are often nearly right. */
export function startCorrecting(index, { content, calls, details = {} }) {
  const unmade = [...(details.withdrawn ?? []), ...(details.rejected ?? [])];
  // Words that stood in place of a call, such as a refusal, do not belong beside one.
  untouched = { index, calls: [...calls, ...unmade], content: calls.length ? content : null, words: content };
  update({ correcting: untouched });
}

function correctionOf(draft) {
  const calls = draft.calls.filter((call) => !call.removed).map((call) => ({ name: call.name, arguments: call.arguments }));
  return { content: draft.content ?? (calls.length ? "" : draft.words), calls };
}

const change = (changes) => record({ correcting: { ...state.correcting, ...changes } });

function changeCall(at, changes) {
  const { calls } = state.correcting;
  change({ calls: calls.with(at, { ...calls[at], ...changes }) });
}

function draw(problem = {}) {
  const { calls, index } = state.correcting;
  const [tools, kept] = [toolsAt(index), calls.filter((call) => !call.removed)];
  const messageFor = (call) =>
    problem.param === `calls[${kept.indexOf(call)}]` && problem.message.replace(`${problem.param}: `, "");
  redraw(byId("correction-calls"), calls.map((call, at) => callFields(call, at, tools, messageFor(call))));
  byId("add-call").hidden = tools.length === 0;
  byId("correction-text").value = correctionOf(state.correcting).content;
  byId("correction-error").textContent = problem.param?.startsWith("calls[") ? "" : (problem.message ?? "");
  dialog.querySelector("[aria-invalid=true]")?.focus();
}

function callFields(call, at, tools, message) {
  const redrawing = (changes) => {
    changeCall(at, changes);
    draw();
  };
  const group = (...children) => element("fieldset", { ariaLabel: `Call ${at + 1}` }, children);
  const toggle = button(call.removed ? "Restore" : "Remove", () => redrawing({ removed: !call.removed }));
  toggle.id = `remove-${at}`;
  if (call.removed) return group(hint(`The call to ${call.name} is removed.`), toggle);
  const name = element("select", { id: `call-${at}` }, tools.map((tool) => option(tool.name)));
  Object.assign(name, { value: call.name, onchange: () => redrawing({ name: name.value }) });
  const input = element("textarea", {
    className: "code",
    spellcheck: false,
    value: call.arguments,
    ariaInvalid: String(Boolean(message)),
    oninput: () => changeCall(at, { arguments: input.value }),
  });
  const tool = tools.find((candidate) => candidate.name === call.name);
  return group(
    element("label", {}, "Tool", name),
    toggle,
    element("label", {}, "Arguments, as JSON", input),
    tool && hint(parametersText(tool.parameters)),
    message && element("p", { className: "error", role: "alert" }, message),
  );
}

function parametersText({ properties = {}, required = [] }) {
  const names = Object.keys(properties).map((name) => (required.includes(name) ? name : `${name} (optional)`));
  return names.length ? `It takes ${names.join(", ")}.` : "";
}

function addCall() {
  const { calls, index } = state.correcting;
  change({ calls: [...calls, { name: toolsAt(index)[0].name, arguments: "{}" }] });
  draw();
  byId(`call-${calls.length}`).focus();
}

function cancel() {
  if (state.correcting === untouched) update({ correcting: null });
  else act("The correction was discarded.", { correcting: null });
}

async function saveCorrection() {
  const draft = state.correcting;
  if (!draft || fields.disabled) return;
  const [{ index }, correction] = [draft, correctionOf(draft)];
  fields.disabled = true;
  const row = await makeRow(index, correction).catch((error) => error);
  if (state.correcting !== draft) return; // it was cancelled meanwhile
  fields.disabled = false;
  if (row instanceof Error) return draw(row);
  update({ correcting: null });
  keepCorrection(index, correction, row);
}

/** Corrects a turn to a candidate's calls. One that has none has no words either, so the dialog asks for them. */
export async function takeCandidate(index, reply, { calls }) {
  if (!calls.length) return startCorrecting(index, { content: reply.calls.length ? "" : reply.content, calls });
  const [turn, correction] = [state.entries[index], { content: "", calls }];
  const row = await makeRow(index, correction).catch((error) => notify(`The candidate was not taken: ${error.message}`));
  if (row && state.entries[index]?.id === turn.id) keepCorrection(index, correction, row);
}

function keepCorrection(index, correction, row) {
  const entries = endingWith(index, { correction, answered: false });
  keepRow(row, { entries }, isLast(index) ? "" : " The chat went back to this turn.");
}
