// The chosen camera's events, newest first, and its alerts.

import { byId, element, hint, setChildren, toast } from "./dom.js";
import { describeEvent, eventItem } from "./event-item.js";

const MAX_EVENTS = 50;
/**
 * Each camera's recent events, oldest first. An item is made only once it is shown.
 * @type {Map<string, { event: CameraEvent, item?: HTMLElement }[]>}
 */
const recent = new Map();
/** When each alert last fired, as far as this page has seen. */
const firedAt = new Map();

/** @param {CameraEvent[]} events @param {State} state @param {boolean} areNew False for those from before the page opened. */
export function takeEvents(events, { cameras }, areNew) {
  for (const event of events) {
    const own = recent.get(event.camera) ?? [];
    // After a lost connection the recent ones come again, and after a restart their ids start anew.
    if (own.some((it) => it.event.id === event.id && it.event.time === event.time)) continue;
    recent.set(event.camera, [...own, { event }].slice(-MAX_EVENTS));
    if (event.type !== "alert") continue;
    firedAt.set(event.alert, event.time);
    if (areNew) toast(`${event.camera}: ${event.label} ${describeEvent(event, cameras)}`);
  }
}

/** Items that stay are not moved, so they keep the focus. @param {string} camera @param {State} state */
export function showEvents(camera, { cameras }) {
  const list = byId("events");
  const items = (recent.get(camera) ?? []).map((it) => (it.item ??= eventItem(it.event, cameras, new Date(it.event.time).toLocaleTimeString())));
  for (const child of list.querySelectorAll("li")) if (!items.includes(child)) child.remove();
  for (const item of items) if (!item.isConnected) list.prepend(item);
}

/** @param {Camera} camera */
export function showAlerts({ alerts }) {
  byId("alerts-section").hidden = !alerts.length;
  setChildren(byId("alerts"), alerts.map((alert) => ({ ...alert, time: firedAt.get(alert.name) })), (alert) => {
    const rule = hint(`${alert.labels.join(", ") || "anything"} ${alert.kind === "line" ? "at" : "in"} ${alert.place}`);
    const fired = alert.time ? [element("span", { className: "fired" }, `fired ${new Date(alert.time).toLocaleTimeString()}`)] : [];
    return element("li", { className: "entry alert" }, element("span", { className: "name" }, alert.name, rule), ...fired);
  });
}
