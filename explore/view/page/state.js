// What the panels share, and the events that tell them of a change:
//
//   checked   the source, the sizes or the target was checked, with or without an error
//   tree      the history has new nodes
//   step      another node is current
//   shown     the current node's program has arrived
//   selected  another subexpression is selected
//   verdict   a user's rule has its verdict
//   tab       another tab is open

import { byId, faultView, fill, html } from "./dom.js";
import { stepsTo } from "./history.js";

export const state = {
  file: "",
  /** The source, sizes and target as they are in the page's fields. */
  draft: null,
  /** The last draft that had no error, what checking it found, and its history. */
  setting: null,
  checked: null,
  history: null,
  verdicts: new Map(),
};

const events = new EventTarget();

export const on = (name, listener) =>
  events.addEventListener(name, (event) => listener(event.detail));
export const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));

/** The fields that tell the server which program a question is about. */
export const about = (node = state.history.current) => ({ ...state.setting, steps: stepsTo(node) });

export function goTo(node) {
  if (!node) return;
  state.history.goTo(node);
  emit("step");
}

/** Show a fault above the panels, or with none, clear it. */
export function notify(fault, ...buttons) {
  const dismiss = html("button", { onclick: () => notify() }, "Dismiss");
  fill(byId("notice"), fault && !fault.stopped && [faultView(fault), buttons, dismiss]);
}
