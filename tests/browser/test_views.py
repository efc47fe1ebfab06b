"""The grid, the history, the overlays, and the page behind HTTPS and its two tokens."""

import csv
import re
from datetime import datetime, timedelta
from pathlib import Path

from conftest import DESKTOP, PHONE, eventually
from helpers import (
    ROAD,
    SLOW_ROAD,
    STILL,
    button,
    check_accessibility,
    extents,
    fits_width,
    on_both_screens,
    press,
    screenshot,
    wait_for_frame,
)
from playwright.sync_api import expect

TILE = [0xFF, 0xFF, 0x66]
HAS_PICTURE = "(canvas) => canvas.width > 0 && canvas.getContext('2d').getImageData(9, 9, 1, 1).data[3] > 0"


def test_a_grid_of_128_cameras_has_faults_first_and_fetches_only_what_is_in_sight(perch, visit):
    small = "source = 'demo'\nwidth = 96\nfps = 0.5\n"
    cameras = "".join(f"[camera.c{number}]\n{small}" for number in range(126))
    absent = "[camera.yard]\nsource = '/dev/v4l/by-id/absent'\n"
    perch.run(f"{SLOW_ROAD}{cameras}{absent}[scene.only]\nroad = ['objects']\n")
    for screen in [PHONE, DESKTOP]:
        page = visit(screen, expected=["willReadFrequently"])
        tiles = page.locator("#grid-tiles button")
        expect(page.locator("#grid-summary")).to_have_text("128 cameras · 1 with a fault")
        expect(tiles).to_have_count(128)
        expect(tiles.first).to_have_text("yardNot connected")
        expect(tiles.nth(3)).to_have_attribute("value", "c2")
        eventually("a thumbnail", lambda tiles=tiles: tiles.nth(2).locator("canvas").evaluate(HAS_PICTURE))
        with page.expect_request(re.compile("watch=.*c1\\b")) as poll:
            assert fits_width(page)
        assert "c125" not in poll.value.url
        screenshot(page, "grid")
        last = page.get_by_role("button", name="c125")
        last.scroll_into_view_if_needed()
        eventually("the last thumbnail", lambda last=last: last.locator("canvas").evaluate(HAS_PICTURE))

        page.get_by_label("Find a camera").fill("ROA")
        expect(tiles).to_have_text([re.compile(r"road[\d.]+ fps · [\d.]+ ms")])
        check_accessibility(page)
        press(page, tiles)
        wait_for_frame(page)
        chosen = page.locator("#cameras [aria-pressed=true]").bounding_box()
        assert 0 <= chosen["x"] <= page.viewport_size["width"] - chosen["width"]
        page.close()


