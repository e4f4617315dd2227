// What the server offers: its models, its examples and the tools that it can run. A restart may change them all.

import { request } from "./api.js";
import { button, byId, option } from "./dom.js";
import { act } from "./history.js";
import { warn } from "./notices.js";
import { resumeRuns } from "./runs.js";
import { isFirstVisit, record, state, update } from "./state.js";

let offer = null;

export const canRun = (name) => offer.runnable.includes(name);

/** Brings the page up to date with the server. */
export async function refreshServer() {
  const replies = await Promise.all([request("v1/models"), request("playground/api/examples")]);
  const [{ data }, { examples, runnable, own }] = replies;
  const [earlier, latest] = [offer, { models: data.map((model) => model.id), examples, runnable, own }];
  if (JSON.stringify(latest) !== JSON.stringify(earlier)) {
    offer = latest;
    offerModels(offer.models);
    byId("example").replaceChildren(...examples.map((example) => option(example.name)));
    if (!selectedExample()) record({ example: examples[0].name });
    if (isFirstVisit && !earlier) record({ ...contents(examples[0]), serverTools: own });
    followServerTools();
    update();
  }
  resumeRuns();
}

export function loadExample() {
  act("The example replaced the tools and the chat.", { ...contents(selectedExample()), entries: [] });
}

const selectedExample = () => offer.examples.find((example) => example.name === state.example);
const contents = ({ tools, system, queries }) => ({ toolsText: tools, system, queries });

function offerModels(models) {
  if (!models.includes(state.model)) record({ model: models[0] });
  if (!models.includes(state.otherModel) || models.length === 1) record({ otherModel: "" });
  const choices = () => models.map((name) => option(name));
  const others = models.length > 1 ? [option("", "None"), ...choices()] : [option("", "Only one model is served")];
  byId("model").replaceChildren(...choices());
  byId("other-model").replaceChildren(...others);
  byId("other-model").disabled = models.length === 1;
}

/** New tools on the server replace those in the editor. If the user wrote those, the user decides. */
function followServerTools() {
  const { own, examples } = offer;
  const [{ name: example, tools: toolsText, queries }] = examples;
  const settle = (isWanted) => {
    warn("server-tools");
    record({ serverTools: own });
    if (isWanted) act("The server's tools have changed, and so have the page's.", { example, toolsText, queries });
  };
  if (own === state.serverTools || own === state.toolsText) return settle(false);
  if (state.toolsText === state.serverTools) return settle(true);
  if (!own) return settle(false);
  if (state.serverTools !== null && examples.some(({ tools }) => tools === state.toolsText)) return settle(true);
  const choices = [button("Use the server's", () => settle(true)), button("Keep mine", () => settle(false))];
  warn("server-tools", "The server has other tools than those in the editor.", ...choices);
}
