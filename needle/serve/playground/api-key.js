// What the page proves itself with: the server's API key, or else the token in the address that the server printed.

import { byId } from "./dom.js";
import { Stored } from "./storage.js";

const stored = new Stored("key", ["sessionStorage"]);
// A token ends with its server. Tabs share it, so that opening a restarted server's address serves them all.
const storedToken = new Stored("token", ["localStorage"]);
let [key, token] = [stored.read(), storedToken.read()];
let asking = null;

const address = new URL(location);
if (address.searchParams.has("token")) {
  storedToken.write((token = encodeURIComponent(address.searchParams.get("token"))));
  stored.write((key = null));
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}
addEventListener("storage", (event) => event.key === storedToken.key && (token = storedToken.read()));

export const currentKey = () => key ?? token;

/** Resolves to whether there is a new key to try. Requests that are refused together share one dialog. */
export function askForKey(refusedKey) {
  if (currentKey() !== refusedKey) return Promise.resolve(true);
  return (asking ??= new Promise((resolve) => {
    const [dialog, input] = [byId("key"), byId("key-value")];
    byId("key-error").textContent = key ? "The server refused that key." : "";
    dialog.returnValue = "";
    dialog.onclose = () => {
      const entered = dialog.returnValue === "entered";
      if (entered) stored.write((key = input.value.trim()));
      input.value = "";
      asking = null;
      resolve(entered);
    };
    dialog.showModal();
  }));
}
