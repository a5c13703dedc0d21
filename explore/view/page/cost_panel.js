// The current step's cost: estimated at once, and measured on request.

import { byId, fill, html } from "./dom.js";
import { amount, bytes, cost, times } from "./numbers.js";
import { ask } from "./server.js";
import { about, notify, on, state } from "./state.js";

const figure = (name, value, note) =>
  html(
    "div.figure",
    {},
    html("dt", {}, name),
    html("dd.value", {}, value),
    html("dd.note", {}, note),
  );

/** A cost against that of the program as it is written. */
function gain(now, start) {
  if (!now || !start || state.history.current === state.history.root) return "";
  const ratio = Math.max(now / start, start / now);
  if (ratio < 1.005) return "as at the start";
  return html(
    now < start ? "span.good" : "span.bad",
    {},
    `${times(ratio)} ${now < start ? "less" : "more"}`,
  );
}

function showEstimate({ estimate, first_estimate: start }) {
  const part = (name, key, format) =>
    estimate[key] !== null && figure(name, format(estimate[key]), gain(estimate[key], start[key]));
  fill(
    byId("estimate"),
    part("estimated cycles", "cycles", amount),
    part("operations", "operations", amount),
    part("traffic", "bytes", bytes),
  );
}

function showMeasured() {
  const { measured, isMeasuring } = state.history.current;
  const name = state.checked.simulated ? "simulated" : "measured";
  const note = measured && `default: ${cost(measured.cost / measured.ratio, measured.simulated)}`;
  const value = measured ? cost(measured.cost, measured.simulated) : "–";
  byId("measure").disabled = false;
  fill(byId("measured"), html("dl", {}, figure(name, isMeasuring ? "…" : value, note)));
}

export async function measure() {
  const node = state.history.current;
  if (node.isMeasuring) return;
  node.isMeasuring = true;
  showMeasured();
  node.measured = await ask("measure", about(node)).catch(notify);
  node.isMeasuring = false;
  showMeasured();
}

byId("measure").addEventListener("click", measure);
on("shown", showEstimate);
on("step", showMeasured);
