// Saving the way to the current step as a plan. The browser writes the files, not the server.

import { byId, html } from "./dom.js";
import { counted } from "./numbers.js";
import { ask } from "./server.js";
import { about, notify, state } from "./state.js";

function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function save() {
  if (!state.history) return;
  const question = about();
  const answer = await ask("plan", question).catch(notify);
  if (!answer) return;
  const { name, plan, edited, command } = answer;
  download(name, plan);
  // A plan suits only the program that it was made for.
  if (edited) download(edited, question.source);
  const also = edited ? ` Your edited source is ${edited}; put it beside ${state.file}.` : "";
  byId("saved-files").textContent =
    `${name} has ${counted(question.steps.length, "step")}.${also} This replays it:`;
  byId("saved-command").textContent = command;
  byId("saved").showModal();
}

byId("save").addEventListener("click", save);
