// The collected rows. The server writes each as one line of JSON Lines, and all that the page says of a row is read
// from that line, so it holds for the download too.

import { request } from "./api.js";
import { callKeys, canonical } from "./calls.js";
import { messagesBefore, setupAt, toolsAt } from "./conversation.js";
import { counted } from "./dom.js";
import { act } from "./history.js";
import { notify } from "./notices.js";
import { state } from "./state.js";

const [contents, prompts] = [new WeakMap(), new WeakMap()];

function cached(cache, owner, compute) {
  if (!cache.has(owner)) cache.set(owner, compute());
  return cache.get(owner);
}

const withCalls = ({ tool_calls: calls = [], ...message }) => ({ ...message, calls: calls.map((call) => call.function) });
const messageKey = ({ role = "assistant", content, calls }) => canonical([role, content, callKeys(calls)]);
const promptKey = (tools, messages) => canonical([tools, messages.map(messageKey)]);

/** {tools, messages, answer}, where each message is {role, content, calls} and may have `reasoning`. */
export function readRow(row) {
  return cached(contents, row, () => {
    const { tools, messages: written } = JSON.parse(row.line);
    const [messages, answer] = [written.slice(0, -1).map(withCalls), withCalls(written.at(-1))];
    return { tools, messages, answer, prompt: promptKey(tools, messages) };
  });
}

/** The number of the row that has the prompt of the turn at `index`, and `answer` if it is given, or else 0. */
export function rowNumber(index, answer) {
  // A turn's prompt never changes, and nor does its list of replies.
  const prompt = () =>
    cached(prompts, state.entries[index].replies, () => promptKey(toolsAt(index), messagesBefore(index).map(withCalls)));
  const matches = (row) => row.prompt === prompt() && (!answer || messageKey(row.answer) === messageKey(answer));
  return state.rows.map(readRow).findIndex(matches) + 1;
}

/** Resolves to the row that gives this answer for the turn at `index`. The server checks the calls. */
export function makeRow(index, { content, reasoning, calls }) {
  const fields = { messages: messagesBefore(index), content, reasoning, calls };
  return request("playground/api/row", fields, setupAt(index).tools);
}

/** Adds the row in one step with `changes` to the chat, so that Undo takes back both. */
export function keepRow(row, changes = {}, remark = "") {
  const number = state.rows.findIndex(({ id }) => id === row.id) + 1;
  const notice = number ? `Saved over row ${number}, which had the same prompt.` : `Saved as row ${state.rows.length + 1}.`;
  act(notice + remark, changes, [{ id: row.id, row }]);
}

export function saveAsRow(index, answer) {
  makeRow(index, answer).then(keepRow, (error) => notify(`The row was not saved: ${error.message}`));
}

export function deleteRows(rows) {
  act(`Deleted ${counted(rows.length, "row")}.`, {}, rows.map(({ id }) => ({ id })));
}
