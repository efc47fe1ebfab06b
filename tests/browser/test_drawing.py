"""The drawing tool, by mouse on a desktop and by touch on a phone."""

import re

import numpy
import onnx
import pytest
from conftest import LANDSCAPE, PHONE, eventually
from helpers import (
    CLOCK,
    REFUSED,
    ROAD,
    SLOW_ROAD,
    button,
    check_accessibility,
    corners,
    drag,
    expect_corners,
    extents,
    mark,
    near,
    on_both_screens,
    press,
    save,
    saved,
    screenshot,
    swipe,
    wait_for_frame,
)
from playwright.sync_api import expect

SQUARE = [(0.1, 0.2), (0.5, 0.2), (0.5, 0.8), (0.1, 0.8)]
PORCH = """[camera.road.zone.porch]
points = [
  [0.1, 0.2], # the lamp
  [0.5, 0.2], # the door
  [0.5, 0.8],
  [0.1, 0.8], # the step
]
"""
GATE = "[camera.road.line.gate]\npoints = [[0.27, 0.1], [0.27, 0.9]]\ninside = [0.9, 0.5]\n"
OUTSIDE, INSIDE, CROSSING = [0xFF, 0xEA, 0x00], [0x00, 0xE6, 0x76], [0xFF, 0x17, 0x44]


def edit(page, name):
    press(page, page.locator("#counts").get_by_role("button", name=name))
    expect(page.locator("#editor")).to_be_visible()


@on_both_screens
def test_corners_are_added_moved_and_removed_with_undo_and_comments_and_alerts_survive_a_rename(perch, visit, screen):
    perch.run(f"{SLOW_ROAD}{PORCH}[alert.visitor]\nzone = 'porch'\n")
    page = visit(screen, expected=["status of 400"])
    canvas = wait_for_frame(page)
    edit(page, "porch")
    press(page, "Delete")
    press(page, "Delete it")
    expect(page.get_by_role("alert")).to_contain_text('Not deleted: the alert "visitor" watches it')
    mark(page, (0.3, 0.15))
    added = [SQUARE[0], (0.3, 0.15), *SQUARE[1:]]
    expect_corners(page, added)
    drag(page, (0.5, 0.5), (0.7, 0.5))
    expect_corners(page, [*added[:3], (0.7, 0.5), *added[3:]])
    press(page, "Undo")
    expect_corners(page, added)

    drag(page, SQUARE[1], (0.2, 0.95))
    expect(page.locator("#editor-step")).to_contain_text("The red edges cross")
    expect(button(page, "Save")).to_be_disabled()
    assert extents(canvas, CROSSING)[0][3] > 0.9
    screenshot(page, "crossed")
    check_accessibility(page)
    press(page, "Undo")
    expect_corners(page, added)
    assert extents(canvas, CROSSING) == [None]
    press(page, "Redo")
    expect_corners(page, [*added[:2], (0.2, 0.95), *added[3:]])
    press(page, "Undo")
    expect_corners(page, added)

    mark(page, SQUARE[1])
    press(page, "Remove corner")
    expect_corners(page, [*added[:2], *added[3:]])
    drag(page, SQUARE[3], (0.15, 0.9))
    page.get_by_label("Name").fill("front step")
    save(page)
    assert list(saved(perch, "zone")) == ["front step"]
    assert saved(perch, "zone")["front step"]["points"] == near([SQUARE[0], (0.3, 0.15), SQUARE[2], (0.15, 0.9)])
    text = perch.config.read_text()
    assert "[0.1, 0.2], # the lamp" in text and "# the door" in text and "], # the step" in text
    expect(page.locator("#alerts")).to_contain_text("in front step")


@on_both_screens
def test_a_stale_save_is_refused_and_the_drawing_is_kept(perch, visit, screen):
    perch.run(SLOW_ROAD + PORCH)
    first, second = (visit(screen, expected=["status of 412"]) for _ in range(2))
    for page, corner in [(first, (0.2, 0.3)), (second, (0.05, 0.1))]:
        wait_for_frame(page)
        edit(page, "porch")
        drag(page, SQUARE[0], corner)
    save(first)
    press(second, "Save")
    expect(second.get_by_role("alertdialog")).to_contain_text("changed elsewhere")
    press(second, "Go back")
    assert corners(second)[0] == near([(0.05, 0.1)])[0]
    assert saved(perch, "zone")["porch"]["points"][0] == near([(0.2, 0.3)])[0]

    edit(first, "porch")
    press(first, "Delete")
    press(first, "Delete it")
    expect(first.locator("#editor")).to_be_hidden()
    press(second, "Save")
    expect(second.get_by_role("alertdialog")).to_contain_text("deleted or renamed elsewhere")
    assert saved(perch, "zone") == {}
    press(second, "Save mine anyway")
    expect(second.locator("#editor")).to_be_hidden()
    assert saved(perch, "zone")["porch"]["points"][0] == near([(0.05, 0.1)])[0]
    assert saved(perch, "zone")["porch"]["anchor"] == second.get_by_label("Anchor").input_value()

    # The file has this line, and perch has not reloaded it.
    by_hand = perch.config.read_text() + GATE
    perch.config.write_text(by_hand)
    press(first, "Add line")
    mark(first, (0.7, 0.2), (0.7, 0.8))
    first.get_by_label("Name").fill("gate")
    press(first, "Save")
    expect(first.get_by_role("alert")).to_contain_text('the line "gate" is in the config already')
    assert perch.config.read_text() == by_hand and len(corners(first)) == 2