def test_the_history_filters_past_events_and_plots_their_counts_with_a_csv(perch, visit, monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    ground = "ground = { points = [[0, 0], [1, 0], [1, 1], [0, 1]], metres = [[0, 0], [40, 0], [40, 20], [0, 20]] }\n"
    gate = "line.gate = { points = [[0.27, 0.02], [0.27, 0.98]], inside = [0.9, 0.5] }\n"
    alert = "[alert.passing]\ncamera = 'road'\nline = 'gate'\n"
    perch.run(f"{ROAD}snapshots = true\n{ground}{gate}[camera.stop]\n{STILL}{alert}")
    for screen, zone in [(DESKTOP, "UTC"), (PHONE, "America/Los_Angeles")]:
        page = visit(screen | {"timezone_id": zone})

        def stored(query, page=page):
            return page.request.get(f"{perch.address}api/events?{query}").json()["events"]

        eventually("stored events", lambda: stored("type=alert") and stored("label=bus"))
        # Nothing more is counted, so the figures below can be compared.
        page.request.post(perch.address + "api/command", data={"command": "pause"})
        expect(page.locator("#status")).to_have_text("Paused")
        expect(page.locator("#events")).to_contain_text("at gate")
        expect(page.locator("#events")).not_to_contain_text("· stop")
        press(page, page.locator("#cameras").get_by_role("button", name="stop"))
        expect(page.locator("#events")).not_to_contain_text("· road")
        press(page, page.get_by_role("link", name="History"))
        events, charts = page.locator("#past-events li"), page.locator("#charts figure")
        expect(charts.locator("h3")).to_have_text(["passing", "gate", "Whole picture", "Whole picture"])
        crossing = events.filter(has_text=re.compile(r"went (in|out) at gate · \d+\skm/h")).first
        crossing.scroll_into_view_if_needed()
        expect(crossing.locator("img")).to_have_js_property("naturalWidth", 480)
        screenshot(page, "history")
        check_accessibility(page)
        assert fits_width(page)

        page.locator("#history-camera").select_option("stop")
        expect(charts).to_have_count(1)
        expect(events.filter(has_text="· road")).to_have_count(0)
        page.locator("#history-camera").select_option("road")
        page.locator("#history-label").select_option("stop sign")
        page.get_by_label("Type of event").select_option("alert")
        expect(events).to_have_text([re.compile("stop sign .* set off the alert passing")] * len(stored("type=alert")))
        page.locator("#history-span").select_option("7d")
        expect(page.get_by_label("Period")).to_have_value("day")
        directions = [event["direction"] for event in stored("type=cross")]
        totals = [directions.count("in"), directions.count("out")]
        expect(charts.nth(1).locator(".legend")).to_contain_text("{} in{} out".format(*totals))
        with page.expect_download() as download:
            press(page, page.get_by_role("link", name="Download CSV"))
        rows = list(csv.DictReader(Path(download.value.path()).read_text().splitlines()))
        assert {(row["camera"], row["label"], len(row["start"])) for row in rows} == {("road", "stop sign", 10)}
        assert [sum(int(row[way]) for row in rows if row["name"] == "gate") for way in ("in", "out")] == totals

        page.locator("#history-span").select_option("custom")
        # Times are the device's in any browser.
        local = datetime.fromisoformat(stored("type=alert")[0]["time"]) + timedelta(hours=9)
        page.locator("#history-from").fill(f"{local:%Y-%m-%dT%H:%M}")
        page.locator("#history-to").fill(f"{local + timedelta(minutes=1):%Y-%m-%dT%H:%M}")
        page.get_by_label("Period").select_option("hour")
        covers = f"in whole hours, from {local:%Y-%m-%d %H}:00 to {local + timedelta(hours=1):%Y-%m-%d %H}:00"
        expect(page.locator("#history-covers")).to_have_text(covers)
        expect(events.first).to_contain_text(f"{local:%Y-%m-%d %H:%M:%S}")
        page.locator("#history-from").fill("")
        page.locator("#history-to").fill("2020-01-02T08:00")
        expect(page.locator("#past-status")).to_have_text("No event matches.")
        expect(page.locator("#charts-status")).to_have_text("Nothing was counted in this time.")
        page.close()


def test_tiles_and_motion_are_overlays(perch, visit):
    perch.run(f"{SLOW_ROAD}tiles = [2, 1]\nmotion = true\n")
    # Magenta at half strength, over any of the scene's colours.
    has_motion = """(canvas) => {
      const { width, height, data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      let tinted = 0;
      for (let at = 0; at < width * height; at++) {
        const weaker = Math.min(data[at * 4], data[at * 4 + 2]);
        if (weaker > 127 && data[at * 4 + 1] < weaker - 95) tinted++;
      }
      return tinted > 0.01 * width * height;
    }"""
    for screen in [DESKTOP, PHONE]:
        page = visit(screen, expected=["willReadFrequently"])
        canvas = wait_for_frame(page, "clock")
        assert not canvas.evaluate(has_motion) and extents(canvas, TILE) == [None]
        page.get_by_label("Tiles").check()
        eventually("a tile's edge", lambda canvas=canvas: extents(canvas, TILE, slack=12)[0])
        page.get_by_label("Motion").check()
        eventually("tinted motion", lambda canvas=canvas: canvas.evaluate(has_motion))
        screenshot(page, "overlays")
        page.close()


@on_both_screens
def test_over_https_a_wrong_token_gets_a_readable_page_and_the_view_only_one_no_controls(perch, visit, screen):
    perch.address = perch.address.replace("http", "https")
    web = "https = true\ntoken = 'a-token-for-the-test'\nview_token = 'a-token-for-an-audience'"
    zone = "zone.all.points = [[0, 0], [1, 0], [1, 1], [0, 1]]\n"
    perch.run(f"{SLOW_ROAD}{zone}[scene.on]\nroad = ['objects']\n[scene.off]\n", web=web)
    page = visit(screen | {"ignore_https_errors": True}, "?token=wrong", expected=["status of 401"])
    expect(page.get_by_role("heading")).to_have_text("This page needs the device's token")
    screenshot(page, "token")
    check_accessibility(page)
    page.get_by_label("Token").fill("a-token-for-an-audience")
    press(page, "Open")
    wait_for_frame(page)
    assert page.url == perch.address
    expect(page.locator("#access")).to_be_visible()
    expect(page.locator("#counts")).to_contain_text(re.compile(r"[1-9]inside"))
    expect(page.locator("button:visible:enabled:not(#events *)")).to_have_text(["Full screen"])
    screenshot(page, "view-only")

    page.goto(perch.address + "?token=a-token-for-the-test")
    press(page, "Pause")
    expect(button(page, "Resume")).to_be_visible()
