// The message box, and where the keyboard's focus goes as the chat moves on.

import { isBusy, send, stop } from "./chat.js";
import { byId, submitOnEnter, submitting } from "./dom.js";
import { act } from "./history.js";
import { showSetup } from "./setup.js";
import { bind, onChange, state } from "./state.js";

const input = byId("message");

export function startComposer() {
  bind(input, "draft");
  input.onkeydown = submitOnEnter;
  byId("composer").onsubmit = submitting(() => state.draft.trim() && send(state.draft));
  byId("stop").onclick = stop;
  byId("new-chat").onclick = newChat;
  addEventListener("keydown", ({ key }) => key === "Escape" && !document.querySelector("dialog[open]") && stop());

  let wasBusy = false;
  onChange(() => {
    byId("send").disabled = isBusy();
    byId("stop").hidden = !isBusy();
    const focused = document.activeElement;
    const isLost = focused === document.body || focused.hidden || focused.disabled;
    const hasJustEnded = wasBusy && !isBusy() && focused === input && !state.draft;
    if (isLost || hasJustEnded) (byId("result-0") ?? input).focus();
    wasBusy = isBusy();
  });
}

function newChat() {
  act("The chat was cleared.", { entries: [] });
  showSetup(false);
  input.focus();
}
