// The arrow keys in a tree, which is a list of items that each have their parent's position.

/** Up is the parent, down the first child, and left and right the siblings, round and round. */
export function treeKeys(items, current, select) {
  const childrenOf = (parent) => [...items().keys()].filter((k) => items()[k].parent === parent);
  const move = (find) => () => {
    const found = items().length ? find(current()) : undefined;
    if (Number.isInteger(found)) select(found);
  };
  const sibling = (offset) => (k) => {
    const siblings = childrenOf(items()[k].parent);
    return siblings.at((siblings.indexOf(k) + offset) % siblings.length);
  };
  return {
    ArrowUp: move((k) => items()[k].parent),
    ArrowDown: move((k) => childrenOf(k)[0]),
    ArrowLeft: move(sibling(-1)),
    ArrowRight: move(sibling(1)),
  };
}
