// The history view: its filters, and the questions that they put to perch.

import { address, asRequestError, json } from "./api.js";
import { showCharts } from "./charts.js";
import { buttonById, byId, selectById, setOptions, setText } from "./dom.js";
import { eventItem } from "./event-item.js";

const PAGE = 48;

const choice = (name) => selectById(`history-${name}`);
const list = byId("past-events");
/** @type {Camera[]} */
let cameras = [];
/** Each loading of the view cancels the one before, so that a slow answer cannot replace a newer one. */
let loading = new AbortController();

function filters() {
  const isCustom = choice("span").value === "custom";
  const [from, to] = ["from", "to"].map((name) => byId(`history-${name}`, HTMLInputElement).value);
  byId("history-custom").hidden = !isCustom;
  // These times name no zone, so perch reads them by its own clock. With no start, they begin with the last day.
  const time = isCustom ? { since: from || to.split("T")[0] || "today", until: to } : { since: choice("span").value };
  return { camera: choice("camera").value, label: choice("label").value, ...time };
}

/** Shows what is loading or has failed in `status`. `show` gets the answer, and returns what to say instead. */
async function load(url, status, show) {
  const { signal } = loading;
  setText(status, "Loading…");
  try {
    setText(status, show(await json(url, { signal })));
  } catch (error) {
    if (!signal.aborted) setText(status, `Not loaded: ${asRequestError(error).message}.`);
  }
}

function loadEvents(query, before) {
  const older = buttonById("past-more");
  older.hidden = true;
  load(address("events", { ...query, limit: PAGE, before }), byId("past-status"), ({ events, local_times: times, next }) => {
    list.append(...events.map((event, index) => eventItem(event, cameras, times[index])));
    older.hidden = next === null;
    older.onclick = () => loadEvents(query, next);
    return list.children.length ? "" : "No event matches.";
  });
}

export function loadHistory() {
  loading.abort();
  loading = new AbortController();
  const query = filters();
  const totals = { ...query, by: choice("by").value };
  byId("history-csv", HTMLAnchorElement).href = address("report", { ...totals, csv: true });
  byId("charts").replaceChildren();
  setText(byId("history-covers"), "");
  load(address("report", totals), byId("charts-status"), (report) => {
    setText(byId("history-covers"), `in whole ${totals.by}s, from ${report.covers.join(" to ")}`);
    return showCharts(report, cameras);
  });
  list.replaceChildren();
  loadEvents({ ...query, type: choice("type").value });
}

/** @param {State} state */
export function showHistoryChoices(state) {
  ({ cameras } = state);
  setOptions(choice("camera"), cameras.map((camera) => camera.name), "All cameras");
  setOptions(choice("label"), [...new Set(state.models.flatMap((model) => model.labels))].filter(Boolean).toSorted(), "All labels");
}

byId("history").onchange = ({ target }) => {
  // A month by the hour has more bars than a screen has room for.
  if (target === choice("span") && choice("span").value !== "custom") choice("by").value = choice("span").value.endsWith("d") ? "day" : "hour";
  loadHistory();
};
byId("history-filters").onsubmit = (event) => {
  event.preventDefault();
  loadHistory();
};
