"""The stream debugger: its answers, its pictures, and its tab in a browser."""

import base64
import io
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from view.serving import QUIET, chromium, served

from explore.view.pictures import picture

PROGRAM = """def f(total: [H][W]Float32, frame: [H][W]Float32, k: Int) =
  let twice = Probe("<b>twice", frame >> Map2D(Mul(2))) in
  let corner = total[0][k + Int(frame[0][0])] in
  (MMAdd(total, twice), corner)"""
FRAMES = np.arange(1, 4).reshape(3, 1, 1) * np.eye(2, 3)


def pixels(shown):
    return np.array(Image.open(io.BytesIO(base64.b64decode(shown["png"]))))


@pytest.fixture
def frames(tmp_path):
    np.save(path := tmp_path / "frames.npy", FRAMES)
    return f"frame={path}"


def test_the_graph_and_its_values(explorer, frames):
    ask = partial(explorer(PROGRAM, values=[frames], is_stream=True), sizes={"k": "0"})
    assert "error" not in ask("check")
    fields = ask("stream", count=0)["fields"]
    assert [(f["kind"], f["name"], f["sources"], len(f["pictures"])) for f in fields] == [
        ("state", "total", [], 1),
        ("input", "frame", [], 1),
        ("constant", "k", [], 1),
        ("probe", "<b>twice", [1], 0),
        ("next", "total", [0, 3], 0),
        ("output", "corner", [0, 1, 2], 0),
    ]
    ranges = [f["pictures"][0]["range"] for f in ask("stream", count=2)["fields"]]
    assert ranges == ["0 to 2", "0 to 2", "0", "0 to 4", "0 to 6", "0.0"]
    failed = ask("stream", count=1)
    assert (failed["steps"], failed["error"]["message"]) == (
        2,
        "index 3 is out of range for length 3",
    )
    assert ask("stream", count=1)["ended"]
    assert ask("stream", count=1, reset=True)["fields"][4]["pictures"][0]["range"] == "0 to 2"


def test_a_file_that_cannot_be_read_is_passed_over(explorer, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for k in range(3):
        Image.new("L", (1, 1), 10**k).save(folder / f"{k}.png")
    (folder / "1.png").write_bytes(b"torn")
    np.save(gains := tmp_path / "gains.npy", [1, 2, 3])
    program = "def f(s: Int, frame: [H][W]Int, gain: Int) = (s, frame[0][0] * gain)"
    ask = explorer(program, values=[f"frame={folder}", f"gain={gains}"], is_stream=True)
    assert ask("stream", count=3)["error"]["message"].endswith("cannot identify image file")
    assert ask("stream", count=1)["fields"][-1]["pictures"][0]["range"] == "300"


def test_pictures():
    assert_array_equal(pixels(picture([[2, 4, 12]], 9))[0, :, 0], [0, 51, 255])
    blue, black, orange, magenta = pixels(picture([-1, 0, 1, np.nan], 9))[0]
    assert (blue.argmax(), black.max(), orange.argmax(), list(magenta)) == (2, 0, 0, [255, 0, 255])
    photograph = np.random.default_rng(0).integers(0, 200, (6, 7, 3))
    assert_array_equal(pixels(picture(photograph, 9)), photograph)
    for shape, size in [((900, 300), (90, 30)), ((2, 900), (2, 90)), ((4, 5, 6), (12, 14))]:
        assert pixels(picture(np.ones(shape, bool), 90)).shape[:2] == size
    assert picture(np.zeros((0, 3)), 9) == {"range": "empty"}
    assert "logarithmic" in picture([1] * 20 + [1e9], 99)["key"]


@pytest.mark.skipif(not chromium(), reason="there is no chromium on PATH")
def test_step_run_stop_and_reset_in_a_browser(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    expect, faults = playwright.expect, []
    expect.set_options(timeout=90_000)
    (path := tmp_path / "p.lift").write_text(
        'def f(n: Int, xs: [4]Float32) = (n + 1, Probe("<b>ramp", Generate(4, i => i + n)))'
    )
    with served(path, "--target", "c") as (_, url), playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium(), args=QUIET).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.goto(url)
        page.click("#stream-tab-button")
        status, probe = page.locator("#stream-status"), page.locator(".field.probe")
        page.click("#stream-step")
        expect(probe).to_have_text("<b>rampprobe0 to 3")
        read = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 4, 1).data]"
        assert probe.locator("canvas").evaluate(read)[::4] == [0, 85, 170, 255]
        page.click("#stream-run")
        expect(status).not_to_contain_text("Step 1.")
        page.click("#stream-stop")
        page.click("#stream-reset")
        expect(status).to_contain_text("Step 0.")
        expect(page.locator("#stream-run")).to_be_enabled()
    assert not faults
