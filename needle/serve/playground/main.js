// Connects to the server and starts the parts of the page. state.js describes the data that they share.

import { startComposer } from "./composer.js";
import { startCorrectionDialog } from "./correction.js";
import { byId, pressButtonsOnce } from "./dom.js";
import { startHistory } from "./history.js";
import { startRowsDialog } from "./rows-dialog.js";
import { refreshServer } from "./server.js";
import { startSetup } from "./setup.js";
import { update } from "./state.js";
import { startToolsEditor } from "./tools-editor.js";
import { startTranscript } from "./transcript.js";

function connect() {
  byId("connection-status").textContent = "Connecting to the server…";
  byId("reconnect").hidden = true;
  refreshServer().then(start, (error) => {
    byId("connection-status").textContent = error.message;
    byId("reconnect").hidden = false;
    byId("reconnect").focus();
  });
}

function start() {
  byId("connecting").hidden = true;
  byId("workspace").hidden = false;
  startSetup();
  startToolsEditor();
  startTranscript();
  startComposer();
  startCorrectionDialog();
  update();
  // The user may be back from restarting the server. If it is down, the next request says so.
  addEventListener("focus", () => refreshServer().catch(() => {}));
}

pressButtonsOnce();
startHistory();
startRowsDialog(); // the rows can be downloaded even if the server does not answer
byId("reconnect").onclick = connect;
connect();
