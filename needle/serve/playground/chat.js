// The actions that change the conversation.

import { callText, newId } from "./calls.js";
import { callsOf, endingWith, messagesBefore, setupAt, withResult } from "./conversation.js";
import { act } from "./history.js";
import { announce, notify } from "./notices.js";
import { newReply, streamInto } from "./replies.js";
import { isRunning } from "./runs.js";
import { checkedSetup, requestOptions } from "./setup.js";
import { onChange, record, state, update } from "./state.js";

// This has the form that an agent gives to a call that it does not execute.
export const REJECTED = '{"error": "refused: the user rejected this call"}';
const SKIPPED = '{"error": "the user gave no result for this call"}';

let asking = null; // {controller, end}: the turn that is being asked for, and what the chat ends with meanwhile
let showProgress = () => {};

export const isBusy = () => asking !== null;
export const stop = () => asking?.controller.abort();
export const onProgress = (listener) => (showProgress = listener);

// Whichever action takes the end of the chat away also stops the reply to it.
const endOfChat = () => state.entries.at(-1)?.id;
onChange(() => asking?.end !== endOfChat() && stop());

export function send(content) {
  const plan = () => {
    const entries = withResultsSent();
    return entries && { entries: [...entries, { role: "user", content }], ...(content === state.draft && { draft: "" }) };
  };
  return ask(plan);
}

export function sendResults() {
  return ask(() => {
    const entries = withResultsSent();
    return entries?.at(-1).answered && { entries };
  });
}

/** The entries, with the last turn's results fixed as they stand, or null if one is still to come. */
function withResultsSent() {
  const turn = state.entries.at(-1);
  const calls = callsOf(turn);
  const awaited = calls.find((call) => call.result === undefined && isRunning(call.run));
  if (awaited) {
    notify(`Nothing was sent, because ${awaited.name} is still running. Wait for it, or type a result.`);
    return null;
  }
  if (calls.every((call) => call.result === undefined)) return state.entries;
  const results = Object.fromEntries(calls.map((call) => [call.key, call.result ?? SKIPPED]));
  return endingWith(state.entries.length - 1, { results: { ...turn.results, ...results }, answered: true });
}

export function askAgain(index) {
  return ask(() => ({ entries: state.entries.slice(0, index) }), "The turn was asked for again.");
}

export function editMessage(index) {
  const changes = { entries: state.entries.slice(0, index), draft: state.entries[index].content };
  act("The chat went back to before this message.", changes);
}

export function editResults(index) {
  act("The chat went back to before the results were sent.", { entries: endingWith(index, { answered: false }) });
}

export function reject(index, call) {
  act(`The call to ${call.name} was rejected.`, { entries: withResult(index, call.key, REJECTED) });
  if (callsOf(state.entries[index]).every(({ result }) => result === REJECTED)) sendResults();
}

export function chooseReply(index, chosen) {
  const notice = `The chat goes on from the reply of ${state.entries[index].replies[chosen].model}.`;
  act(notice, { entries: endingWith(index, { chosen }) });
}

/**
 * Asks each selected model for a turn. Once the setup is found to be sound, `plan` gives the changes that lead up
 * to the turn, or nothing to give up. With a `notice`, they are a step that can be undone.
 */
async function ask(plan, notice = "") {
  if (asking) return;
  asking = { controller: new AbortController(), end: endOfChat() };
  const { signal } = asking.controller;
  try {
    notify();
    update();
    const setup = await checkedSetup();
    const changes = setup && !signal.aborted && plan();
    if (!changes) return;
    const index = changes.entries.length;
    const replies = [state.model, state.otherModel].filter(Boolean).map(newReply);
    const turn = { role: "assistant", id: newId(), replies, chosen: 0, results: {} };
    if (JSON.stringify(setup) !== JSON.stringify(setupAt(index - 1))) turn.setup = setup;
    changes.entries = [...changes.entries, turn];
    asking.end = turn.id;
    if (notice) act(notice, changes);
    else update(changes);
    await writeTurn(index, setup, signal);
  } finally {
    asking = null;
    update();
  }
}

async function writeTurn(index, setup, signal) {
  const { id, replies } = state.entries[index];
  const messages = messagesBefore(index);
  const fields = { messages, ...requestOptions(setup, messages.at(-1).role), needle: { return_prompt: true } };
  const progress = (at) => () => {
    record();
    if (state.entries[index]?.id === id) showProgress(index, at);
  };
  await Promise.all(replies.map((reply, at) => streamInto(reply, fields, setup.tools, signal, progress(at))));
  announce(replies.map(spoken).join(" "));
}

function spoken({ model, content, calls, error, details }) {
  return [`${model}:`, content, ...calls.map(callText), error ?? details.error ?? ""].join(" ");
}
