// Draws one reply: its words and calls, why it refused or failed, and what the model was shown.

import { callText } from "./calls.js";
import { counted, element, hint } from "./dom.js";
import { record } from "./state.js";

const LOW_CONFIDENCE = 0.5;

/** `candidateAction` gives the control, if any, that stands beside a candidate. */
export function replyView(reply, id, actions, candidateAction) {
  const { details } = reply;
  const isDone = reply.status === "done";
  const label = details.withdrawn?.length ? "confidence in declining" : "confidence";
  const confidence = isDone && !details.error_code && confidenceView(details.confidence, label);
  return element(
    "article",
    { id, className: "reply", ariaLabel: `Reply from ${reply.model}`, ariaBusy: String(reply.status === "running") },
    element("header", {}, element("h2", {}, reply.model), confidence),
    reply.reasoning && panel(reply, id, "reasoning", "Thinking", reply.reasoning),
    answerView(reply, reply.calls.length > 1 ? details.call_confidences : []),
    statusView(reply),
    details.withdrawn_text && note("note", "This answer replaced the one that the model wrote.", "", [details.withdrawn_text]),
    element("footer", {}, isDone && [hint(timingText(reply)), panelsView(reply, id, candidateAction)], actions),
  );
}

export function answerView({ content, calls }, confidences = []) {
  const words = content && element("p", { className: "words", dir: "auto" }, content);
  return [words, ...calls.map((call, at) => callView(call, confidences[at]))];
}

function callView(call, share) {
  const confidence = share !== undefined && confidenceView(share);
  const line = element("div", { className: "call-line" }, element("b", {}, call.name), confidence);
  return element("div", { className: "call" }, line, element("pre", {}, call.arguments));
}

function confidenceView(share, label = "confidence") {
  const bar = element("span", { className: "bar" });
  bar.style.setProperty("--share", `${share * 100}%`);
  const className = share < LOW_CONFIDENCE ? "confidence low" : "confidence";
  return element("span", { className }, `${label} ${(share * 100).toFixed(1)}%`, bar);
}

function statusView({ status, error, content, reasoning, calls, details }) {
  if (status === "running") {
    return element("p", { className: "waiting" }, content || reasoning ? "Writing…" : "Waiting for the model…");
  }
  if (status === "stopped") return hint("This reply was stopped, so later turns do not see it.");
  if (status === "failed") return note("note failure", "The request failed.", error);
  const written = [...details.withdrawn, ...details.rejected].map(callText);
  if (details.error_code) {
    const title = `The turn failed (${details.error_code}), so later turns do not see it.`;
    return note("note failure", title, details.error, details.raw_text ? [details.raw_text] : written);
  }
  if (written.length) {
    const title = `The model withdrew its ${written.length > 1 ? "calls" : "call"}.`;
    return note("note", title, details.refusal_reason, written);
  }
  return !content && !calls.length && hint("The model said nothing and made no call.");
}

function note(className, title, reason, written = []) {
  const lines = written.map((text) => element("code", {}, text));
  return element("div", { className }, element("strong", {}, title), reason && element("p", {}, reason), lines);
}

function timingText({ details: { timing, withdrawn }, usage }) {
  const seconds = `${timing.seconds.toFixed(2)} s`;
  const prompt = counted(usage.prompt_tokens, "prompt token");
  // After a withdrawal the other figures are of the second attempt alone, and would mislead.
  if (withdrawn.length) return `${seconds} · ${prompt}`;
  const speed = (perSecond) => ` at ${perSecond.toLocaleString("en", { maximumSignificantDigits: 2 })}/s`;
  const uncached = usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens;
  const read = `${uncached.toLocaleString("en")} new${speed(timing.prefill_tps)}`;
  return `${seconds} · ${prompt} (${read}) · ${usage.completion_tokens} written${speed(timing.decode_tps)}`;
}

function candidateView({ calls, decline, source, probability }, action) {
  const declining = decline && `Decline: ${[decline.reason, decline.tool, decline.parameter].filter(Boolean).join(", ")}`;
  const lines = calls.length ? calls.map((call) => element("code", {}, callText(call))) : declining || "Answer in words";
  return element("li", {}, element("div", {}, lines), hint(source), confidenceView(probability, "probability"), action);
}

function panelsView(reply, id, candidateAction) {
  const { shown_tools: names, prompt, candidates = [] } = reply.details;
  const items = candidates.map((candidate, at) => candidateView(candidate, candidateAction(candidate, at)));
  const list = element("ol", { className: "candidates" }, items);
  return element(
    "div",
    { className: "panels" },
    items.length > 0 && panel(reply, id, "candidates", counted(items.length, "candidate"), list),
    names.length > 0 && panel(reply, id, "tools", `${counted(names.length, "tool")} shown`, names.join("\n")),
    prompt && panel(reply, id, "prompt", "Exact prompt", prompt),
  );
}

/** Text, or an element, that can be unfolded. The reply keeps whether it is open, so that a redraw leaves it so. */
function panel(reply, id, name, title, content) {
  const ontoggle = ({ target }) => {
    if (target.open && !reply.opened[name]) target.scrollIntoView({ block: "nearest" });
    reply.opened[name] = target.open;
    record();
  };
  const summary = element("summary", { id: `${id}-${name}` }, title);
  const body = content instanceof Node ? content : element("pre", { tabIndex: 0 }, content);
  return element("details", { open: reply.opened[name], ontoggle }, summary, body);
}
