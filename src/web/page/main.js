// The entry point: keeps the state that perch last sent, and passes it to the view that the address names.

import { asLost } from "./conditions.js";
import { setUpFullScreen, showPause, showScenes } from "./controls.js";
import { showShapes } from "./counts.js";
import { byId, inNaturalOrder, setText } from "./dom.js";
import { Editor } from "./editor.js";
import { showAlerts, showEvents, takeEvents } from "./events.js";
import { followFeed } from "./feed.js";
import { showGrid } from "./grid.js";
import { loadHistory, showHistoryChoices } from "./history.js";
import { showHealth, showLost } from "./notices.js";
import { acceptPhotos, showModelChoice } from "./photo.js";
import { Picture } from "./picture.js";
import { record, showPlots } from "./plots.js";
import { Thumbnails } from "./thumbnails.js";
import { View } from "./view.js";

const THUMBNAIL_SIZE = 320;
/** With more cameras than this, the page opens with the grid. */
const MAX_CAMERAS_FOR_LIVE = 8;

/** @type {State | undefined} */
let state;
/** The version of perch that this page came from. */
let version;
let hash = location.hash;
/** What is on the screen: "live", "grid" or "history", and the name of the camera for "live". */
const shown = { view: "", camera: "" };
/** @type {Map<string, View>} */
const views = new Map();

const chooseCamera = (camera) => (location.hash = `${new URLSearchParams({ camera })}`);
const picture = new Picture();
const editor = new Editor(picture);
const strip = new Thumbnails(byId("cameras"), views, chooseCamera);
const grid = new Thumbnails(byId("grid-tiles"), views, chooseCamera);

/** @param {State} now @param {Camera | undefined} camera */
function showLive(now, camera) {
  document.body.classList.toggle("no-camera", !camera);
  byId("cameras").hidden = now.cameras.length < 2;
  if (!camera) return picture.showNothing("This device has no camera. Try a photo, or add a camera to its config.");
  strip.show(now.cameras, () => "", camera.name);
  picture.show(camera, views.get(camera.name) ?? new View(), now);
  showPause(camera);
  // A shape's button outlasts this state, in which its model may not have loaded yet.
  const latest = () => state?.cameras.find(({ name }) => name === camera.name) ?? camera;
  showShapes(camera, now, (shape) => editor.open(shape, latest(), state ?? now));
  showAlerts(camera);
  showEvents(camera.name, now);
  showPlots(camera, now);
}

function show() {
  if (!state) return;
  const { cameras } = state;
  const wanted = new URLSearchParams(hash.slice(1));
  const offered = { live: true, grid: cameras.length > 1, history: state.has_history };
  const usual = wanted.has("camera") || cameras.length <= MAX_CAMERAS_FOR_LIVE ? "live" : "grid";
  const view = editor.camera ? "live" : (Object.keys(offered).find((it) => offered[it] && it === wanted.get("view")) ?? usual);
  // A drawing stays on the screen even if a reload has removed its camera.
  const name = editor.camera?.name ?? wanted.get("camera") ?? shown.camera;
  const camera = cameras.find((it) => it.name === name) ?? editor.camera ?? cameras.at(0);
  const isNewView = view !== shown.view;
  Object.assign(shown, { view, camera: camera?.name ?? "" });
  for (const [id, isOffered] of Object.entries(offered)) {
    byId(id).hidden = id !== view;
    Object.assign(byId(`to-${id}`), { hidden: !isOffered, ariaCurrent: id === view ? "page" : null });
  }
  byId("views").hidden = !offered.grid && !offered.history;
  document.body.classList.toggle("view-only", !state.mayChange);
  if (!state.isLost) showHealth(state, view === "live" ? camera : undefined);
  showScenes(state);
  showModelChoice(state);
  if (view === "live") showLive(state, camera);
  if (view === "grid") showGrid(grid, state);
  if (view === "history") showHistoryChoices(state);
  if (view === "history" && isNewView) loadHistory();
}

/** @param {State} fresh */
function takeState(fresh) {
  // perch has been upgraded, so this page is out of date. The next state tries again if there is a drawing to lose.
  version ??= fresh.health.version;
  if (version !== fresh.health.version && !editor.camera) location.reload();
  state = fresh;
  fresh.cameras.sort((one, other) => inNaturalOrder(one.name, other.name));
  const names = new Set(fresh.cameras.map((camera) => camera.name));
  for (const name of names) if (!views.has(name)) views.set(name, new View());
  for (const name of views.keys()) if (!names.has(name) && name !== editor.camera?.name) views.delete(name);
  document.title = `${fresh.health.device} · perch`;
  setText(byId("device"), fresh.health.device);
  record(fresh);
  show();
}

/** @param {Frame} frame */
async function takeFrame(frame) {
  await views.get(frame.camera)?.take(frame);
  if (shown.view === "live" && frame.camera === shown.camera) picture.paint();
  strip.paint(frame.camera);
  grid.paint(frame.camera);
}

/** Only what is on the screen is asked for. */
function watched() {
  const isLive = shown.view === "live";
  const small = [...strip.namesInSight(), ...grid.namesInSight()].filter((name) => !isLive || name !== shown.camera);
  const large = isLive && shown.camera ? [[shown.camera, picture.size]] : [];
  return { cameras: [...large, ...small.map((name) => [name, THUMBNAIL_SIZE])], snapshots: isLive };
}

addEventListener("hashchange", async () => {
  if (editor.camera && !(await editor.leave())) return history.replaceState(null, "", hash || "#");
  ({ hash } = location);
  show();
});
byId("grid-search").oninput = show;
acceptPhotos();
setUpFullScreen(() => editor.leave());
followFeed({
  watched,
  /** @param {Update} update */
  async onUpdate(update) {
    const wasConnected = Boolean(state && !state.isLost);
    if (update.state) takeState({ ...update.state, mayChange: update.may_change });
    if (state) takeEvents(update.events, state, wasConnected);
    if (state && update.events.length) showEvents(shown.camera, state);
    await Promise.all(update.frames.map(takeFrame));
  },
  onLost(error) {
    state &&= asLost(state);
    show();
    showLost(error);
  },
});
