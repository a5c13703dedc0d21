// A tuning run: each trial's speed against the default's, as the results come in.

import { byId, faultView, fill, html, remark, svg } from "./dom.js";
import { cost, counted, ticks, times } from "./numbers.js";
import { ask, stop } from "./server.js";
import { notify, state } from "./state.js";
import { takeSteps } from "./stepping.js";
import { focusIn } from "./tabs.js";

const [panel, button, clock, result] = ["tuning", "tune", "tuning-time", "tuning-open"].map(byId);

const POLL_MS = 500;
const MOST_LISTED = 60;
const [WIDTH, HEIGHT] = [600, 460];
const PHASES = {
  setup: "Building and checking the default",
  search: "Searching",
  joining: "Putting the parts together",
  finals: "Timing the fastest again",
};

let run = null;

async function tune() {
  const budget = byId("budget").valueAsNumber;
  run = {
    history: state.history,
    isSimulated: state.checked.simulated,
    phase: "setup",
    trials: [],
  };
  const started = performance.now();
  render();
  try {
    // A run from before a reload of the page may still be going.
    await stop("tune");
    await ask("tune", { ...state.setting, budget });
    while (run.phase !== "done") {
      await new Promise((resume) => setTimeout(resume, POLL_MS));
      const { trials, ...standing } = await ask("trials", { known: run.trials.length });
      Object.assign(run, standing).trials.push(...trials);
      clock.value = (performance.now() - started) / (1000 * budget);
      render(trials.length > 0);
    }
  } catch (fault) {
    Object.assign(run, { phase: "done", error: fault.stopped ? null : fault });
    render();
  }
}

function render(hasNews = true) {
  const { phase, trials, error, steps, speedup } = run;
  const isDone = phase === "done";
  button.textContent = isDone ? "Tune" : "Stop";
  [clock.hidden, result.hidden] = [isDone, !steps];
  const found =
    speedup > 1
      ? `${times(speedup)} the default's speed, and Lift now uses it`
      : "nothing beats the default";
  const status = PHASES[phase] ?? (steps ? `Done: ${found}` : "Stopped");
  byId("tuning-status").textContent = `${status}. ${counted(trials.length, "trial")}.`;
  if (error) fill(panel, faultView(error));
  else if (hasNews) fill(panel, chart(trials));
  const ranked = trials.toSorted((a, b) => b.speedup - a.speedup).slice(0, MOST_LISTED);
  if (hasNews) fill(byId("trials"), html("ol", {}, ranked.map(entry)));
}

function chart(trials) {
  const count = Math.max(trials.length, 10);
  const most = 1.1 * Math.max(1.1, ...trials.map(({ speedup }) => speedup));
  const [x, y] = [(k) => (WIDTH * k) / count, (speedup) => HEIGHT * (1 - speedup / most)];
  const level = (kind, speedup) =>
    svg(`line.${kind}`, { x2: WIDTH, y1: y(speedup), y2: y(speedup) });
  let best = 1;
  const stairs = trials.map(
    ({ speedup }, k) => `H${x(k + 1)} V${y((best = Math.max(best, speedup)))}`,
  );
  const mark = (trial, k) =>
    svg(
      trial.speedup ? "circle.trial" : "circle.failed",
      {
        cx: x(k + 1),
        cy: y(trial.speedup),
        r: 4,
        onclick: () => open(trial.steps, `trial ${k + 1}`),
      },
      svg("title", {}, trial.speedup ? times(trial.speedup) : `${trial.status}: ${trial.detail}`),
    );
  return svg(
    "svg",
    {
      viewBox: `-50 -30 ${WIDTH + 130} ${HEIGHT + 75}`,
      role: "img",
      "aria-label": "The speed of each trial",
    },
    svg("text", { x: -40, y: -14 }, "speed, against the default's"),
    ticks(most, 9).map((tick) => [
      level("grid", tick),
      svg("text", { x: -8, y: y(tick) + 4, "text-anchor": "end" }, times(tick)),
    ]),
    ticks(count, 8, 1).map((tick) =>
      svg("text", { x: x(tick), y: HEIGHT + 20, "text-anchor": "middle" }, String(tick)),
    ),
    svg("text", { x: WIDTH / 2, y: HEIGHT + 38, "text-anchor": "middle" }, "trial"),
    level("default", 1),
    svg("text", { x: WIDTH + 8, y: y(1) + 4 }, "default"),
    svg("path.best", { d: `M0 ${y(1)} ${stairs.join(" ")}` }),
    trials.map(mark),
  );
}

function entry(trial) {
  const name = `trial ${run.trials.indexOf(trial) + 1}`;
  const choices = Object.entries(trial.choices)
    .map((pair) => pair.join(" = "))
    .join("\n");
  return html(
    "li",
    {},
    html(
      "div.controls",
      {},
      html(
        trial.speedup ? "strong" : "strong.bad",
        {},
        trial.speedup ? times(trial.speedup) : trial.status,
      ),
      html("span.wide", {}, trial.speedup ? cost(trial.cost, run.isSimulated) : trial.detail),
      html("button", { onclick: () => open(trial.steps, name) }, `Open ${name}`),
    ),
    html("pre.equation", {}, choices),
  );
}

function open(steps, name) {
  if (run.history !== state.history)
    return notify({ message: "that run was for another source, size or target" });
  takeSteps(state.history.root, steps, { author: `the tuner, ${name}` });
  focusIn("rewrite", "history");
}

button.addEventListener("click", () =>
  run && run.phase !== "done" ? stop("tune") : state.history && tune(),
);
result.addEventListener("click", () => open(run.steps, "its result"));
fill(
  panel,
  remark(
    "Tuning searches for the fastest right program at these sizes. As with `lift tune`, later compilations use what it finds.",
  ),
);
