// The chosen camera's shapes: zones and lines with their counts, and the rest under Setup. Each is a button that edits it.

import { buttonById, byId, element, hint, setChildren, setText } from "./dom.js";
import { KINDS } from "./kinds.js";
import { countsOf, hasCounts } from "./shapes.js";

/** @param {Camera} camera @param {State} state @param {(shape: Shape) => void} edit */
export function showShapes({ name: camera, shapes, detectors }, { mayChange, isLost }, edit) {
  const entry = ({ shape }) => {
    const name = element("span", { className: "name" }, shape.name, hint(shape.labels.join(", ") || "everything"));
    const figure = (word) => element("span", { className: "figure" }, element("b"), hint(word));
    const content = [name, ...(hasCounts(shape) ? countsOf(shape).map(([word]) => figure(word)) : [hint("ignored")])];
    const className = `entry ${shape.kind}`;
    const editing = { className, title: `Edit this ${KINDS[shape.kind].noun}`, onclick: () => edit(shape) };
    return element("li", {}, mayChange ? element("button", editing, ...content) : element("div", { className }, ...content));
  };
  const fill = (id, own) => setChildren(byId(id), own.map((shape) => ({ camera, mayChange, shape: { ...shape, counts: null } })), entry);
  const counting = shapes.filter(hasCounts);
  fill("counts", counting);
  fill("ignored", shapes.filter(({ kind }) => kind === "ignore"));
  const figures = counting.flatMap(countsOf);
  byId("counts").querySelectorAll("b").forEach((place, index) => setText(place, figures[index][1]));

  for (const kind of /** @type {ShapeKind[]} */ (Object.keys(KINDS))) {
    const button = buttonById(`draw-${kind}`);
    const saved = KINDS[kind].isNamed ? undefined : shapes.find((shape) => shape.kind === kind);
    if (!KINDS[kind].isNamed) setText(button, `${saved ? "Edit" : "Set"} ${kind}`);
    button.disabled = Boolean(isLost) || (kind !== "region" && !detectors.length);
    button.onclick = () => edit(saved ?? { kind, name: "", points: [] });
  }
}
