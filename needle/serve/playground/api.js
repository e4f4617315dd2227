// Requests to the server. Paths are relative, so the page also works behind a proxy's prefix.

import { askForKey, currentKey } from "./api-key.js";
import { keepLargeIntegers } from "./calls.js";

export class RequestError extends Error {
  /** `status` is undefined if no response came. */
  constructor(message, { status, param, code } = {}) {
    super(message);
    Object.assign(this, { status, param, code });
  }
}

/** The response to a GET, or to a POST of JSON text. If the key is refused, it asks for one and tries again. */
async function respond(path, body, signal) {
  const key = currentKey();
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal }).catch(() => {
    throw new RequestError("The server cannot be reached. Is needle serve still running?");
  });
  if (response.ok) return response;
  const { status } = response;
  const { error } = await response.json().catch(() => ({}));
  if (error?.code === "invalid_token") {
    throw new RequestError("To run tools, open the address that the server printed, which has its token.", { status });
  }
  if (status === 401) {
    if (await askForKey(key)) return respond(path, body, signal);
    throw new RequestError("This server needs its API key.", { status });
  }
  throw new RequestError(error?.message ?? `The server answered with status ${status}.`, { ...error, status });
}

/** JSON text for `fields` and `tools`. The tools are JSON text already, and parsing could round their numbers. */
function bodyOf(fields, tools) {
  const json = JSON.stringify(fields);
  return tools ? `{"tools":${tools},${json.slice(1)}` : json;
}

export async function request(path, fields, tools) {
  return (await respond(path, fields && bodyOf(fields, tools))).json();
}

/** Yields the chunks of a streamed chat completion. */
export async function* chatChunks(fields, tools, signal) {
  const body = bodyOf({ ...fields, stream: true, stream_options: { include_usage: true } }, tools);
  const response = await respond("v1/chat/completions", body, signal);
  for await (const line of linesOf(response)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data, keepLargeIntegers);
    if (chunk.error) throw new RequestError(chunk.error.message);
    yield chunk;
  }
  throw new RequestError("The connection to the server ended before the reply did.");
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    yield* lines;
  }
}
