"""The page, in headless Chromium, against a real `lift view`."""

import os
import re
from pathlib import Path

import pytest
from view.serving import EXAMPLES, QUIET, chromium, served

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not chromium(), reason="there is no chromium on PATH")
expect = playwright.expect

PATIENCE_MS = 90_000
CURRENT = "#history [aria-selected=true]"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    environment = os.environ | {"LIFT_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
    with served(EXAMPLES / "gemm.lift", "--size", "M=32", "--target", "c", env=environment) as (
        _,
        url,
    ):
        yield url


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium(), args=QUIET)


@pytest.fixture
def page(browser, address):
    """The test fails if a script does, if the policy blocks anything, or if it asks elsewhere."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
    expect.set_options(timeout=PATIENCE_MS)
    page.set_default_timeout(PATIENCE_MS)
    home = address.partition("?")[0]
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "422" in message.text or faults.append(message.text))
    page.on("request", lambda request: home in request.url or faults.append(request.url))
    page.goto(address)
    expect(page.locator("#history")).to_contain_text("by the compiler")
    expect(page.locator("#program")).to_contain_text("def gemm")
    yield page
    page.close()
    assert not faults


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def selection(page):
    return "".join(page.locator("#program .selected").all_text_contents())


def test_with_the_keyboard_alone(page, lift):
    program, current = page.locator("#program"), page.locator(CURRENT)
    press(page, "ArrowDown")
    assert selection(page) == "A"
    press(page, *["ArrowRight", "ArrowDown", "ArrowDown"] * 2)
    assert selection(page) == "Zip(Arow, Bcol) >> Map(Mul)"
    press(page, "ArrowUp", "/")
    expect(page.locator("#selected")).to_have_text("Float32")
    page.keyboard.type("partial-red")
    press(page, "Enter")
    expect(page.locator("#offers .apply").first).to_be_focused()
    press(page, *["ArrowDown"] * page.locator("#offers .apply").count(), "5", "Enter")
    expect(page.locator("#notice")).to_contain_text("partial-reduce doesn't apply")
    press(
        page,
        "r",
        *["ArrowDown"] * page.locator("#offers .apply").count(),
        "Backspace",
        "4",
        "Enter",
    )
    expect(program).to_contain_text("Split(4)")
    expect(page.locator("#notice")).to_be_empty()

    press(page, "Control+z")
    expect(program).not_to_contain_text("Split(4)")
    press(page, "Control+y")
    expect(current).to_contain_text("partial-reduce(n=4)")
    press(page, "d")
    expect(page.locator("#code")).to_contain_text("lift_run")
    expect(program).to_contain_text("Fold")
    with page.expect_download() as download:
        press(page, "Control+s")
    download.value.save_as(Path(download.value.suggested_filename))
    command = page.locator("#saved-command").inner_text().removeprefix("lift ")
    assert lift(f"{command} --check --json").json["rewrites"] > 2

    press(page, "Escape", "?")
    expect(page.get_by_role("dialog", name="Keys")).to_contain_text("The first child")


def test_the_compilers_steps_and_a_branch_from_one(page):
    program, caption = page.locator("#program"), page.locator("#caption")
    page.get_by_role("button", name="Forward").click()
    expect(caption).to_contain_text("Steps 1–2")
    expect(page.locator("#loops [data-sign]").first).to_be_visible()
    page.locator(f"{CURRENT} .twisty").click()
    page.get_by_role("treeitem", name="index-form").click()
    expect(program).to_contain_text("let t =")
    program.get_by_text("Fold", exact=True).click()
    page.get_by_role("button", name="Apply unroll", exact=True).click()
    expect(page.locator("#program .ins")).to_have_text(["FoldUnroll"])
    expect(page.locator("#history .branch")).to_contain_text("unroll")
    page.get_by_role("button", name="Measure").click()
    expect(page.locator("#measured")).to_contain_text(re.compile(r"\d [nµm]s"))

    page.reload()
    expect(program).to_contain_text("FoldUnroll")
    press(page, "Home")
    page.get_by_role("button", name="Apply map-interchange").click()
    expect(program).to_contain_text("Transpose")
    page.get_by_label("Size M").fill("7")
    press(page, "Enter")
    expect(program).to_contain_text(re.compile(r"\[7\]\[64\].*Transpose"))


def test_editing_errors_and_a_wrong_rule(page):
    markup = "<img src=x onerror=alert(1)>"
    page.get_by_role("tab", name="Source").click()
    page.locator("#editor").fill(f"// 😀 {markup}\ndef f(xs: [M]Int) = xs >> Revrese")
    expect(page.locator("#types")).to_contain_text("Did you mean Reverse?")
    expect(page.locator("#underlay mark")).to_have_text("Revrese")
    page.get_by_role("button", name="Show the place").click()
    page.keyboard.type("Reverse")
    expect(page.locator("#types")).to_contain_text("[32]Int")
    page.keyboard.insert_text(f"\n// {markup}\nrule idle = xs >> Reverse ~> xs")
    expect(page.locator("#verdicts .badge")).to_have_text("refuted")
    expect(page.locator("#verdicts .outcome")).to_have_count(2)
    page.get_by_role("tab", name="Rewrite").click()
    expect(page.locator("[data-rule=idle].applies")).to_contain_text(f"refuted{markup}")
    expect(page.locator("main img")).to_have_count(0)


def test_layouts_and_the_graph(page):
    page.get_by_role("tab", name="Layouts").click()
    page.get_by_role("button", name="Interleaving").click()
    cells = page.locator("#layouts figure").last.locator(".cell")
    expect(cells).to_have_text([str(4 * row + column) for column in range(4) for row in range(3)])
    page.get_by_role("button", name="Play").click()

    page.get_by_role("tab", name="Graph").click()
    page.locator("#graph-rules").fill("map-interchange, dot")
    press(page, "Enter")
    expect(page.locator("#graph circle")).to_have_count(5)
    page.locator("#graph circle").last.click()
    way = page.locator("#graph-way li").all_text_contents()
    page.get_by_role("button", name="Open", exact=True).click()
    expect(page.locator("#history .branch .name")).to_have_text(way)


def test_an_accelerators_timeline_and_a_tuning_run(page):
    page.locator("#target").select_option("simple")
    page.get_by_role("tab", name="Timeline").click()
    expect(page.locator(".legend")).to_contain_text("MVMul")
    page.locator("#timeline").focus()
    press(page, "ArrowRight")
    expect(page.locator("#instruction")).to_contain_text("from 0: Load")

    page.get_by_role("tab", name="Tuning").click()
    page.locator("#budget").fill("600")
    page.get_by_role("button", name="Tune", exact=True).click()
    expect(page.locator("#tuning .trial").first).to_be_attached()
    page.locator("#tune").click()
    expect(page.locator("#tuning-status")).to_contain_text("Stopped")
    page.locator("#trials button").first.click()
    expect(page.locator("#history")).to_contain_text("by the tuner")
    expect(page.locator("#code")).to_contain_text("MVMul")
