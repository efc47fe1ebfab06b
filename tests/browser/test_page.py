"""The page's main paths in Chromium, against perch with a real detector on the drawn scene."""

import base64
import re

import pytest
from conftest import DATA, DESKTOP, PHONE, eventually, free_port
from helpers import (
    CLOCK,
    LINE,
    MARKUP,
    MODEL,
    REFUSED,
    ROAD,
    SIGN,
    SIGN_RED,
    YOLOX,
    button,
    check_accessibility,
    extents,
    position,
    saved,
    screenshot,
    wait_for_frame,
)
from playwright.sync_api import expect


def test_frames_come_with_overlays_and_scenes_switch_and_names_stay_text(perch, visit):
    (perch.folder / "labels.txt").write_text("\n".join(f"{MARKUP}{index}" for index in range(80)))
    marked = f"[model.'<b>']\n{MODEL}labels = 'labels.txt'\n"
    zone = f"[camera.road.zone.'{MARKUP}']\nmodel = '<b>'\npoints = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]\n"
    perch.run(f"{ROAD}{marked}{zone}[scene.plain]\nroad = ['objects']\n[scene.'<i>']\nroad = ['<b>']\n")
    page = visit()
    canvas = wait_for_frame(page)
    outline, sign = extents(canvas, SIGN, SIGN_RED, slack=12, left_of=0.5)
    # The box's tag lies above it.
    assert [outline[0], *outline[2:]] == pytest.approx([sign[0], *sign[2:]], abs=0.03)
    assert eventually("the clock's box", lambda: extents(canvas, CLOCK)[0])[0] > 0.45
    expect(page.locator("#status")).to_have_text("Live")
    expect(page.locator("#latency .legend")).to_contain_text(re.compile(r"infer \d"))
    expect(page.locator("#rate .legend")).to_contain_text(re.compile(r"camera [1-9]"))

    button(page, "<i>").click()
    expect(button(page, "<i>")).to_have_attribute("aria-pressed", "true")
    wait_for_frame(page, f"{MARKUP}11")
    expect(page.locator("#events")).to_contain_text(re.compile(rf"{re.escape(MARKUP)}11 #\d+ entered <img"))
    expect(page.locator("#counts")).to_contain_text(f"{MARKUP}everything1inside")
    page.locator("#counts button").click()
    expect(page.get_by_role("checkbox", name=f"{MARKUP}11")).to_be_visible()
    assert page.locator("img[src=x], #scenes i, #figures b").count() == 0

    page.keyboard.press("Escape")
    button(page, "Pause").click()
    expect(page.locator("#overlay")).to_have_text("Paused")
    button(page, "Resume").click()
    wait_for_frame(page, f"{MARKUP}11")


def test_a_drawn_line_is_saved_and_counts_and_the_page_recovers_from_a_restart(perch, visit):
    perch.run(ROAD)
    before = perch.config.read_text()
    page = visit(expected=REFUSED)
    canvas = wait_for_frame(page)
    button(page, "Add line").click()
    page.mouse.move(*position(page, 0.27, 0.1))
    page.mouse.down()
    page.mouse.move(*position(page, 0.27, 0.9), steps=4)
    page.mouse.up()
    page.get_by_label("Name").fill("gate")
    page.get_by_role("checkbox", name="stop sign").check()
    screenshot(page, "drawing")
    button(page, "Save").click()

    counts = page.locator("#counts")
    expect(counts).to_contain_text("gate")
    assert perch.config.read_text().startswith(before)
    line = {"points": [[0.27, 0.1], [0.27, 0.9]], "inside": [0.37, 0.5], "model": "objects", "labels": ["stop sign"]}
    assert saved(perch, "line") == {"gate": line}
    assert extents(canvas, LINE)[0][1] == pytest.approx(0.1, abs=0.01)
    expect(counts).to_contain_text(re.compile(r"[1-9]in"))
    crossing = page.locator("#events li", has_text=re.compile(r"stop sign #\d+ went in at gate")).first
    eventually("its snapshot", lambda: crossing.locator("img").evaluate("picture => picture.naturalWidth"))
    screenshot(page, "live")
    check_accessibility(page)

    perch.kill()
    expect(page.locator("#notices")).to_contain_text("The connection to perch is lost")
    expect(page.locator("#overlay")).to_have_text("Not connected")
    expect(counts).to_contain_text(re.compile(r"\u2013in\u2013out"))
    perch.start()
    wait_for_frame(page)
    expect(page.locator("#notices")).to_be_hidden()
    expect(counts).to_contain_text(re.compile(r"[1-9]in"))

    counts.get_by_role("button").click()
    button(page, "Delete").click()
    button(page, "Delete it").click()
    expect(counts).to_be_hidden()
    assert perch.config.read_text() == before


