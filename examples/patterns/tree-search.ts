// stepwell run examples/patterns/tree-search.ts "Name three animals, one in each step, whose names are ever longer. A step is one word."
import { treeSearch } from "stepwell/patterns";

export default treeSearch({
  name: "animals",
  beam: 1,
  depth: 3,
  expansions: 5,
  // A model proposes, and code scores. A short word leaves the most room.
  critic(path) {
    const [last = "", before = ""] = path.toReversed();
    const isSound = last.length > before.length;
    return { pass: isSound && path.length === 3, score: isSound ? 10 / last.length : 0 };
  },
});
