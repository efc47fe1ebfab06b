// Opens, saves, deletes and closes the shape that is being drawn. Nothing is lost without a question.

import { byId, setText, toast } from "./dom.js";
import { untilFresh } from "./feed.js";
import { Form } from "./form.js";
import { KINDS, titleOf } from "./kinds.js";
import { ask } from "./question.js";
import { sendShape } from "./saving.js";
import { Sketch } from "./sketch.js";

/** @import { Picture } from "./picture.js" */
/** @typedef {{ camera: Camera, shape: Shape, form: Form, sketch: Sketch, opener: Element | null }} Session */

const PRECONDITION_FAILED = 412;

/** perch words a refusal for someone who edits the config. Another camera's table is still named. */
const withoutConfigSyntax = (message, camera) => message.replace(`[camera.${camera}]: `, "").replaceAll("`", "");

export class Editor {
  /** @type {Session | undefined} */
  #session;
  #panel = byId("editor");
  #picture;

  /** @param {Picture} picture */
  constructor(picture) {
    this.#picture = picture;
    this.#panel.onsubmit = (event) => {
      event.preventDefault();
      this.#save();
    };
    this.#panel.onchange = () => this.#redraw();
    this.#panel.oninput = () => setText(byId("editor-error"), "");
    byId("editor-cancel").onclick = () => this.leave();
    byId("editor-delete").onclick = () => this.#delete();
    addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || !this.#session || document.querySelector("dialog[open]")) return;
      // The same key would otherwise close the question that it raises.
      event.preventDefault();
      this.leave();
    });
    addEventListener("beforeunload", (event) => this.#session?.form.isChanged && event.preventDefault());
  }

  /** The camera that is being drawn on, as it was when the editor opened. */
  get camera() {
    return this.#session?.camera;
  }

  /** @param {Shape} shape @param {Camera} camera @param {State} state */
  async open(shape, camera, state) {
    const opener = document.activeElement;
    if (this.#session && !(await this.leave())) return;
    document.body.classList.add("editing");
    this.#panel.hidden = false;
    const form = new Form(shape, camera, state, () => this.#picture.frame);
    const sketch = new Sketch(shape, form.outline, this.#picture.viewport, () => this.#redraw());
    this.#session = { camera, shape, form, sketch, opener };
    this.#setBusy("");
    this.#redraw();
  }

  /** Resolves to whether the editor is closed. It stays open if the user wants to keep a drawing. */
  async leave() {
    const session = this.#session;
    if (!session) return true;
    const { noun } = KINDS[session.shape.kind];
    const mayGo = session.sketch.isLocked
      ? await ask(`perch has not yet confirmed the change to this ${noun}. If it fails, your drawing is lost.`, "Close anyway", "Wait")
      : !session.form.isChanged || (await ask(`Discard your changes to this ${noun}?`, "Discard", "Keep drawing"));
    if (mayGo) this.#close(session);
    return !this.#session;
  }

  /** @param {Session} session */
  #close(session) {
    if (session !== this.#session) return;
    this.#session = undefined;
    document.body.classList.remove("editing");
    this.#panel.hidden = true;
    session.sketch.close();
    this.#picture.showDraft(undefined);
    const { opener, shape } = session;
    (opener instanceof HTMLElement && opener.isConnected ? opener : byId(`draw-${shape.kind}`)).focus({ preventScroll: true });
  }

  #redraw() {
    this.#session?.form.refresh();
    this.#picture.showDraft(this.#session?.form.draft());
  }

  /** With a `progress` text the drawing is locked, so that what is saved is what is shown. */
  #setBusy(progress, error = "") {
    if (this.#session) this.#session.sketch.isLocked = Boolean(progress);
    this.#panel.classList.toggle("busy", Boolean(progress));
    byId("editor-fields").inert = Boolean(progress);
    setText(byId("editor-progress"), progress);
    setText(byId("editor-error"), error);
  }

  #save() {
    const session = this.#session;
    if (!session || session.sketch.isLocked) return;
    try {
      this.#send(session, session.form.drawing(), session.shape.version);
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      this.#setBusy("", error.message);
    }
  }

  async #delete() {
    const session = this.#session;
    if (!session || session.sketch.isLocked) return;
    const { kind, name, version } = session.shape;
    if (await ask(`Delete the ${titleOf(kind, name)}? ${KINDS[kind].loss}`, "Delete it", "Keep it")) this.#send(session, undefined, version);
  }

  /**
   * If perch refuses the change, the editor stays open with the drawing in it.
   * @param {Session} session
   * @param {Drawing | undefined} drawing
   * @param {string | undefined} version
   */
  async #send(session, drawing, version) {
    const { camera, shape: { kind, name: savedName }, form } = session;
    const name = drawing ? form.name : savedName;
    const isRenamed = version && savedName && name !== savedName;
    const target = { camera: camera.name, kind, ...(isRenamed ? { name: savedName, rename: name } : { name }) };
    const [doing, done] = drawing ? ["Saving", "saved"] : ["Deleting", "deleted"];
    const isOpen = () => session === this.#session;
    const focused = document.activeElement;
    this.#setBusy(`${doing}…`);
    const error = await sendShape(target, version, drawing, () => {
      if (isOpen()) this.#setBusy(`perch has not answered, so this may or may not have been ${done}. Asking again…`);
      return isOpen();
    });
    const title = titleOf(kind, name);
    if (!error) {
      await untilFresh();
      this.#close(session);
      return toast(`The ${title} is ${done}`);
    }
    if (!error.status) return toast(`It is not known whether the ${title} was ${done}`);
    if (!isOpen()) return toast(`The ${title} was not ${done}: ${error.message}`);
    this.#setBusy("", `Not ${done}: ${withoutConfigSyntax(error.message, camera.name)}.`);
    if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
    // A new shape whose name is taken needs only another name.
    if (error.status !== PRECONDITION_FAILED || (!session.shape.version && name)) return undefined;
    const question = `Not ${done}: ${error.message}.`;
    // What the config holds now may imply another anchor than the one that is shown.
    const whole = drawing && { ...drawing, anchor: form.draft().anchor };
    return (await ask(question, drawing ? "Save mine anyway" : "Delete it anyway", "Go back")) && this.#send(session, whole, error.version);
  }
}
