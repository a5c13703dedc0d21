// The editor, with the program's types or its error.

import { byId, faultView, fill, html } from "./dom.js";
import { notify, on, state } from "./state.js";
import { changeSetting } from "./stepping.js";
import { focusIn, openTab, showTab } from "./tabs.js";

const PAUSE_MS = 300;
const [editor, underlay, types] = ["editor", "underlay", "types"].map(byId);

let timer;
let lastError = null;

/** The text, cut where an error starts and ends. The server counts code points of composed text. */
function around(error) {
  const characters = [...editor.value.normalize("NFC")];
  if (error?.file !== state.file) return null;
  const start = Math.min(error.start, characters.length);
  const cuts = [
    [0, start],
    [start, Math.max(error.end, start + 1)],
  ];
  return cuts.map(([from, to]) => characters.slice(from, to).join(""));
}

/** A text area can't mark its text, so the mark is on an unseen copy that lies under it. */
function underline(error) {
  const [before, wrong] = around(error) ?? [editor.value];
  const after = editor.value.slice(before.length + (wrong?.length ?? 0));
  const mark = wrong !== undefined && html("mark", {}, wrong.trim() ? wrong : ` ${wrong}`);
  fill(underlay, before, mark, `${after}\n`);
}

function placeButton(error) {
  const onclick = () => {
    const [before, wrong] = around(error);
    focusIn("source", "editor");
    editor.setSelectionRange(before.length, before.length + wrong.length);
  };
  return around(error) && html("button", { onclick }, "Show the place");
}

function table(title, rows) {
  const row = ([name, ...cells]) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, name),
      cells.map((text) => html("td", {}, text)),
    );
  return (
    rows.length > 0 &&
    html(
      "tbody",
      {},
      html("tr", {}, html("th.heading", { colspan: 3, scope: "rowgroup" }, title)),
      rows.map(row),
    )
  );
}

function typesView({ entry, inputs, stages, result, requirements }) {
  const both = (name, { declared, type }) => [name, declared ?? "inferred", type];
  return [
    html(
      "table.mono",
      {},
      table(
        "Inputs",
        inputs.map((input) => both(input.name, input)),
      ),
      table(
        "Stages",
        stages.map(({ name, type }) => [name, "", type]),
      ),
      table("Result", [both(entry, result)]),
    ),
    html(
      "table",
      {},
      table(
        "Requires",
        requirements.map(([condition, reason]) => [html("span.mono", {}, condition), reason]),
      ),
    ),
  ];
}

/** On another tab, what is shown is still the last program that had no error. */
function warnElsewhere() {
  if (lastError) notify(openTab === "source" ? null : lastError, placeButton(lastError));
}

on("checked", (checked) => {
  if (lastError) notify();
  lastError = checked.error;
  underline(lastError);
  editor.setAttribute("aria-invalid", String(Boolean(lastError)));
  fill(types, lastError ? [faultView(lastError), placeButton(lastError)] : typesView(checked));
  if (lastError && !state.history) showTab("source");
  warnElsewhere();
});
on("tab", warnElsewhere);

export function showSource(text) {
  editor.value = text;
  underline();
}

editor.addEventListener("input", () => {
  underline();
  clearTimeout(timer);
  timer = setTimeout(() => changeSetting({ source: editor.value }), PAUSE_MS);
});