def test_a_zone_is_drawn_by_keyboard_and_a_refusal_loses_nothing(perch, visit):
    perch.run(f"{ROAD}[alert.any]\nzone = 'frame'\n")
    before = perch.config.read_text()
    page = visit(expected=["status of 400", "status of 409"])
    wait_for_frame(page)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    button(page, "Pause").focus()
    press("Tab")
    expect(button(page, "Add zone")).to_be_focused()
    press("Enter", "Enter", *["ArrowRight"] * 4, "Enter", *["ArrowDown"] * 4, "Enter", "Tab", "ArrowUp")
    # Enter on a corner adds one to its edge. The second is removed, and its removal undone and done again.
    press("Enter", "ArrowUp", "Enter", "Delete", "Control+z", "Control+Shift+z")
    page.get_by_label("Name").fill("a/b")
    press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("leave out /")
    expect(page.get_by_role("alert")).not_to_contain_text("[camera")
    page.get_by_label("Name").fill("porch")
    perch.config.chmod(0o440)
    press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("read-only")
    assert perch.config.read_text() == before

    perch.config.chmod(0o640)
    press("Enter")
    expect(button(page, "Add zone")).to_be_focused()
    assert saved(perch, "zone")["porch"]["points"] == [[0.5, 0.475], [0.55, 0.463], [0.6, 0.5], [0.6, 0.6]]
    assert saved(perch, "frame_events") is True


def test_on_a_phone_the_demo_counts_in_a_zone_that_is_tapped_out(perch, visit):
    model = ["--model", YOLOX, "--preset", "yolox", "--backend", "cpu"]
    perch.start("demo", "--source", "demo", *model, "--port", str(perch.port))
    page = visit(PHONE)
    wait_for_frame(page)
    expect(page.locator("#events")).to_contain_text("entered the picture")
    button(page, "Add zone").tap()
    for corner in [(0.52, 0.1), (0.96, 0.1), (0.96, 0.92), (0.52, 0.92)]:
        page.touchscreen.tap(*position(page, *corner))
    expect(page.locator("#editor")).to_contain_text("It lasts until perch stops")
    screenshot(page, "drawing")
    button(page, "Save").tap()
    expect(page.locator("#editor")).to_be_hidden()
    expect(page.locator("#counts")).to_contain_text("zone-1everything1inside")
    button(page, "Set region").tap()
    for corner in [(0.5, 0.02), (0.98, 0.98)]:
        page.touchscreen.tap(*position(page, *corner))
    button(page, "Save").tap()
    expect(page.locator("#main-view")).to_have_attribute("aria-label", re.compile(r": clock$"))
    page.reload()
    expect(page.locator("#events")).to_contain_text("entered the picture")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    screenshot(page, "live")
    check_accessibility(page)


