// Draws the conversation, with the actions that each entry offers.

import { haveSameCalls } from "./calls.js";
import { askAgain, chooseReply, editMessage, isBusy, onProgress, send } from "./chat.js";
import { isLast, succeeded } from "./conversation.js";
import { startCorrecting, takeCandidate } from "./correction.js";
import { button, byId, element, hint, redraw } from "./dom.js";
import { answerView, replyView } from "./reply-view.js";
import { droppedRunsView, resultsView } from "./results-view.js";
import { rowNumber, saveAsRow } from "./rows.js";
import { onChange, state } from "./state.js";

const NEAR_END_PX = 60;
const [transcript, scroller] = [byId("transcript"), byId("scroller")];

export function startTranscript() {
  let drawnEntries = 0;
  onChange(() => {
    const hasGrown = state.entries.length > drawnEntries;
    drawnEntries = state.entries.length;
    following(() => redraw(transcript, drawnEntries ? state.entries.map(entryView) : [emptyView()]), hasGrown);
  });
  onProgress((index, at) => following(() => byId(`reply-${index}-${at}`).replaceWith(cardView(index, at))));
}

/** Keeps the end of the conversation in view while it grows, unless the user has scrolled away. */
function following(draw, always = false) {
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PX;
  draw();
  if (wasAtEnd || always) scroller.scrollTop = scroller.scrollHeight;
}

function emptyView() {
  const invitation = state.queries.length ? "Try one of these, or write your own." : "Write a message to begin.";
  return element(
    "div",
    { className: "empty" },
    element("h2", {}, "See what the model calls, and why"),
    element("p", {}, `Each reply comes with its confidence and the exact prompt. ${invitation}`),
    state.queries.map((query) => button(query, () => send(query), { className: "" })),
  );
}

function entryView(entry, index) {
  if (entry.role === "assistant") return turnView(entry, index);
  const words = element("p", { className: "words", dir: "auto" }, entry.content);
  return element("div", { className: "user" }, words, action("Edit", `edit-${index}`, () => editMessage(index)));
}

function turnView(turn, index) {
  const isCompared = turn.replies.length > 1 && turn.replies.every(succeeded);
  return element(
    "div",
    { className: "turn" },
    element("div", { className: "replies" }, turn.replies.map((reply, at) => cardView(index, at))),
    isCompared && hint(comparisonText(...turn.replies)),
    turn.correction && correctionView(turn, index),
    otherAnswerView(turn, index),
    droppedRunsView(turn),
    resultsView(turn, index),
  );
}

function comparisonText(first, second) {
  if (!haveSameCalls(first, second)) return "The two models' calls differ.";
  return first.calls.length ? "Both models make the same calls." : "Neither model makes a call.";
}

/** A reply that has been corrected is only shown: the correction has taken over its actions. */
function cardView(index, at) {
  const turn = state.entries[index];
  const [reply, id] = [turn.replies[at], `reply-${index}-${at}`];
  const isChoice = turn.replies.length > 1 && !turn.correction;
  const isChosen = isChoice && at === turn.chosen;
  const actions = element(
    "div",
    { className: "actions" },
    !turn.correction && succeeded(reply) && saveControl(index, reply, id),
    !turn.correction && reply.status === "done" && action("Correct", `${id}-correct`, () => startCorrecting(index, reply)),
    action("Ask again", `${id}-again`, () => askAgain(index)),
    isChoice && isLast(index) && succeeded(reply) && choiceButton(index, at, isChosen),
  );
  const take = (candidate, place) =>
    !turn.correction && action("Take", `${id}-take-${place}`, () => takeCandidate(index, reply, candidate));
  const card = replyView(reply, id, reply.status !== "running" && actions, take);
  card.classList.toggle("chosen", isChosen);
  card.classList.toggle("replaced", Boolean(turn.correction));
  return card;
}

function choiceButton(index, at, isChosen) {
  const label = isChosen ? "✓ In the chat" : "Use in the chat";
  const choice = action(label, `reply-${index}-${at}-choose`, () => chooseReply(index, at));
  return Object.assign(choice, { ariaPressed: String(isChosen) });
}

function correctionView({ correction }, index) {
  const [id, isEmpty] = [`correction-${index}`, !correction.content && !correction.calls.length];
  const edit = action("Correct", id, () => startCorrecting(index, correction));
  return element(
    "article",
    { className: "reply chosen", ariaLabel: "Your correction" },
    element("h2", {}, "Your correction"),
    isEmpty ? hint("No call and no words.") : answerView(correction),
    element("div", { className: "actions" }, saveControl(index, correction, id), edit),
  );
}

function saveControl(index, answer, id) {
  const number = rowNumber(index, answer);
  if (number) return element("span", { className: "saved" }, `✓ Row ${number}`);
  return action("Save as row", `${id}-save`, () => saveAsRow(index, answer));
}

/** A row outlives its chat, so it may hold an answer that this turn does not have. */
function otherAnswerView(turn, index) {
  const answers = turn.correction ? [turn.correction] : turn.replies.filter(succeeded);
  const number = rowNumber(index);
  const isOther = number > 0 && answers.length > 0 && !answers.some((answer) => rowNumber(index, answer));
  return isOther && hint(`Row ${number} has another answer to this prompt. Saving this one replaces it.`);
}

const action = (label, id, onclick) => button(label, onclick, { id, disabled: isBusy() });
