// Opens a workspace that was stored in format 1. Its rows and its API key need no change.

import { callKeys, newId } from "./calls.js";

export function workspaceFromFormat1({ entries, correcting, ...others }) {
  return {
    ...others,
    serverTools: null, // it was not recorded
    entries: entries.map((entry) => (entry.role === "user" ? entry : turnFromFormat1(entry))),
    correcting: correcting && { ...correcting, words: "" },
  };
}

/** Its results were a list, in the order of the calls. */
function turnFromFormat1(turn) {
  const keys = callKeys((turn.correction ?? turn.replies[turn.chosen]).calls);
  const results = keys.map((key, at) => [key, turn.results[at]]).filter(([, text]) => typeof text === "string");
  const replies = turn.replies.map((reply) => (reply.status === "running" ? { ...reply, status: "stopped" } : reply));
  return { ...turn, id: newId(), replies, results: Object.fromEntries(results) };
}
