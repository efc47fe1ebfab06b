// A small picture of each camera, to choose by. Only those in sight are fetched and painted.

import { CONDITIONS } from "./conditions.js";
import { element, setText, shortened } from "./dom.js";

/** @import { View } from "./view.js" */

export class Thumbnails {
  /** @type {Map<string, { button: HTMLButtonElement, canvas: HTMLCanvasElement, status: HTMLElement, camera: Camera }>} */
  #tiles = new Map();
  /** @type {Set<Element>} */
  #inSight = new Set();
  /** @type {string | undefined} */
  #chosen;
  #observer;
  #parent;
  #views;
  #onChoice;

  /** @param {HTMLElement} parent @param {Map<string, View>} views @param {(name: string) => void} onChoice */
  constructor(parent, views, onChoice) {
    this.#parent = parent;
    this.#views = views;
    this.#onChoice = onChoice;
    this.#observer = new IntersectionObserver((entries) => {
      for (const { target, isIntersecting } of entries) {
        this.#inSight[isIntersecting ? "add" : "delete"](target);
        if (target instanceof HTMLButtonElement) this.paint(target.value);
      }
    });
  }

  namesInSight() {
    return [...this.#tiles].filter(([, { button }]) => this.#inSight.has(button)).map(([name]) => name);
  }

  /** @param {Camera[]} cameras @param {(camera: Camera) => string} detail What to say of a live one. @param {string} [chosen] */
  show(cameras, detail, chosen) {
    const names = new Set(cameras.map((camera) => camera.name));
    for (const [name, { button }] of this.#tiles) {
      if (names.has(name)) continue;
      this.#observer.unobserve(button);
      this.#inSight.delete(button);
      this.#tiles.delete(name);
      button.remove();
    }
    cameras.forEach((camera, index) => {
      const tile = this.#tiles.get(camera.name) ?? this.#add(camera);
      const { tone, word, cover } = CONDITIONS[camera.condition];
      const { button, status } = tile;
      tile.camera = camera;
      if (this.#parent.children[index] !== button) this.#parent.insertBefore(button, this.#parent.children[index] ?? null);
      if (chosen !== undefined) button.ariaPressed = `${camera.name === chosen}`;
      button.dataset.tone = camera.fault ? "bad" : tone;
      button.classList.toggle("dimmed", Boolean(cover));
      setText(status, camera.condition === "live" ? detail(camera) : word);
    });
    if (chosen !== this.#chosen) this.#reveal((this.#chosen = chosen));
  }

  /** `scrollIntoView` would scroll the whole page too. @param {string} [name] */
  #reveal(name = "") {
    const tile = this.#tiles.get(name)?.button.getBoundingClientRect();
    const row = this.#parent.getBoundingClientRect();
    if (tile) this.#parent.scrollLeft += Math.min(0, tile.left - row.left) + Math.max(0, tile.right - row.right);
  }

  /** @param {string} name */
  paint(name) {
    const tile = this.#tiles.get(name);
    if (tile && this.#inSight.has(tile.button)) this.#views.get(name)?.paint(tile.canvas, tile.camera.shapes);
  }

  /** @param {Camera} camera */
  #add(camera) {
    const { name } = camera;
    const canvas = element("canvas");
    canvas.dataset.thumbnail = "";
    const status = element("span", { className: "status" });
    const button = element("button", { className: "thumbnail", value: name, onclick: () => this.#onChoice(name) });
    // The two halves of a shortened name would be read out as two words.
    const label = Object.assign(shortened(name), { role: "img", ariaLabel: name });
    button.append(canvas, label, status);
    const tile = { button, canvas, status, camera };
    this.#tiles.set(name, tile);
    this.#observer.observe(button);
    return tile;
  }
}