@on_both_screens
def test_nothing_is_lost_without_a_question_and_a_renamed_line_keeps_its_totals(perch, visit, screen):
    perch.run(ROAD + GATE)
    page = visit(screen)
    crossed = re.compile(r"[1-9]in|[1-9]out")
    expect(page.locator("#counts")).to_contain_text(crossed)
    since = perch.retained("counts/road/line/gate")["since"]
    question = page.get_by_role("alertdialog")
    edit(page, "gate")
    # Both taps are made in one task, so that a busy machine cannot put time between them.
    page.evaluate("['editor-delete', 'question-yes'].forEach((id) => document.getElementById(id).click())")
    expect(question).to_contain_text("Its totals will be lost")
    screenshot(page, "question")
    press(page, "Keep it")

    drag(page, (0.27, 0.1), (0.3, 0.05))
    leavings = [lambda: page.keyboard.press("Escape"), lambda: press(page, "Cancel")]
    leavings.append(lambda: page.evaluate("location.hash = 'view=history'"))
    if "has_touch" not in screen:
        leavings += [lambda: press(page, "Add zone"), lambda: press(page, "Full screen")]
    for leave in leavings:
        leave()
        expect(question).to_contain_text("Discard your changes")
        press(page, "Keep drawing")
        expect_corners(page, [(0.3, 0.05), (0.27, 0.9)])
    assert not page.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")

    page.get_by_label("Name").fill("door")
    save(page)
    eventually("the old total", lambda: perch.retained("counts/road/line/door")["since"] == since)
    expect(page.locator("#counts button", has_text="door")).to_contain_text(crossed)

    edit(page, "door")
    press(page, "Swap in and out")
    press(page, "Cancel")
    press(page, "Discard")
    expect(page.locator("#editor")).to_be_hidden()
    assert saved(perch, "line")["door"]["inside"][0] > 0.3


