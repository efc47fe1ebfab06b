// Builds elements. Strings only ever become text nodes, so no name or label can be markup.

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [type]
 */
export function byId(id, type) {
  const node = document.getElementById(id);
  if (!(node instanceof (type ?? HTMLElement))) throw new Error(`the page has no such element: ${id}`);
  return /** @type {T} */ (node);
}

export const buttonById = (id) => byId(id, HTMLButtonElement);

export const selectById = (id) => byId(id, HTMLSelectElement);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[NoInfer<Tag>]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function svgElement(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** A name on one line. If it is too long it loses its middle, since names often differ only at the end. */
export function shortened(name) {
  const letters = [...name];
  const parts = [letters.slice(0, -8), letters.slice(-8)].map((part) => element("span", {}, part.join("")));
  return element("span", { className: "shortened", title: name }, ...parts);
}

/** As in "1 camera" and "2 cameras". */
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const hint = (text) => element("span", { className: "hint" }, text);

export const rounded = (value) => value.toFixed(value < 1 ? 2 : value < 100 ? 1 : 0);

/** Does nothing if the text is the same, because a screen reader would announce it again. */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

const shown = new WeakMap();

/**
 * One child for each item. They are made again only when the items change, so that focus stays where it is.
 * @template T
 * @param {Element} parent
 * @param {T[]} items
 * @param {(item: T, index: number) => Node} make
 */
export function setChildren(parent, items, make) {
  const key = JSON.stringify(items);
  if (shown.get(parent) === key) return;
  shown.set(parent, key);
  parent.replaceChildren(...items.map(make));
}

/**
 * The choice stays, if it is still on offer. `blank` names a first option with no value.
 * @param {HTMLSelectElement} select
 * @param {string[]} names
 * @param {string} [blank]
 */
export function setOptions(select, names, blank) {
  const { value } = select;
  setChildren(select, blank ? ["", ...names] : names, (name) => new Option(name || blank, name));
  if (select.value !== value && names.includes(value)) select.value = value;
}

let toastTimer;

export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), 2500 + 50 * text.length);
}

/** Puts "cam-2" before "cam-10". */
export const inNaturalOrder = new Intl.Collator(undefined, { numeric: true }).compare;
