// One model's reply to one request, gathered from the chunks of its stream.

import { chatChunks } from "./api.js";

/** `status` goes from "running" to "done", "stopped" or "failed". `details` is the choice's `needle` object. */
export function newReply(model) {
  return { model, status: "running", content: "", reasoning: "", calls: [], details: {}, opened: {} };
}

export async function streamInto(reply, fields, tools, signal, onProgress) {
  try {
    for await (const chunk of chatChunks({ ...fields, model: reply.model }, tools, signal)) {
      addChunk(reply, chunk);
      onProgress();
    }
    reply.status = "done";
  } catch (error) {
    Object.assign(reply, signal.aborted ? { status: "stopped" } : { status: "failed", error: error.message });
  }
  onProgress();
}

function addChunk(reply, { choices: [choice], usage }) {
  if (usage) reply.usage = usage;
  if (!choice) return;
  reply.content += choice.delta.content ?? "";
  reply.reasoning += choice.delta.reasoning_content ?? "";
  for (const { index, function: piece } of choice.delta.tool_calls ?? []) {
    const call = (reply.calls[index] ??= { name: "", arguments: "" });
    call.name += piece.name ?? "";
    call.arguments += piece.arguments ?? "";
  }
  if (!choice.needle) return;
  const { withdrawn_calls: withdrawn, rejected_calls: rejected, ...details } = choice.needle;
  reply.details = {
    ...details,
    withdrawn: withdrawn.map(withTextArguments),
    rejected: rejected.map(withTextArguments),
    candidates: details.candidates.map((each) => ({ ...each, calls: each.calls.map(withTextArguments) })),
  };
}

const withTextArguments = (call) => ({ name: call.name, arguments: JSON.stringify(call.arguments) });
