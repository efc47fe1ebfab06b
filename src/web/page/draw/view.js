// One camera: its newest frame with its results, on any canvas.

import { drawFindings } from "./findings.js";
import { drawAnchors, drawMotion, drawTiles } from "./overlays.js";
import { Pen, contextOf } from "./pen.js";
import { drawShape, hasCounts, tagShape } from "./shapes.js";
import { Trails } from "./trails.js";

/** A zoomed picture is far larger than the screen, and a phone refuses a huge canvas. */
const MAX_CANVAS_SIDE = 3072;

/**
 * Gives a canvas the frame's proportions and one pixel for each of the screen's, and clears it. Returns its shown width.
 * @param {HTMLCanvasElement} canvas
 * @param {number} aspect
 */
function fit(canvas, aspect) {
  const shownWidth = Math.min(canvas.clientWidth, canvas.clientHeight * aspect);
  const width = Math.round(Math.min(shownWidth * devicePixelRatio, MAX_CANVAS_SIDE * Math.min(1, aspect)));
  const height = Math.round(width / aspect);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  contextOf(canvas).clearRect(0, 0, width, height);
  return shownWidth;
}

export class View {
  /** @type {Frame | undefined} */
  frame;
  /** @type {ImageBitmap | undefined} */
  #bitmap;
  #trails = new Trails();

  /** @param {Frame} frame */
  async take(frame) {
    const bitmap = await createImageBitmap(frame.jpeg);
    this.#bitmap?.close();
    this.#bitmap = bitmap;
    this.frame = frame;
    this.#trails.add(frame.results, performance.now());
  }

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {Shape[]} shapes
   * @param {{ draft?: Draft, zoom?: number, tiles?: boolean, motion?: boolean }} options
   */
  paint(canvas, shapes, { draft, zoom, tiles, motion } = {}) {
    const { frame } = this;
    const shownWidth = fit(canvas, frame ? frame.width / frame.height : 16 / 9);
    if (!shownWidth) return;
    if (this.#bitmap) contextOf(canvas).drawImage(this.#bitmap, 0, 0, canvas.width, canvas.height);
    const inFractions = new Pen(canvas, 1, 1, shownWidth, zoom);
    // The ground is only a calibration, so it is shown only while it is edited.
    const saved = shapes.filter(({ kind, name }) => kind !== "ground" && (kind !== draft?.kind || name !== draft.name));
    [...saved, ...(draft ? [draft] : [])].forEach((shape) => drawShape(inFractions, shape));
    if (frame) {
      const inPixels = new Pen(canvas, frame.width, frame.height, shownWidth, zoom);
      if (motion) drawMotion(inPixels, frame);
      if (tiles) drawTiles(inPixels, frame.results);
      if (!draft) this.#trails.draw(inPixels);
      // On a phone, tags would hide much of the ground that is being drawn on.
      drawFindings(inPixels, frame.results, { hasTags: !draft });
      if (draft) drawAnchors(inPixels, frame, draft);
    }
    saved.filter(hasCounts).forEach((shape) => tagShape(inFractions, shape));
    if (draft) inFractions.stroke(inFractions.path(draft.crossings), "#ff1744", 5);
  }
}
