// Runs the server's tools. What a tool did cannot be undone, so `state.runs` is no part of any step of the history.
//
// A run is {call, attempt, status, result, seconds}. `call` is the request, whose id makes the server run it only once.
// The status is "started", and then the executor's, or "unreachable" or "forgotten" if the outcome is not known.

import { request } from "./api.js";
import { callsOf, runKey, withResult } from "./conversation.js";
import { act } from "./history.js";
import { notify } from "./notices.js";
import { saveNow, state, update } from "./state.js";

const MAX_RUNS = 100;
const followed = new Set();

export const isRunning = (run) => run?.status === "started";

/** Runs a call of the turn at `index`, unless it has had another run since it was drawn. */
export async function runCall(index, { key, name, arguments: text, run: earlier }) {
  const turn = state.entries[index];
  const place = runKey(turn, key);
  if (state.runs[place] !== earlier || isRunning(earlier)) return;
  const attempt = (earlier?.attempt ?? 0) + 1;
  // A tab that was opened from this one gives the same call the same id.
  const call = { id: `${turn.id} ${parseInt(key)} ${attempt}`, name, arguments: text };
  const before = callsOf(turn).find((each) => each.key === key).result;
  update({ entries: withResult(index, key, before) });
  await follow(place, { call, attempt }, earlier);

  // The result replaces what the box held at the click, but nothing that was typed or sent since.
  const [last, run] = [state.entries.at(-1), state.runs[place]];
  const isUntouched = before !== undefined && last?.id === turn.id && last.results[key] === before;
  if (isUntouched && run !== earlier && run?.result !== undefined) useResult(index, key);
}

export function useResult(index, key) {
  const { call, result } = state.runs[runKey(state.entries[index], key)];
  act(`The result was replaced by what ${call.name} returned.`, { entries: withResult(index, key, result) });
}

/** Asks for the outcome of each run that a reload or a lost connection cut off. This starts no tool. */
export function resumeRuns() {
  for (const [place, run] of Object.entries(state.runs)) {
    const isOpen = isRunning(run) || run.status === "unreachable";
    if (isOpen && !followed.has(place)) follow(place, run, { ...run, status: "unreachable" }, true);
  }
}

/** Records how the request ends. `ifRefused` is the run to keep if the server turns the request down. */
async function follow(place, run, ifRefused, resume = false) {
  followed.add(place);
  keep(place, { ...run, status: "started" });
  try {
    keep(place, { ...run, ...(await request("playground/api/run", { ...run.call, resume })) });
  } catch (error) {
    const isRefused = error.status < 500 && error.code !== "unknown_run";
    keep(place, isRefused ? ifRefused : { ...run, status: error.code === "unknown_run" ? "forgotten" : "unreachable" });
    notify(`${run.call.name} gave no result. ${error.message}`);
  }
  followed.delete(place);
}

function keep(place, run) {
  const others = Object.entries(state.runs).filter(([key]) => key !== place);
  update({ runs: Object.fromEntries([...others, ...(run ? [[place, run]] : [])].slice(-MAX_RUNS)) });
  saveNow();
}
