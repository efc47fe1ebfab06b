// A bar chart for each zone, line and alert in a report.

import { byId, element, hint, inNaturalOrder, svgElement } from "./dom.js";
import { isWholeFrame } from "./event-item.js";
import { roundedUp } from "./plots.js";

/** @typedef {{ start: string, start_utc: string }} Period */
/** @typedef {Period & { camera: string, kind: string, name: string, in: number, out: number, alerts: number | null }} Row */

const MAX_CHARTS = 24;
/** For each kind, the report's columns with their words and colours. */
const BARS = {
  zone: [["in", "entered", "#5fd4c0"]],
  line: [["in", "in", "#f4b45f"], ["out", "out", "#6cb8ff"]],
  alert: [["alerts", "fired", "#ff8f85"]],
};

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @param {Row[]} rows All of one shape's or alert's. @param {Period[]} periods @param {Camera[]} cameras */
function chart(rows, periods, cameras) {
  const [{ camera, kind, name }] = rows;
  const series = BARS[kind].map(([column, word, colour]) => {
    const totals = new Map();
    for (const row of rows) totals.set(row.start_utc, (totals.get(row.start_utc) ?? 0) + row[column]);
    return { word, colour, values: periods.map((period) => totals.get(period.start_utc) ?? 0) };
  });
  const top = Math.ceil(roundedUp(Math.max(1, ...series.flatMap(({ values }) => values)) * 1.2));
  const width = 0.8 / series.length;
  const columns = periods.flatMap(({ start }, index) => {
    if (series.every(({ values }) => !values[index])) return [];
    const words = `${start}: ${series.map(({ word, values }) => `${values[index]} ${word}`).join(", ")}`;
    const bars = series.map(({ colour, values }, place) =>
      svgElement("rect", { x: index + 0.1 + place * width, y: top - values[index], width, height: values[index], fill: colour }),
    );
    // A finger cannot hover, so a tap shows the figures too.
    const reach = svgElement("rect", { x: index, width: 1, height: top, fill: "transparent" });
    const column = svgElement("g", {}, svgElement("title", {}, words), ...bars, reach);
    column.addEventListener("pointerenter", () => reading.replaceChildren(words));
    return [column];
  });
  const title = kind === "zone" && isWholeFrame(name, cameras.find((it) => it.name === camera)) ? "Whole picture" : name;
  const picture = svgElement("svg", { viewBox: `0 0 ${periods.length} ${top}`, preserveAspectRatio: "none", role: "img" }, ...columns);
  picture.setAttribute("aria-label", `${title} on ${camera} over time. The CSV has the figures.`);
  const reading = element("li", { className: "reading" });
  const legend = series.map(({ word, colour, values }) => {
    const item = element("li", {}, element("b", {}, sum(values).toLocaleString()), ` ${word}`);
    item.style.setProperty("--colour", colour);
    return item;
  });
  const ends = [...new Set([periods[0].start, periods[periods.length - 1].start])];
  return element(
    "figure",
    {},
    element("figcaption", {}, element("h3", {}, title), hint(`${kind} · ${camera}`)),
    element("div", { className: "plot" }, picture, element("span", { className: "scale" }, `${top}`)),
    element("p", { className: "axis" }, ...ends.map(hint)),
    element("ul", { className: "legend" }, ...legend, reading),
  );
}

/** Returns what else there is to say. @param {{ periods: Period[], rows: Row[] }} report @param {Camera[]} cameras */
export function showCharts({ periods, rows }, cameras) {
  /** @type {Map<string, Row[]>} */
  const groups = new Map();
  for (const row of rows) {
    const key = JSON.stringify([row.camera, row.kind, row.name]);
    if (!groups.get(key)?.push(row)) groups.set(key, [row]);
  }
  const sorted = [...groups].toSorted(([one], [other]) => inNaturalOrder(one, other));
  byId("charts").replaceChildren(...sorted.slice(0, MAX_CHARTS).map(([, own]) => chart(own, periods, cameras)));
  if (groups.size > MAX_CHARTS) return `These are ${MAX_CHARTS} of ${groups.size}. Choose a camera for the others, or download the CSV.`;
  return groups.size ? "" : "Nothing was counted in this time.";
}
