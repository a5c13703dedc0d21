// Asking the server, and stopping what takes too long.

import { byId, faultView, fill } from "./dom.js";

const SLOW_MS = 700;
// A browser opens six connections to a server. One must stay free, for a stop.
const MOST_OPEN = 5;

const open = new Set();
const waiting = [];

const DOING = {
  check: "Checking the program",
  follow: "Applying rules",
  show: "Printing the step",
  offers: "Trying the rules",
  derive: "Running the strategy",
  code: "Generating code",
  verdict: "Verifying a rule",
  graph: "Exploring",
  measure: "Measuring",
  timeline: "Simulating",
  stream: "Working on the stream",
};

async function post(route, fields) {
  // This module's address has the token in it, and so has any address relative to it.
  const response = await fetch(new URL(`../${route}`, import.meta.url), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(fields),
  }).catch(() => {
    throw { message: "the server doesn't answer", hint: "Start `lift view` again." };
  });
  const answer = await response.json().catch(() => ({ message: response.statusText }));
  if (!response.ok) throw answer;
  return answer;
}

/** The answer to a question. A fault is thrown, as an object that `faultView` shows. */
export async function ask(name, fields = {}) {
  while (open.size >= MOST_OPEN) await new Promise((resume) => waiting.push(resume));
  const request = { name, isSlow: false };
  open.add(request);
  const timer = setTimeout(() => {
    request.isSlow = true;
    showSlow();
  }, SLOW_MS);
  try {
    return await post(`ask/${name}`, fields);
  } finally {
    clearTimeout(timer);
    open.delete(request);
    waiting.shift()?.();
    showSlow();
  }
}

/**
 * Questions of one kind, where only the latest matters: someone who holds a key down makes no
 * queue, and a late answer never replaces a newer one. `panel` is marked as busy meanwhile.
 */
export function latest(name, panel, onFault = (fault) => fill(panel, faultView(fault))) {
  let next = null;
  let isAsking = false;

  async function drain() {
    isAsking = true;
    panel.setAttribute("aria-busy", "true");
    while (next) {
      const question = next;
      const outcome = await ask(name, question.fields).then(
        (answer) => () => question.onAnswer(answer),
        (fault) => () => onFault(fault),
      );
      if (next !== question) continue;
      next = null;
      // The answer may lead to another question, which has to find this loop finished.
      queueMicrotask(outcome);
    }
    isAsking = false;
    panel.removeAttribute("aria-busy");
  }

  function request(fields, onAnswer) {
    next = { fields, onAnswer };
    if (!isAsking) drain();
  }
  request.forget = () => (next = null);
  return request;
}

export const stop = (name) => post(`stop/${name}`, {});

const slowNames = () => [...new Set([...open].filter((r) => r.isSlow).map((r) => r.name))];

export function stopSlow() {
  for (const name of slowNames()) stop(name);
}

function showSlow() {
  const doing = slowNames().map((name) => DOING[name] ?? "Working");
  byId("working").hidden = !doing.length;
  byId("working-on").textContent = doing.map((text) => `${text}…`).join(" ");
}

byId("stop").addEventListener("click", stopSlow);
