// Shows perch's health in plain words.

import { CONDITIONS } from "./conditions.js";
import { deliveryNotices, describeBroker } from "./delivery.js";
import { byId, counted, element, hint, setChildren, setText } from "./dom.js";

/** More would crowd the picture out. The rest are a button away. */
const NOTICES_SHOWN = 2;

const OVERALL = {
  building: ["busy", "Getting ready"],
  warming: ["busy", "Starting"],
  ready: ["good", "Live"],
  degraded: ["bad", "Needs attention"],
};

const CAMERA_FAULTS = {
  lost: "is not connected. perch keeps trying it.",
  stalled: "has stopped sending pictures. perch is opening it again.",
  frozen: "keeps sending the same picture.",
  failed: "cannot be read.",
};

const ENGINE_NOTICES = {
  downloading: ["busy", "is being downloaded."],
  building: ["busy", "is being built for this GPU. That can take minutes, but only the first time."],
  warming: ["busy", "is warming up."],
  faulty: ["bad", "gives results that cannot be used."],
  stuck: ["bad", "has stopped answering."],
};

/** @param {State} state @param {Camera | undefined} shown The camera in the large picture, if that is on the screen. */
export function showHealth({ health, cameras }, shown) {
  const { state, engines, mqtt, config } = health;
  const notices = cameras.flatMap(({ name, fault }) =>
    fault ? [["bad", `The camera ${name} ${CAMERA_FAULTS[fault]}`, health.cameras[name].error]] : [],
  );
  for (const [name, { state: ownState, error, warning }] of Object.entries(engines)) {
    const [tone, words] = ENGINE_NOTICES[ownState] ?? [];
    if (tone) notices.push([tone, `The model ${name} ${words}`, error]);
    if (warning) notices.push(["busy", `A warning about the model ${name}:`, warning]);
  }
  for (const warning of cameras.flatMap((camera) => camera.warnings)) notices.push(["busy", `On ${warning.replaceAll("`", "")}.`]);
  notices.push(...deliveryNotices(health));
  if (config.last_good) notices.push(["bad", "The config is broken, so perch runs the last one that worked.", config.error]);
  else if (config.error) notices.push(["busy", "The changed config was refused, so perch goes on with the old one.", config.error]);
  // A healthy device is not live if the camera on the screen, or every camera, is standing still.
  const conditions = new Set((shown ? [shown] : cameras).map((camera) => camera.condition));
  const only = conditions.size === 1 ? CONDITIONS[[...conditions][0]] : undefined;
  show(only && (state === "ready" || conditions.has("paused")) ? [only.tone, only.word] : OVERALL[state], notices);
  setText(byId("broker"), describeBroker(mqtt));
}

/** @param {import("./api.js").RequestError} error */
export function showLost({ status, message }) {
  const words = status === 401
    ? ["This browser no longer has access.", "Open the address with the token again, or scan the code."]
    : ["The connection to perch is lost.", `The page comes back by itself.${status ? ` (${message})` : ""}`];
  show(["bad", "Reconnecting"], [["bad", ...words]]);
  setText(byId("broker"), "");
}

/** @param {string[]} status A tone and a word. @param {any[][]} notices Each is a tone, a sentence and its cause. */
function show([tone, word], notices) {
  byId("status").dataset.tone = tone;
  setText(byId("status"), word);
  const more = byId("more-notices");
  const isOpen = more.ariaExpanded === "true";
  const faultsFirst = notices.toSorted((one, other) => Number(other[0] === "bad") - Number(one[0] === "bad"));
  more.hidden = notices.length <= NOTICES_SHOWN;
  setText(more, isOpen ? "Show fewer" : `Show all ${counted(notices.length, "notice")}`);
  more.onclick = () => {
    more.ariaExpanded = `${!isOpen}`;
    show([tone, word], notices);
  };
  byId("notices").classList.toggle("brief", !more.hidden && !isOpen);
  setChildren(byId("notices"), isOpen ? faultsFirst : faultsFirst.slice(0, NOTICES_SHOWN), ([ownTone, words, cause]) => {
    const item = element("li", {}, element("b", {}, words), " ", hint(cause ?? ""));
    item.dataset.tone = ownTone;
    return item;
  });
}