def test_a_dropped_photo_shows_its_result_even_with_no_camera(perch, visit):
    perch.run(f"[model.objects]\n{MODEL}")
    page = visit()
    expect(page.locator("#overlay")).to_contain_text("no camera")
    expect(page.locator("#status")).to_have_text("Live")
    drop = """([name, content]) => {
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File([Uint8Array.from(atob(content), (it) => it.charCodeAt(0))], name));
      document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    page.evaluate(drop, ["notes.txt", base64.b64encode(b"no picture").decode()])
    expect(page.locator("#toast")).to_contain_text("notes.txt is not a picture")
    page.evaluate(drop, ["bus.jpg", base64.b64encode((DATA / "coco/images/000000359937.jpg").read_bytes()).decode()])
    expect(page.locator("#photo-result")).to_contain_text(re.compile(r"Found .*bus.* in \d"))
    left, _, right, _ = extents(page.locator("#photo-canvas"), [0x7F, 0xE3, 0xF0], slack=0)[0]
    assert right - left > 0.5
    screenshot(page, "photo")


def test_faults_are_in_plain_words_and_a_hidden_tab_sends_no_requests(perch, visit):
    yard = "[camera.yard]\nsource = '/dev/v4l/by-id/absent'\n"
    perch.run(ROAD + yard, web="token = 'a-token-for-the-test'", mqtt=f"url = 'mqtt://127.0.0.1:{free_port()}'")
    page = visit(query="?token=a-token-for-the-test")
    wait_for_frame(page)
    expect(page.locator("#status")).to_have_text("Needs attention")
    expect(page.locator("#notices")).to_contain_text("The camera yard is not connected")
    expect(page.locator("#notices")).to_contain_text(re.compile("The broker .* cannot be reached"))
    screenshot(page, "faults")
    page.get_by_role("button", name="yard").click()
    expect(page.locator("#overlay")).to_have_text("The camera is not connected")
    page.get_by_role("button", name="road").click()

    button(page, "Full screen").click()
    expect(page.locator("aside")).to_be_hidden()
    assert wait_for_frame(page).bounding_box()["width"] > 0.8 * DESKTOP["viewport"]["width"]
    screenshot(page, "full-screen")

    def preview_threads():
        # This is not a wait for anything: Playwright handles its events only during one of its own calls.
        page.wait_for_timeout(20)
        return sum(name.startswith("view ") for name in perch.threads())

    # A headless tab is never hidden by itself.
    set_hidden = """(value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }"""
    assert preview_threads() > 0
    page.evaluate(set_hidden, True)
    eventually("previews to end", lambda: preview_threads() == 0)
    page.evaluate(set_hidden, False)
    wait_for_frame(page)


def test_a_stuck_queue_is_a_fault_that_is_said_once_and_a_warning_is_none(perch, visit):
    obstacle = perch.folder / "state/snapshots-gate-1/unfinished"
    obstacle.mkdir(parents=True)
    perch.run(ROAD + "snapshots = true\n")
    page = visit()
    expect(page.locator("#notices [data-tone=bad]")).to_contain_text(
        re.compile("The disk for snapshots does not work.*Is a directory")
    )
    expect(page.locator("#status")).to_have_text("Needs attention")
    expect(page.locator("#events img").first).to_have_js_property("naturalWidth", 480)
    expect(page.locator("#broker")).to_contain_text("Broker embedded://")
    screenshot(page, "stuck")
    obstacle.rmdir()
    expect(page.locator("#status")).to_have_text("Live")
    expect(page.locator("#notices [data-tone=bad]")).to_have_count(0)

    # The real message, changed to have faults that take long to cause.
    notices = """async ([mqtt, outbox, stuck]) => {
      const health = await (await fetch("/healthz")).json();
      Object.assign(health.mqtt, { broker: "b", warnings: [] }, mqtt);
      Object.assign(health.mqtt.outbox, outbox);
      health.snapshots.skipped = 0;
      for (const [name, error] of Object.entries(stuck)) health.queues[name] = { stuck: true, error };
      return (await import("/page/delivery.js")).deliveryNotices(health).map(([tone, , cause]) => `${tone}: ${cause}`);
    }"""
    for change, expected in [
        ([{"connected": False, "error": "down"}, {}, {"outbox": "waits", "retained": "waits too"}], ["bad: down"]),
        ([{"error": "denied"}, {"error": "full"}, {"outbox_disk": "slow"}], ["bad: denied", "bad: full"]),
        ([{}, {}, {"outbox": "silent", "replies": "silent", "new": "other"}], ["bad: silent", "bad: other"]),
        ([{}, {"losing": True, "lost": 3}, {}], ["bad: 3 messages lost to damage"]),
        (
            [{"warnings": ["no retain"], "refused": 2}, {"set_aside": 1}, {}],
            ["busy: 2 messages refused; 1 stored message set aside", "busy: no retain"],
        ),
    ]:
        assert page.evaluate(notices, change) == expected
    with_warning = """async () => {
      const { state } = await (await fetch("/api/live?watch=")).json();
      state.health.engines.objects.warning = "the preset may be wrong";
      (await import("/page/notices.js")).showHealth(state);
      return document.getElementById("notices").textContent;
    }"""
    assert "A warning about the model objects: the preset may be wrong" in page.evaluate(with_warning)


def test_masks_keep_their_holes_and_poses_their_confident_limbs_and_classes_are_named(perch, visit):
    perch.run(f"[model.objects]\n{MODEL}")
    page = visit()
    ring = [[[20, 120], [180, 120], [180, 280], [20, 280]], [[70, 170], [70, 230], [130, 230], [130, 170]]]
    keypoints = [[0, 0, 0.0]] * 17
    # Both shoulders, and an elbow that is only a guess.
    keypoints[5:8] = [[250, 150, 0.9], [350, 150, 0.9], [250, 250, 0.1]]
    person = {"label": "person", "class": 0, "score": 0.9, "box": [220, 100, 160, 180], "keypoints": keypoints}
    results = [
        {"detections": [person]},
        {"segments": [{"label": "grass", "class": 2, "area": 0.18, "polygons": ring}]},
        {"classes": [{"label": "park", "class": 1, "score": 0.75}]},
    ]
    draw = """async ([results, points]) => {
      const [{ Pen }, { drawFindings, describe }] = [await import("/page/pen.js"), await import("/page/findings.js")];
      const canvas = Object.assign(document.createElement("canvas"), { width: 400, height: 300 });
      drawFindings(new Pen(canvas, 400, 300), results);
      const { data } = canvas.getContext("2d").getImageData(0, 0, 400, 300);
      return [describe(results), points.map(([x, y]) => data[(y * 400 + x) * 4 + 3] > 0)];
    }"""
    painted = {(40, 200): True, (100, 200): False, (300, 150): True, (250, 200): False, (12, 18): True}
    words, found = page.evaluate(draw, [results, [list(point) for point in painted]])
    assert (words, found) == ("person, grass 18%, park 75%", list(painted.values()))


def test_a_rotated_box_is_drawn_by_its_corners_and_text_and_speed_are_named(perch, visit):
    perch.run(f"[model.objects]\n{MODEL}")
    diamond = [[200, 100], [300, 200], [200, 300], [100, 200]]
    ship = {"label": "ship", "class": 0, "score": 0.9, "box": [100, 100, 200, 200], "corners": diamond}
    read = {"text": {"value": "AB 123", "score": 0.8}}
    objects = [ship | read | {"speed_kmh": 12.4}, ship | {"answers": {"plate": {"detections": [ship | read]}}}]
    draw = """async ([objects, points]) => {
      const [{ Pen }, { drawFindings, caption }] = [await import("/page/pen.js"), await import("/page/findings.js")];
      const canvas = Object.assign(document.createElement("canvas"), { width: 400, height: 400 });
      drawFindings(new Pen(canvas, 400, 400), [{ detections: objects.slice(0, 1) }]);
      const { data } = canvas.getContext("2d").getImageData(0, 0, 400, 400);
      return [objects.map(caption), points.map(([x, y]) => data[(y * 400 + x) * 4 + 3] > 0)];
    }"""
    captions, painted = visit().evaluate(draw, [objects, [[150, 250], [100, 290]]])
    assert captions == ["ship 90% · “AB 123” · 12\u00a0km/h", "ship 90% · “AB 123”"]
    assert painted == [True, False]


SEEK = """async (video) => {
  const next = (name) => new Promise((resolve, reject) => {
    video.addEventListener(name, resolve, { once: true });
    video.addEventListener("error", () => reject(video.error.message));
  });
  video.muted = true;
  await video.play();
  video.currentTime = 0.75 * video.duration;
  await next("seeked");
  const reached = video.currentTime / video.duration;
  await next("ended");
  return [video.videoWidth, reached];
}"""


def test_an_alert_links_to_a_clip_that_plays_and_seeks(perch, visit):
    clips = "clips = { before_s = 1, after_s = 2, on = 'alerts' }\n"
    perch.run(f"{ROAD}{clips}[alert.time]\nzone = 'frame'\nlabels = ['clock']\nfor_s = 1\n")
    page = visit()
    item = page.locator("#events li", has_text="set off the alert time in the picture")
    expect(page.locator("#alerts")).to_contain_text(re.compile(r"timeclock in frame.*fired \d"))
    address = perch.address + item.get_by_role("link", name="clip").get_attribute("href")
    eventually("the clip", lambda: page.request.get(address).ok)
    item.get_by_role("link", name="clip").click()
    width, reached = page.locator("video").evaluate(SEEK)
    assert width == 480 and reached >= 0.74
