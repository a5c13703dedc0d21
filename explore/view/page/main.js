// The page's start. Each panel's module listens for the events of state.js, and fills its own part.

import "./history_panel.js";
import "./step_panels.js";
import "./verdicts_panel.js";
import "./layouts_tab.js";
import "./graph_tab.js";
import "./tuning_tab.js";
import "./timeline_tab.js";
import "./stream_tab.js";
import "./keys.js";
import { byId } from "./dom.js";
import { ask } from "./server.js";
import { showTargets } from "./setting_bar.js";
import { showSource } from "./source_tab.js";
import { about, notify, state } from "./state.js";
import { changeSetting } from "./stepping.js";
import { focusIn } from "./tabs.js";

// A reload keeps the edits and the way to the current step. Another server has another token.
const KEPT = import.meta.url;

function keep() {
  sessionStorage.setItem(
    KEPT,
    JSON.stringify({ draft: state.draft, steps: state.history && about().steps }),
  );
}

function start({ file, source, sizes, targets }) {
  const { draft = { source, sizes, target: targets[0] }, steps } =
    JSON.parse(sessionStorage.getItem(KEPT)) ?? {};
  state.file = byId("file").textContent = file;
  document.title = `${file} – Lift`;
  showSource(draft.source);
  showTargets(targets, draft.target);
  changeSetting(draft, steps);
  addEventListener("pagehide", keep);
}

focusIn("rewrite", "program");
ask("opening").then(start, notify);
