// Draws and describes what models found: boxes, masks, poses, classes and segments.

import { cornersOf } from "./geometry.js";
import { colourOf } from "./pen.js";

/** @import { Pen } from "./pen.js" */

/** Pairs of COCO's 17 keypoints. */
const LIMBS = [
  [0, 1], [0, 2], [1, 3], [2, 4], [5, 6], [5, 7], [7, 9], [6, 8], [8, 10],
  [5, 11], [6, 12], [11, 12], [11, 13], [13, 15], [12, 14], [14, 16],
];
const MIN_KEYPOINT_SCORE = 0.5;
const CLASSES_SHOWN = 3;

const percent = (fraction) => `${Math.round(fraction * 100)}%`;

/** @param {Pen} pen @param {Result[]} results */
export function drawFindings(pen, results, { hasTags = true } = {}) {
  const detections = results.flatMap((result) => result.detections ?? []);
  for (const segment of results.flatMap((result) => result.segments ?? [])) {
    if (segment.label !== "background") drawMask(pen, segment, colourOf(segment.class));
  }
  detections.forEach((detection) => drawObject(pen, detection));
  if (!hasTags) return;
  // Tags are drawn after the boxes, so that no line crosses their text.
  for (const detection of detections) pen.tag(caption(detection), topOf(detection), colourOf(detection.class));

  const margin = 10 * pen.unit;
  results.flatMap(wholePicture).forEach(([text, colour], row) => {
    pen.tag(text, [margin / pen.scale[0], (margin + row * 25 * pen.unit) / pen.scale[1]], colour, [0, 0]);
  });
}

/** A rotated box does not reach the corner of its upright one. @param {Detection} detection */
const topOf = ({ box, corners }) => corners?.reduce((top, corner) => (corner[1] < top[1] ? corner : top)) ?? box;

/** @param {Pen} pen @param {Detection} detection */
function drawObject(pen, detection) {
  const colour = colourOf(detection.class);
  drawMask(pen, detection, colour);
  pen.stroke(pen.path([detection.corners ?? cornersOf(detection.box)], true), colour);
  drawPose(pen, detection.keypoints ?? [], colour);
  for (const answer of Object.values(detection.answers ?? {})) {
    answer.detections?.forEach((inner) => drawObject(pen, inner));
    answer.segments?.forEach((segment) => segment.label !== "background" && drawMask(pen, segment, colour));
  }
}

/** @param {Pen} pen @param {Finding} finding @param {string} colour */
function drawMask(pen, { polygons }, colour) {
  if (!polygons) return;
  const path = pen.path(polygons, true);
  pen.fill(path, `${colour}59`);
  pen.stroke(path, colour, 1);
}

function drawPose(pen, keypoints, colour) {
  const isConfident = ([, , score]) => score >= MIN_KEYPOINT_SCORE;
  if (keypoints.length === 17) {
    const limbs = LIMBS.map((limb) => limb.map((index) => keypoints[index]));
    pen.stroke(pen.path(limbs.filter((limb) => limb.every(isConfident))), colour);
  }
  keypoints.filter(isConfident).forEach((point) => pen.dot(point, "#ffffff"));
}

/**
 * What else is known of an object: its text, each cascade's best answer, and its speed.
 * @param {Detection | CameraEvent} object
 * @returns {string[]}
 */
export function detailsOf({ text, answers = {}, speed_kmh: speed }) {
  const read = (it) => (it?.value ? [`“${it.value}”`] : []);
  const best = Object.values(answers).flatMap((answer) => {
    const inner = answer.detections?.[0];
    const found = [...read(answer.text), ...(inner ? detailsOf(inner) : [])];
    return found.length ? found : ((answer.classes?.[0] ?? inner)?.label ?? []);
  });
  return [...new Set([...read(text), ...best]), ...(typeof speed === "number" ? [`${Math.round(speed)}\u00a0km/h`] : [])];
}

/** @param {Detection} detection */
export function caption(detection) {
  const { label, track, score } = detection;
  return [`${label}${track === undefined ? "" : ` #${track}`} ${percent(score)}`, ...detailsOf(detection)].join(" · ");
}

/** The classes and segments of the whole picture, and its text, as pairs of words and a colour. @param {Result} result */
function wholePicture({ classes = [], segments = [], text }) {
  const shown = [...classes.slice(0, CLASSES_SHOWN), ...segments.filter((segment) => segment.label !== "background")];
  const tags = shown.map((it) => [`${it.label} ${percent(it.score ?? it.area)}`, colourOf(it.class)]);
  return text?.value ? [...tags, [`“${text.value}”`, colourOf(0)]] : tags;
}

/** Describes results in words, such as "2 × person, clock". @param {Result[]} results */
export function describe(results) {
  const counts = new Map();
  for (const { label } of results.flatMap((result) => result.detections ?? [])) {
    counts.set(label, (counts.get(label) ?? 0) + 1);
  }
  const objects = [...counts].map(([label, count]) => (count > 1 ? `${count} × ${label}` : label));
  const tensors = results.flatMap((result) => result.tensors ?? []).map((it) => `${it.name} ${it.shape.join("×")}`);
  return [...objects, ...results.flatMap(wholePicture).map(([text]) => text), ...tensors].join(", ") || "nothing";
}
