// The editor's fields: what they show for a shape, and the drawing that they make with its outline.

import { buttonById, byId, selectById, setOptions, setText } from "./dom.js";
import { clampAndRound, crossingEdges, pointBeside, sideOf } from "./geometry.js";
import { Distances } from "./ground.js";
import { KINDS } from "./kinds.js";
import { chosenLabels, showLabels } from "./labels.js";
import { Outline } from "./outline.js";

const ANCHOR_WORDS = { bottom: "feet (the bottom of its box)", center: "centre", top: "top", left: "left edge", right: "right edge" };
const VERBS = { zone: "counts when", line: "counts when", ignore: "is ignored when" };

const nameField = byId("editor-name", HTMLInputElement);
const modelChoice = selectById("editor-model");
const anchorChoice = selectById("editor-anchor");

/** @param {Camera} camera @param {ShapeKind} kind */
function freeName(camera, kind, number = 1) {
  const name = `${kind}-${number}`;
  return camera.shapes.some((it) => it.kind === kind && it.name === name) ? freeName(camera, kind, number + 1) : name;
}

export class Form {
  outline;
  #shape;
  #models;
  #distances;
  #untouched;

  /** @param {Shape} shape @param {Camera} camera @param {State} state @param {() => Frame | undefined} frame */
  constructor(shape, camera, state, frame) {
    const { kind, name, points, inside, version } = shape;
    const { noun, isNamed } = KINDS[kind];
    this.#shape = shape;
    this.#models = state.models;
    this.outline = new Outline(points, inside ? sideOf(points, inside) : -1);
    this.#distances = new Distances(shape);
    setText(byId("editor-title"), version ? `Edit the ${noun}` : `New ${noun}`);
    nameField.value = isNamed && !version ? freeName(camera, kind) : name;
    // A model that is still loading is not among the detectors.
    setOptions(modelChoice, [...new Set([...camera.detectors, ...(shape.model ? [shape.model] : [])])]);
    modelChoice.value = shape.model ?? camera.detectors.find((it) => camera.running.includes(it)) ?? camera.detectors[0];
    anchorChoice.value = shape.anchor ?? this.#defaultAnchor(modelChoice.value) ?? "";
    const offerLabels = (chosen) => {
      const seen = frame()?.results.find((result) => result.model === modelChoice.value)?.detections ?? [];
      showLabels(chosen, seen.map((it) => it.label), state.models.find((it) => it.name === modelChoice.value)?.labels ?? []);
    };
    offerLabels(shape.labels ?? []);
    modelChoice.onchange = () => offerLabels([]);
    nameField.required = Boolean(isNamed);
    byId("editor-filter").hidden = !isNamed;
    byId("editor-model-row").hidden = camera.detectors.length < 2;
    byId("editor-ground").hidden = kind !== "ground";
    byId("editor-flip").hidden = kind !== "line";
    byId("editor-delete").hidden = !version;
    setText(byId("editor-only"), kind === "ignore" ? "Ignore only" : "Count only");
    setText(byId("editor-where"), state.has_file ? "It is saved in the config, and applies at once." : "It lasts until perch stops.");
    this.#untouched = this.#content();
  }

  get name() {
    return nameField.value.trim();
  }

  get isChanged() {
    return this.#content() !== this.#untouched;
  }

  /** @param {Shape["model"]} model */
  #defaultAnchor(model) {
    return KINDS[this.#shape.kind].anchor ?? this.#models.find((it) => it.name === model)?.default_anchor;
  }

  /** Whether the shape gets this anchor with this model even if the config is not told. @param {Draft} draft */
  #isImplied({ model, anchor }) {
    const { anchor: savedAnchor, model: savedModel } = this.#shape;
    if (!savedAnchor) return anchor === this.#defaultAnchor(model);
    return anchor === savedAnchor && this.#defaultAnchor(model) === this.#defaultAnchor(savedModel);
  }

  #content() {
    return JSON.stringify([this.name, this.draft(), this.#distances.typed]);
  }

  /** @returns {Draft} */
  draft() {
    const { kind, name, points: savedPoints, inside: savedInside } = this.#shape;
    const { points, side } = this.outline;
    const isAsSaved = savedInside && `${points}` === `${savedPoints}` && side === sideOf(points, savedInside);
    const hasSides = kind === "line" && points.length > 1;
    const inside = isAsSaved ? savedInside : hasSides ? clampAndRound(pointBeside(points, 0.1 * side)) : undefined;
    const filter = KINDS[kind].isNamed ? { model: modelChoice.value, labels: chosenLabels(), anchor: anchorChoice.value } : {};
    return { kind, name, points, inside, ...filter, crossings: kind === "zone" || kind === "ignore" ? crossingEdges(points) : [] };
  }

  /** What is sent to perch. It throws a RangeError if the ground's distances are wrong. @returns {Drawing} */
  drawing() {
    const draft = this.draft();
    const { kind, points, inside, model, labels, anchor } = draft;
    if (kind === "ground") return { points, metres: this.#distances.metres() };
    if (kind === "region") return { points: [Math.min, Math.max].map((end) => [0, 1].map((axis) => end(...points.map((it) => it[axis])))) };
    return { points, inside, model, labels, anchor: this.#isImplied(draft) ? undefined : anchor };
  }

  /** Brings the instructions and Save in line with the outline. */
  refresh() {
    const { kind, points, crossings, anchor } = this.draft();
    const isComplete = points.length >= KINDS[kind].min;
    const step = byId("editor-step");
    setText(step, crossings.length ? "The red edges cross. Move or remove a corner." : KINDS[kind].steps[Number(isComplete)]);
    step.classList.toggle("error", crossings.length > 0);
    buttonById("editor-save").disabled = !isComplete || crossings.length > 0;
    const rule = `An object ${VERBS[kind]} the dot at its ${ANCHOR_WORDS[anchor ?? ""]} ${kind === "line" ? "crosses" : "is inside"}.`;
    setText(byId("editor-rule"), anchor ? rule : "");
    if (kind === "ground") this.#distances.show(this.outline.corners);
  }
}
