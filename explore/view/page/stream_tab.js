// The stream debugger: a graph of fields, each with its picture, and buttons that step it.

import { byId, faultView, fill, html, remark, svg } from "./dom.js";
import { counted } from "./numbers.js";
import { ask } from "./server.js";
import { on, state } from "./state.js";
import { openTab } from "./tabs.js";

const [panel, detail, status] = ["fields", "field", "stream-status"].map(byId);
const [step, run, halt, reset] = ["step", "run", "stop", "reset"].map((id) => byId(`stream-${id}`));

const FRAME_MS = 40;
const KINDS = { next: "next state" };

let shown = null;
let [cards, layout, selected] = [[], "", null];
let [isRunning, turn] = [false, Promise.resolve()];

/** Questions take turns, so that no click is lost and no answer overtakes another. */
function request(fields) {
  turn = turn.then(async () => {
    const setting = state.setting;
    try {
      const answer = await ask("stream", { ...setting, selected, count: 0, ...fields });
      shown = { ...answer, setting };
      await render();
    } catch (fault) {
      [shown, layout] = [null, ""];
      fill(panel, faultView(fault));
      fill(detail);
    }
    if (!shown || shown.error || shown.ended) isRunning = false;
    showStatus();
  });
  return turn;
}

const stride = () => ({ count: byId("stream-stride").valueAsNumber });

async function play() {
  isRunning = true;
  showStatus();
  while (isRunning) {
    await Promise.all([request(stride()), new Promise((resume) => setTimeout(resume, FRAME_MS))]);
  }
}

function pause() {
  isRunning = false;
  showStatus();
}

function showStatus() {
  const focused = document.activeElement;
  step.disabled = run.disabled = isRunning || Boolean(shown?.ended);
  halt.disabled = !isRunning;
  if (focused.disabled) (isRunning ? halt : run.disabled ? reset : run).focus();
  status.setAttribute("aria-live", isRunning ? "off" : "polite");
  const ending = shown?.ended ? ", and the frames have ended" : "";
  status.textContent = shown
    ? `Step ${shown.steps}${ending}. Each launches ${counted(shown.kernels, "kernel")}.`
    : "";
  fill(byId("stream-fault"), shown?.error && faultView(shown.error));
}

async function render() {
  const { fields } = shown;
  const shape = JSON.stringify(fields.map(({ pictures, ...rest }) => rest));
  if (shape !== layout) draw(fields);
  layout = shape;
  const field = fields[selected];
  const [large, ...small] = await Promise.all(
    [field?.pictures ?? [], ...fields.map(({ pictures }) => pictures)].map((each) =>
      Promise.all(each.map(view)),
    ),
  );
  cards.forEach((card, k) => {
    card.setAttribute("aria-pressed", String(k === selected));
    fill(card.querySelector(".pictures"), small[k].length ? small[k] : html("span.faint", {}, "–"));
  });
  byId("field-title").textContent = field ? `${field.name}: ${field.type}` : "Selected field";
  fill(
    detail,
    field
      ? large.map((figure, k) => [figure, html("p.faint", {}, field.pictures[k].key)])
      : remark('Select a field to enlarge it. Probe("name", x) in the source adds one.'),
  );
  connect();
}

/** The page's policy allows no image from a data address, so a canvas shows the pixels. */
async function view({ png, range }) {
  if (!png) return html("span.figure.number", {}, range);
  const bytes = Uint8Array.from(atob(png), (character) => character.charCodeAt(0));
  const bitmap = await createImageBitmap(new Blob([bytes]));
  const { width, height } = bitmap;
  const ratio = Math.min(Math.max(width / height, 0.5), 6);
  const canvas = html("canvas", { width, height, role: "img", "aria-label": range, "--ratio": ratio });
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  bitmap.close();
  return html("span.figure", {}, canvas, html("span.faint", {}, range));
}

