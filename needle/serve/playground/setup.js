// The side panel and the choice of models: what is sent with each request, apart from the messages.

import { byId } from "./dom.js";
import { notify } from "./notices.js";
import { loadExample, refreshServer } from "./server.js";
import { bind, state } from "./state.js";
import { checkedTools, focusFirstProblem } from "./tools-editor.js";

const CONTROLS = {
  example: "example",
  system: "system",
  model: "model",
  otherModel: "other-model",
  toolChoice: "tool-choice",
  temperature: "temperature",
  seed: "seed",
  maxTokens: "max-tokens",
};

export function startSetup() {
  for (const [key, id] of Object.entries(CONTROLS)) bind(byId(id), key);
  byId("show-setup").onclick = () => showSetup(byId("show-setup").ariaExpanded === "false");
  byId("load-example").onclick = () => {
    showSetup(false);
    loadExample();
  };
}

/** In a narrow window, shows the panel in place of the chat. */
export function showSetup(shown) {
  byId("workspace").classList.toggle("showing-setup", shown);
  byId("show-setup").ariaExpanded = String(shown);
}

/** The tools and the system prompt to send, or null after showing the user what must be put right. */
export async function checkedSetup() {
  try {
    await refreshServer();
    const { tools, problems } = await checkedTools();
    if (!problems.length && byId("options").checkValidity()) return { tools, system: state.system };
    showSetup(true);
    notify(`Nothing was sent. Correct the ${problems.length ? "tools" : "options"} first.`);
    if (problems.length) focusFirstProblem();
    else byId("options").reportValidity();
  } catch (error) {
    notify(`Nothing was sent. ${error.message}`);
  }
  return null;
}

export function requestOptions(setup, lastRole) {
  // If a call were required after every result, the model could never answer.
  const toolChoice = lastRole === "tool" && state.toolChoice === "required" ? "auto" : state.toolChoice;
  return {
    temperature: Number(state.temperature),
    seed: Number(state.seed),
    max_completion_tokens: Number(state.maxTokens),
    ...(setup.tools && { tool_choice: toolChoice }),
  };
}
