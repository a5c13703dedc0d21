"""Tuning and streams, which go on while the user does other things, in a browser."""

import re

import pytest
from PIL import Image
from view.serving import EXAMPLES

STATUS = "#tuning-status"
SOME_TRIALS = re.compile(r"\. [1-9]\d* trials?\.")


@pytest.mark.slow
def test_a_tuning_run_belongs_to_its_setting(page):
    def tuning_tab(tab):
        return tab.target("gemmini").expect("#code-title", "gemmini").tab("tuning")

    tuning_tab(page).fill("#budget", "0").click("#tune").expect("#notice", "seconds must be")
    page.fill("#budget", "600").click("#tune").expect(STATUS, "Building")
    page.reload().expect("#tune", "Stop")

    page.expect("#trials li:first-child strong", re.compile(r"^1\.0*[1-9]"))
    page.run("document.querySelector('#tune').textContent === 'Stop' && tune.click()")
    page.expect(STATUS, "Lift uses a plan with 1.")
    cycles = re.search(r"[\d,]+", page.texts("#trials li .wide")[0])[0]
    page.tab("timeline").expect("#report", re.compile(f"cycles +{cycles} "))
    page.tab("rewrite").expect("#history > .author", "by the tuned plan")
    page.tab("tuning").target("tpu").expect_no(STATUS, "Lift uses").expect_no("#trials li")

    tuning_tab(page.reload().tab("rewrite")).expect(STATUS, "Lift uses a plan").expect(
        STATUS, SOME_TRIALS
    )
    page.click("#trials li:last-child button").expect("#caption", "Step").expect("#code", "mvin")


@pytest.mark.slow
def test_a_second_tab_leaves_the_first_ones_run_alone(page, visit, gemm):
    page.tab("tuning").fill("#budget", "600").click("#tune").expect(STATUS, "Searching")
    other = visit(gemm).target("simple").expect("#code-title", "simple").tab("tuning")
    other.click("#tune", "Tune").click("#tune", "Stop").expect(
        STATUS, "Stopped. Nothing was chosen"
    )
    other.click("#show-work").click("#work-list button").expect_all("#target", ["c"])
    other.expect("#tune", "Tune").expect("#tuning-tab").expect_no(STATUS, "Stopped")
    count = len(page.texts("#tuning circle"))
    page.expect(f"#tuning circle:nth-of-type({count + 2})").expect(STATUS, "Searching")
    page.click("#tune").expect(STATUS, "The search is stopped").click("#tune")
    page.expect(STATUS, "Stopped. ")


@pytest.mark.slow
def test_a_timed_run_ends_in_finals_even_after_a_restart(visit, serve, tmp_path):
    arguments = EXAMPLES / "gemm.lift", "--target", "c"
    decided = re.compile("Stopped. (Lift uses a plan|Nothing beats)")
    with serve(*arguments, home=tmp_path) as (_, address):
        page = visit(address).expect("#program", "gemm").tab("tuning").fill("#budget", "600")
        page.click("#tune").expect(STATUS, re.compile(r"Searching\. [2-9]"))
    with serve(*arguments, home=tmp_path) as (_, address):
        page.go(address).expect(STATUS, re.compile(r"Stopped. Nothing was chosen.* [2-9]"))
        page.expect("#tuning .trial").click("#tune").expect(STATUS, "Searching").click("#tune")
        page.expect(STATUS, "The search is stopped").expect(STATUS, decided)


@pytest.mark.slow
def test_a_stream_skips_bad_frames_pauses_and_is_its_tabs_own(visit, serve, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for k in range(6):
        Image.new("L", (4, 1), k).save(folder / f"{k}.png")
    for k in (0, 3):
        (folder / f"{k}.png").write_bytes(b"torn")
    (path := tmp_path / "p.lift").write_text(
        "def f(n: Int, frame: [H][W]Int) ="
        ' (n + frame[0][0], Probe("<b>ramp", Generate(4, i => i + n)))'
    )
    status, total = "#stream-status", ".field.next .number"
    with serve(path, "--stream", f"frame={folder}", "--target", "c") as (_, address):
        page = visit(address).tab("stream").expect(status, "Step 0").click("#stream-step")
        page.expect("#stream-fault", "Skipped 1 frame").click("#stream-step")
        page.expect(status, f"Step 1, on {folder / '1.png'}")
        page.expect_all(".field.probe", ["<b>rampprobe0 to 3"])
        read = "return [...arguments[0].getContext('2d').getImageData(0, 0, 4, 1).data]"
        assert page.run(read, page.find(".field.probe canvas"))[::4] == [0, 85, 170, 255]

        other = visit(address).tab("stream").expect(status, "Step 0").click("#stream-run")
        other.expect(status, "the frames have ended").expect_all(total, ["12"])
        other.expect("#stream-fault", re.compile(r"Skipped 2 frames.*0\.png.*3\.png"))
        other.fill("#stream-stride", "0").click("#stream-reset").click("#stream-step")
        other.expect("#notice", "steps at a time must be").expect(status, "Step 0")
        page.reload().expect(status, "Step 1").click("#stream-step").expect_all(total, ["3"])

        page.tab("source").fill("#editor", "def f(n: Int, xs: [2]Int) = (n + 1, xs)")
        page.expect("#types", "[2]Int").tab("stream").expect(status, "Step 0")
        page.click("#stream-run").expect(status, re.compile(r"Step \d\d")).press("x")
        page.expect("#stream-run:enabled").expect(status, re.compile(r"Step \d\d"))


@pytest.mark.slow
def test_a_step_that_never_ends_can_be_given_up(page):
    status, total = "#stream-status", ".field.next .number"
    source = "def f(n: Int, x: Float32) = (n + 1, While(y => y == y && n == 1, y => y * 0.5, x))"
    page.tab("source").fill("#editor", source).expect("#types", "(Int, Float32)")
    page.tab("stream").expect(status, "Step 0").click("#stream-run").expect(status, "Step 1")
    page.click("#stop").expect(status, "It pauses when this step ends").press("x")
    page.expect("#stream-run:enabled").expect_no("#working").click(".field.next")
    page.expect("#field-title", "n: Int").expect(status, "Step 1").expect_all(total, ["1"])