/** A field's column is one past those of its sources. What a step gives comes last. */
function draw(fields) {
  const depths = [];
  for (const { kind, sources } of fields) {
    depths.push(kind === "probe" ? 1 + Math.max(0, ...sources.map((k) => depths[k])) : 0);
  }
  const last = 1 + Math.max(0, ...depths);
  const columns = Array.from({ length: last + 1 }, () => []);
  cards = fields.map(({ kind, name, type }, k) => {
    const card = html(
      `button.field.${kind}`,
      { title: type, onclick: () => ((selected = k), request()) },
      html("span.caption", {}, html("strong.mono", {}, name), html("span.kind", {}, KINDS[kind] ?? kind)),
      html("span.pictures"),
    );
    columns[["next", "output"].includes(kind) ? last : depths[k]].push(card);
    return card;
  });
  const parts = columns.map((column) => html("div.column", {}, column));
  fill(panel, html("div.fields", {}, svg("svg", { "aria-hidden": "true" }), parts));
}

/** The edges follow the cards, wherever the browser has put them. */
function connect() {
  const lines = panel.querySelector("svg");
  if (!lines || !shown) return;
  const origin = lines.getBoundingClientRect();
  const boxes = cards.map((card) => {
    const { left, top, width, height } = card.getBoundingClientRect();
    const [x, y] = [left - origin.left, top - origin.top];
    return { left: x, right: x + width, top: y, bottom: y + height, y: y + height / 2 };
  });
  const arrow = (kind, to, way) => [
    svg(`path.${kind}`, { d: `${way} H${to.left - 2}` }),
    svg(`path.head.${kind}`, { d: `M${to.left - 8} ${to.y - 4} l7 4 l-7 4 z` }),
  ];
  let loops = 0;
  const edges = shown.fields.map(({ kind, name, sources }, k) => {
    const own = boxes[k];
    const forward = sources.map((source) => {
      const way = route(boxes[source], own, boxes);
      return arrow([source, k].includes(selected) ? "selected" : "plain", own, way);
    });
    if (kind !== "next") return forward;
    const to = boxes[shown.fields.findIndex((other) => other.kind === "state" && other.name === name)];
    const gap = 12 + 5 * (loops++ % 3);
    const way = `M${own.right} ${own.y} h${gap} V${27 - gap} H${to.left - gap} V${to.y}`;
    return [forward, arrow("loop", to, way)];
  });
  fill(lines, edges);
}

/** Past each column between two cards, an edge takes the gap that is nearest to its way. */
function route(from, to, boxes) {
  const between = boxes.filter(({ left, right }) => left > from.right && right < to.left);
  const columns = Map.groupBy(between, ({ left }) => left);
  let [x, y] = [from.right, from.y];
  let way = `M${x} ${y}`;
  const curve = (toX, toY) => ` C${(x + toX) / 2} ${y} ${(x + toX) / 2} ${toY} ${toX} ${toY}`;
  for (const left of [...columns.keys()].sort((a, b) => a - b)) {
    const column = columns.get(left);
    const straight = (y + to.y) / 2;
    const hit = column.find(({ top, bottom }) => top - 8 < straight && straight < bottom + 8);
    const level = !hit ? straight : straight < hit.y ? hit.top - 8 : hit.bottom + 8;
    way += `${curve(left, level)} H${column[0].right}`;
    [x, y] = [column[0].right, level];
  }
  return way + curve(to.left - 8, to.y);
}

function refresh() {
  if (openTab !== "stream") return pause();
  if (!state.setting || shown?.setting === state.setting) return;
  pause();
  // A reload of the page finds the stream where it was; another setting starts a new one.
  request();
}

step.addEventListener("click", () => request(stride()));
run.addEventListener("click", play);
halt.addEventListener("click", pause);
reset.addEventListener("click", () => (pause(), request({ reset: true })));
new ResizeObserver(connect).observe(panel);
on("tab", refresh);
on("checked", refresh);
