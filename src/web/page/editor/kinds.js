// What the editor needs to know about each kind of shape.

const CORNERS = ["Mark the corners on the picture, in order.", "Drag a corner to move it, or a small dot to add one."];

/**
 * `steps` are the instructions for a shape that has too few points, and for one that has enough. Only a kind that
 * `isNamed` has a filter. A kind with no `anchor` of its own takes its model's.
 * @type {Record<ShapeKind, { noun: string, min: number, max: number, steps: string[], isNamed?: true, anchor?: string, loss: string }>}
 */
export const KINDS = {
  zone: { noun: "zone", min: 3, max: 256, steps: CORNERS, isNamed: true, loss: "It will count nothing more." },
  line: {
    noun: "line",
    min: 2,
    max: 2,
    steps: ["Mark both ends on the picture.", "Crossing with the arrow counts as “in”."],
    isNamed: true,
    loss: "Its totals will be lost.",
  },
  ignore: {
    noun: "ignored area",
    min: 3,
    max: 256,
    steps: CORNERS,
    isNamed: true,
    anchor: "center",
    loss: "What is in it will count again.",
  },
  region: {
    noun: "region",
    min: 2,
    max: 2,
    steps: ["Mark two opposite corners of the part that the models should see.", "The models will see only the bright part."],
    loss: "The models will see the whole picture.",
  },
  ground: {
    noun: "ground",
    min: 4,
    max: 64,
    steps: ["Mark four or more points on flat ground, in order and far apart.", "Measure the distances between them on the ground."],
    loss: "Objects will have no position or speed.",
  },
};

/** As in "line gate". @param {ShapeKind} kind @param {string} name */
export const titleOf = (kind, name) => `${KINDS[kind].noun} ${name}`.trim();
