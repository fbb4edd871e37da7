// Starts the page: signs in, shows the view that the URL names, and keeps it up to date.

import { request } from "./shell/api.js";
import { recover, showLive } from "./shell/connection.js";
import { interrupt, keepLive, refresh } from "./shell/live.js";
import { setUpNavigation } from "./shell/navigation.js";
import { takeLink } from "./signin/session.js";
import { toast } from "./ui/toast.js";

async function whoIsSignedIn() {
  for (;;) {
    try {
      return await (await request("me")).json();
    } catch (error) {
      await recover(error);
    }
  }
}

addEventListener("unhandledrejection", (event) => toast(event.reason.message));
await takeLink();

const me = await whoIsSignedIn();
showLive();
setUpNavigation(me, refresh);
addEventListener("hashchange", () => {
  interrupt();
  refresh();
});
document.addEventListener("visibilitychange", interrupt);
const reloadIfSomeoneElse = async () => (await whoIsSignedIn()).id === me.id || location.reload();
addEventListener("storage", ({ key, newValue }) => key === "token" && newValue && reloadIfSomeoneElse()); // another tab
keepLive(reloadIfSomeoneElse);
