// The results of a turn's calls: a form to type them, run the server's tools or reject them, and then the sent text.

import { callText } from "./calls.js";
import { editResults, isBusy, reject, REJECTED, sendResults } from "./chat.js";
import { answerOf, callsOf, isLast, runKey, withResult } from "./conversation.js";
import { button, element, hint, submitOnEnter, submitting } from "./dom.js";
import { isRunning, runCall, useResult } from "./runs.js";
import { canRun } from "./server.js";
import { record, state } from "./state.js";

export function resultsView(turn, index) {
  const calls = callsOf(turn);
  if (!calls.length || turn.replies.some((reply) => reply.status === "running")) return null;
  return isLast(index) ? formView(index, calls, answerOf(turn).details?.question) : sentView(index, calls, turn.answered);
}

/** A call that a correction or a choice of reply has taken out of the turn may already have acted. */
export function droppedRunsView(turn) {
  const kept = callsOf(turn).map((call) => call.run);
  const runs = Object.entries(state.runs).filter(([key, run]) => key.startsWith(runKey(turn, "")) && !kept.includes(run));
  return runs.map(([, run]) => hint(`${callText(run.call)} was run, and is no longer part of this turn.`));
}

function sentView(index, calls, wereSent) {
  const resultView = (call) =>
    element(
      "div",
      {},
      hint(resultLabel(call, calls), !wereSent && ": none was sent."),
      !wereSent && call.result && hint("This one was left behind:"),
      call.result && element("pre", { tabIndex: 0 }, call.result),
      runView(index, call),
    );
  const label = `${wereSent ? "Edit" : "Give"} ${calls.length > 1 ? "results" : "result"}`;
  const edit = button(label, () => editResults(index), { id: `results-${index}`, disabled: isBusy() });
  return element("div", { className: "results" }, calls.map(resultView), edit);
}

/** `question` is what a run would ask before it executed these calls. */
function formView(index, calls, question) {
  return element(
    "form",
    { className: "results", onsubmit: submitting(sendResults) },
    question && element("p", { className: "note question", dir: "auto" }, element("strong", {}, "A run would ask first:"), question),
    calls.map((call, at) => fieldView(index, call, at, resultLabel(call, calls))),
    element("button", { id: "send-results", className: "primary" }, calls.length > 1 ? "Send results" : "Send result"),
  );
}

/** The arguments tell apart several calls to one tool. */
function resultLabel(call, calls) {
  const isRepeated = calls.some((other) => other !== call && other.name === call.name);
  return `Result of ${isRepeated ? callText(call) : call.name}`;
}

function fieldView(index, call, at, label) {
  const { name, run } = call;
  const input = element("textarea", {
    id: `result-${at}`,
    className: "code",
    rows: 1,
    required: run?.result !== "",
    spellcheck: false,
    placeholder: canRun(name) && !run ? "Run it, or type a result" : "Type a result, as text or JSON",
    value: call.result ?? "",
    onkeydown: submitOnEnter,
    oninput: () => record({ entries: withResult(index, call.key, input.value) }),
  });
  // Both buttons keep their places once they are spent, so that a second click meets no other.
  const control = (verb, isSpent, action) =>
    button(verb, () => isSpent || action(), {
      id: `${verb.toLowerCase()}-${at}`,
      className: "",
      ariaLabel: `${verb} ${name}`,
      ariaDisabled: String(isSpent),
    });
  return element(
    "div",
    {},
    element(
      "div",
      { className: "entry" },
      element("label", {}, label, input),
      canRun(name) && control("Run", Boolean(run), () => runCall(index, call)),
      control("Reject", Boolean(run) || call.result === REJECTED, () => reject(index, call)),
    ),
    runView(index, call),
  );
}

/** Says what became of the call's run. Its result is shown only as the text that is sent, or is to be sent. */
function runView(index, call) {
  const { name, run } = call;
  if (!run) return null;
  if (isRunning(run)) return element("p", { className: "hint waiting" }, `${name} is running…`);
  const again = isLast(index) && canRun(name) && button("Run again", () => runCall(index, call));
  if (run.result === undefined) return hint(`${name} may have run, but the server has not said how it ended.`, again);
  const outcome = `${name} ${run.status === "ok" ? "ran" : "failed"} in ${run.seconds.toFixed(2)} s`;
  if (run.result === call.result) return hint(`${outcome}.`, again);
  return hint(`${outcome}, and gave another result.`, button("Use that result", () => useResult(index, call.key)), again);
}
