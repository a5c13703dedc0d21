// What changes the history: a new setting, a rule, the strategy, and a plan from elsewhere.

import { byId } from "./dom.js";
import { History, stepsTo, wayTo } from "./history.js";
import { ask, latest } from "./server.js";
import { about, emit, goTo, notify, state } from "./state.js";

/** One for each setting, so that undoing an edit brings its steps back. */
const histories = new Map();

const askCheck = latest("check", byId("types"), (error) => emit("checked", { error }));
const askDerive = latest("derive", byId("history"), notify);

/** Change the source, the sizes or the target. `resumed` are steps from before a reload. */
export function changeSetting(change, resumed) {
  const setting = (state.draft = { ...state.draft, ...change });
  askCheck(setting, (checked) => {
    const before = state.history?.current;
    if (checked.error) return emit("checked", checked);
    const key = JSON.stringify(setting);
    if (!histories.has(key)) histories.set(key, new History());
    Object.assign(state, { setting, checked, history: histories.get(key) });
    emit("checked", checked);
    emit("step");
    askDerive.forget();
    if (!state.history.isDerived) begin(state.history, before, resumed);
  });
}

/** Run the strategy, and go to the place that is most like the one before the change. */
function begin(history, before, resumed) {
  const way = before ? wayTo(before) : [];
  const isOwn = way.length > 0 && way.every((node) => node.isChosen);
  const wasFinished = !isOwn && before?.run && !before.children.length;
  // These needn't wait for the strategy, which may be slow, or fail.
  if (isOwn) takeSteps(history.root, stepsTo(before), { quietly: true });
  askDerive(about(history.root), (line) => {
    history.isDerived = true;
    const last = history.addLine(
      history.root,
      line,
      line.tuned ? "the tuned plan" : "the compiler",
    );
    emit("tree");
    if (history.current !== history.root) return;
    if (resumed?.length) takeSteps(history.root, resumed, { quietly: true });
    else if (wasFinished) goTo(last);
  });
}

/**
 * Apply steps at a node, and go to the result. From the root and with an `author`, they are a
 * line with folded runs. `quietly` takes as many as apply.
 */
export async function takeSteps(from, steps, { author, quietly } = {}) {
  const { history } = state;
  const question = about(from);
  try {
    const answer = await ask("follow", { ...question, steps: [...question.steps, ...steps] });
    if (answer.refusal && !quietly) throw answer.refusal;
    if (history !== state.history) return;
    if (!quietly) notify();
    const added = answer.steps.slice(from.depth);
    goTo(author ? history.addLine(from, answer, author) : history.extend(from, added, quietly));
  } catch (fault) {
    notify(fault);
  }
}

/** Run the strategy on the current program. */
export function finish() {
  const { history } = state;
  const from = history.current;
  askDerive(about(from), (line) => {
    if (!line.steps.length) return notify({ message: "the strategy has nothing to add here" });
    goTo(history.addLine(from, line, "the compiler"));
  });
}

export const forward = (singly) => goTo(state.history.after(state.history.current, singly));
export const back = (singly) => goTo(state.history.before(state.history.current, singly));
export const toStart = () => goTo(state.history.root);
export const toEnd = () => goTo(state.history.last(state.history.current));

export function toggleRun(run) {
  state.history.toggleRun(run);
  emit("step");
}