def write_oriented_model(path):
    """It finds one slanting ship, whatever the picture shows."""
    table = numpy.zeros((1, 6, 84), numpy.float32)
    table[0, :, 0] = [32, 24, 20, 8, 0.9, 0.5]
    model = onnx.parser.parse_model("""
        <ir_version: 7, opset_import: ["" : 13]>
        ships (float[1, 3, 64, 64] images) => (float[1, 6, 84] output0) <float zero = {0}> {
            mean = ReduceMean <keepdims = 0> (images)
            nothing = Mul (mean, zero)
            output0 = Add (table, nothing)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    onnx.save(model, path)


def test_the_anchor_that_is_shown_is_the_one_that_counts_with_either_kind_of_box(perch, visit):
    write_oriented_model(perch.folder / "ships.onnx")
    perch.run(f"[model.a_ships]\nsource = 'ships.onnx'\npreset = 'yolo11-obb'\nlabels = ['ship']\n{SLOW_ROAD}")
    page = visit()
    wait_for_frame(page, "clock")
    wait_for_frame(page, "ship")
    press(page, "Add zone")
    expect(page.locator("#editor-model")).to_have_value("a_ships")
    expect(page.locator("#editor-rule")).to_contain_text("the dot at its centre")
    mark(page, (0.1, 0.1), (0.9, 0.1), (0.9, 0.9))
    save(page)
    assert "anchor" not in saved(perch, "zone")["zone-1"]

    # The other model's default is the feet, so the centre now has to be written down.
    edit(page, "zone-1")
    page.locator("#editor-model").select_option("objects")
    expect(page.locator("#editor-rule")).to_contain_text("the dot at its centre")
    save(page)
    assert saved(perch, "zone")["zone-1"]["anchor"] == "center"


@on_both_screens
def test_anchors_show_what_will_count_and_typing_in_the_list_chooses_one_label(perch, visit, screen):
    perch.run(SLOW_ROAD)
    page = visit(screen)
    canvas = wait_for_frame(page, "clock")
    press(page, "Add zone")
    expect(page.locator("#editor-rule")).to_contain_text("the dot at its feet")
    page.get_by_role("checkbox", name="clock").check()
    *_, bottom = eventually("the clock's box", lambda: extents(canvas, CLOCK)[0])
    # Round the clock's body, but not its foot.
    mark(page, (0.45, 0.03), (0.98, 0.03), (0.98, bottom - 0.08), (0.45, bottom - 0.08))
    outside, inside = extents(canvas, OUTSIDE, INSIDE)
    assert inside is None and outside[3] == pytest.approx(bottom, abs=0.07)
    page.get_by_label("Anchor").select_option("center")
    assert extents(canvas, INSIDE)[0][3] < bottom - 0.05

    page.get_by_label("Another label").press_sequentially("dog")
    press(page, "Add")
    expect(page.locator("#editor-labels label:has(:checked)")).to_have_text(["clock", "dog"])
    screenshot(page, "anchors")
    save(page)
    zone = saved(perch, "zone")["zone-1"]
    assert (zone["labels"], zone["anchor"]) == (["clock", "dog"], "center")
    expect(page.locator("#counts")).to_contain_text("1inside")


@on_both_screens
def test_a_slow_save_and_a_lost_reply_get_true_words(perch, visit, screen):
    perch.run(SLOW_ROAD)
    page = visit(screen, expected=REFUSED)
    wait_for_frame(page)
    held = []
    page.route("**/api/shape?*", lambda route: held.append(route))

    def next_request():
        # Playwright handles its events only during one of its own calls.
        return eventually("a request", lambda: page.evaluate("0") or held).pop()

    press(page, "Add line")
    mark(page, (0.7, 0.2), (0.7, 0.8))
    press(page, "Save")
    expect(page.locator("#editor-progress")).to_have_text("Saving…")
    slow = next_request()
    press(page, "Cancel")
    press(page, "Close anyway")
    press(page, "Add zone")
    mark(page, *SQUARE)
    slow.continue_()
    expect(page.locator("#toast")).to_have_text("The line line-1 is saved")
    expect_corners(page, SQUARE)

    press(page, "Save")
    lost = next_request()
    assert lost.fetch().ok
    lost.abort()
    expect(page.locator("#editor-progress")).to_contain_text("may or may not have been saved")
    next_request().continue_()
    expect(page.locator("#toast")).to_have_text("The zone zone-1 is saved")
    assert list(saved(perch, "zone")) == ["zone-1"]


@on_both_screens
def test_an_ignored_area_the_region_and_the_ground_are_drawn(perch, visit, screen):
    perch.run(SLOW_ROAD)
    page = visit(screen)
    canvas = wait_for_frame(page, "clock")
    press(page, "Ignore an area")
    mark(page, (0.6, 0.1), (0.95, 0.1), (0.95, 0.9))
    save(page)
    assert saved(perch, "ignore")["ignore-1"]["points"] == near([(0.6, 0.1), (0.95, 0.1), (0.95, 0.9)])
    expect(page.locator("#ignored")).to_contain_text("ignore-1")

    press(page, "Set region")
    mark(page, (0.5, 0.95), (0.02, 0.05))
    save(page)
    assert saved(perch, "region") == pytest.approx([0.02, 0.05, 0.48, 0.9], abs=0.012)
    expect(canvas).to_have_attribute("aria-label", re.compile(r": stop sign$"))

    press(page, "Set ground")
    mark(page, (0.1, 0.2), (0.9, 0.2), (0.9, 0.9), (0.1, 0.9))
    for ends, metres in {"1 to 2": "4", "2 to 3": "3,0", "3 to 4": "4", "1 to 4": "30"}.items():
        page.get_by_label(ends, exact=True).fill(metres)
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("points 1, 3 and 4 make no triangle")
    page.get_by_label("1 to 4", exact=True).fill("3")
    screenshot(page, "ground")
    save(page)
    assert saved(perch, "ground")["metres"] == [[0, 0], [4, 0], [4, 3], [0, 3]]
    press(page, "Edit ground")
    expect(page.get_by_label("1 to 3", exact=True)).to_have_value("5")
    press(page, "Cancel")

    press(page, "Edit region")
    press(page, "Delete")
    press(page, "Delete it")
    expect(button(page, "Set region")).to_be_visible()
    assert saved(perch, "region") == {}


@pytest.mark.parametrize("screen", [PHONE, LANDSCAPE], ids=["portrait", "landscape"])
def test_on_a_phone_the_form_stays_on_the_screen_and_gestures_add_no_corners(perch, visit, screen):
    perch.run(SLOW_ROAD)
    page = visit(screen)
    canvas = wait_for_frame(page)
    press(page, "Add zone")
    for part in [canvas, button(page, "Save"), button(page, "Undo")]:
        expect(part).to_be_in_viewport(ratio=0.99)
    mark(page, (0.45, 0.45))
    width = canvas.bounding_box()["width"]
    swipe(page, [(0.8, 0.8), (0.8, 0.2)])
    # The first finger lands on the corner.
    swipe(page, [(0.45, 0.45), (0.35, 0.45)], [(0.65, 0.45), (0.75, 0.45)])
    zoomed = canvas.bounding_box()
    assert zoomed["width"] == pytest.approx(2 * width, rel=0.05)
    swipe(page, [(0.6, 0.6), (0.65, 0.6)])
    assert canvas.bounding_box()["x"] > zoomed["x"] + 10 and corners(page) == near([(0.45, 0.45)])

    mark(page, (0.6, 0.4), (0.55, 0.6))
    screenshot(page, "zoomed")
    press(page, "Zoom out")
    eventually("a smaller picture", lambda: canvas.bounding_box()["width"] < 1.5 * width)
    save(page)
    assert saved(perch, "zone")["zone-1"]["points"] == near([(0.45, 0.45), (0.6, 0.4), (0.55, 0.6)])
