// The tree of all the steps that were taken from one start. Nothing in it is ever removed.
//
// A node is a program, with the step that led to it. A strategy's steps come in runs, and a run
// that is folded is passed in one move.

const keyOf = (step) => JSON.stringify(step);

export class History {
  constructor() {
    this.root = { parent: null, children: [], depth: 0, label: "As it is written" };
    this.current = this.root;
  }

  /**
   * Add steps below a node, following those that are there, and give the last. A node `isChosen`
   * if a person took its step, which is then worth repeating for other sizes or targets.
   */
  extend(from, steps, isRepeat) {
    let node = from;
    for (const described of steps) {
      node = childFor(node, described) ?? addChild(node, described);
      node.isChosen ||= !(isRepeat && node.run);
    }
    return node;
  }

  /** Add a strategy's steps as a line of their own, unless the same line is there. */
  addLine(from, { steps, runs }, author) {
    const key = keyOf(steps.map(({ step }) => step));
    const known = from.children.find((child) => child.line?.key === key);
    if (known) return known.line.last;
    const rest = [...steps];
    let node = from;
    for (const { title, stages, count } of runs) {
      const run = { title, stages, nodes: [], isOpen: false };
      for (const described of rest.splice(0, count)) {
        node = Object.assign(addChild(node, described), { run });
        run.nodes.push(node);
      }
    }
    if (node !== from) from.children.at(-1).line = { key, author, last: node };
    return node;
  }

  goTo(node) {
    this.current = node;
    if (node.run && node !== node.run.nodes.at(-1)) node.run.isOpen = true;
    for (; node.parent; node = node.parent) node.parent.visited = node;
  }

  /** The next node on the way that was last taken, or else on the main line. */
  after(node, singly = false) {
    const child = node.visited ?? mainChild(node);
    return child && !singly && isFolded(child.run) ? child.run.nodes.at(-1) : child;
  }

  before(node, singly = false) {
    return !singly && isFolded(node.run) ? node.run.nodes[0].parent : node.parent;
  }

  last(node) {
    for (let next; (next = this.after(node));) node = next;
    return node;
  }

  /** Open the current run, or fold it and go to its end. */
  toggleRun(run = this.current.run) {
    if (!run) return;
    run.isOpen = !run.isOpen;
    if (!run.isOpen && run.nodes.includes(this.current)) this.goTo(run.nodes.at(-1));
  }
}

function addChild(parent, described) {
  const node = { ...described, parent, children: [], depth: parent.depth + 1 };
  parent.children.push(node);
  return node;
}

const childFor = (node, { step }) =>
  node.children.find((child) => keyOf(child.step) === keyOf(step));

/** The child that goes on in the same column. The others are branches. */
export const mainChild = (node) => node.children.find((child) => child.run) ?? node.children[0];

/** A run stays open while a branch starts inside it. */
export function isFolded(run) {
  if (!run || run.isOpen || run.nodes.length === 1) return false;
  return run.nodes.slice(0, -1).every((node) => node.children.length === 1);
}

/** The nodes from the start to this one, without the root. */
export function wayTo(node) {
  const way = [];
  for (; node.parent; node = node.parent) way.push(node);
  return way.reverse();
}

export const stepsTo = (node) => wayTo(node).map(({ step }) => step);
