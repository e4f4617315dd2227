// Reads the entries of the state as a conversation. The transcript, the prompt and the rows all come from here.

import { callKeys } from "./calls.js";
import { state } from "./state.js";

export const succeeded = (reply) => reply.status === "done" && !reply.details.error_code;
export const isLast = (index) => index === state.entries.length - 1;

/** What a turn adds to the conversation. A failed turn adds nothing, or the model would imitate it. */
export function answerOf(turn) {
  return turn.correction ?? (succeeded(turn.replies[turn.chosen]) ? turn.replies[turn.chosen] : null);
}

/** The answer's calls, each with its `key`, its `run` if it has one, and its `result` if it has one. */
export function callsOf(turn) {
  const calls = turn?.role === "assistant" ? (answerOf(turn)?.calls ?? []) : [];
  return callKeys(calls).map((key, at) => {
    const run = state.runs[runKey(turn, key)];
    const result = turn.results[key] ?? run?.result;
    const isCleared = result === "" && run?.result !== "" && !turn.answered;
    return { ...calls[at], key, run, result: isCleared ? undefined : result };
  });
}

export const runKey = (turn, callKey) => `${turn.id} ${callKey}`;

/** The entries up to the turn at `index`, with `changes` to that turn. Later ones followed from what it was. */
export const endingWith = (index, changes) => [...state.entries.slice(0, index), { ...state.entries[index], ...changes }];

/** The entries, with this as the unsent result of one of the calls at `index`. */
export function withResult(index, key, text) {
  return endingWith(index, { results: { ...state.entries[index].results, [key]: text }, answered: false });
}

/** The tools and the system prompt that the turn at `index` was asked with. */
export function setupAt(index) {
  return state.entries.findLast((entry, at) => at <= index && entry.setup)?.setup;
}

export const toolsAt = (index) => JSON.parse(setupAt(index).tools || "[]").map((tool) => tool.function);

/** The prompt of the turn at `index`, as OpenAI's messages. */
export function messagesBefore(index) {
  const { system } = setupAt(index);
  const messages = state.entries.slice(0, index).flatMap(messagesOf);
  return system ? [{ role: "system", content: system }, ...messages] : messages;
}

function messagesOf(entry, index) {
  if (entry.role === "user") return [{ role: "user", content: entry.content }];
  const answer = answerOf(entry);
  if (!answer) return [];
  const id = (at) => `call_${index}_${at}`;
  const calls = answer.calls.map((call, at) => ({ id: id(at), type: "function", function: call }));
  const message = {
    role: "assistant",
    content: answer.content,
    ...(answer.reasoning && { reasoning_content: answer.reasoning }),
    ...(calls.length && { tool_calls: calls }),
  };
  const results = callsOf(entry).map(({ result }, at) => ({ role: "tool", tool_call_id: id(at), content: result }));
  return entry.answered ? [message, ...results] : [message];
}
