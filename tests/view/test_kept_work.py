"""The user's work through reloads, errors, changes of setting and restarts, in a browser."""

import re
import shutil
from pathlib import Path

import pytest
from view.browsing import eventually
from view.serving import EXAMPLES

CURRENT = "#history [aria-selected=true]"
GEMM = (EXAMPLES / "gemm.lift").read_text()
TIME = re.compile(r"\d [nµm]s")


def set_size(page, name, value):
    return page.fill(f"[aria-label='Size {name}']", value)


def looks(page):
    return page.run("return document.documentElement.style.cssText")


def test_every_branch_survives_reloads_and_an_error(page, visit, gemm):
    page.click("#forward").expect("#caption", "Steps 1–2").expect("#loops [data-sign]")
    page.click(f"{CURRENT} .twisty").click("[role=treeitem]", "index-form")
    page.expect("#program", "let t =").apply("unroll").press("HOME")
    page.apply("map-reduce-fusion").press("p").apply("map-interchange")
    page.press("m", "t", "+").expect("#measured", TIME)
    kept = {part: page.texts(part) for part in ("#history", CURRENT, "#measured", "#program")}
    style = looks(page)
    assert len(page.texts("#history .branch")) == 3

    def expect_it_all():
        for part, texts in kept.items():
            page.expect_all(part, texts)
        assert looks(page) == style != ""

    page.reload(times=2)
    expect_it_all()
    page.tab("source").fill("#editor", f"{GEMM} >>").reload()
    page.expect_all("#editor", [f"{GEMM} >>"]).expect("#types", "ends too soon").tab("rewrite")
    expect_it_all()
    page.tab("source").fill("#editor", f"// A comment\n{GEMM}").expect("#types", "Inputs")
    set_size(page.tab("rewrite"), "M", "many").expect("#notice", "the size M must be a whole")
    expect_it_all()

    other = visit(gemm).expect("#history", "by the compiler").expect_no("#history .branch")
    assert looks(other) == ""
    other.click("#show-work").expect("#work-list li:first-child", "3 steps by hand, 1 measurement")
    other.click("#work-list button").expect_all("#history", kept["#history"])


def test_a_duplicated_tab_goes_its_own_way(page):
    name = "return sessionStorage.tab"
    first = page.run(name)
    assert page.reload().run(name) == first
    handles = set(page.driver.window_handles)
    # Like a duplicate, a window that a page opens starts with a copy of its storage.
    page.run("window.copy = open(location.href)")
    eventually(lambda: page.run("return copy.document.title.includes('gemm')"))
    assert page.run("return copy.sessionStorage.tab") not in (first, None)
    page.run("copy.close()")
    eventually(lambda: set(page.driver.window_handles) == handles)


@pytest.mark.slow
def test_hand_steps_follow_a_change_of_setting_or_are_named(page):
    hand = "#history .branch .name.mono"
    page.apply("split-join").apply("map-reduce-fusion").click("#finish")
    page.expect("#history .branch", "by the compiler, from here").expect("#program", "Generate")
    steps = page.texts(hand)
    assert steps == ["split-join(n=2)", "map-reduce-fusion"]

    set_size(page, "M", "6").expect("#program", re.compile(r"\[6\]\[64\].*Generate"))
    page.expect_all(hand, steps).expect(f".branch {CURRENT.split()[1]}").expect_no("#notice *")

    set_size(page, "M", "7").expect("#notice", re.compile(r"1 step of yours.*split-join\(n=2\)"))
    page.expect_all(hand, [f"{steps[0]} can't be repeated", steps[1]])
    page.expect("#program", re.compile(r"\[7\]\[64\].*Generate"))

    # The step is tried again, even if the page is reloaded before that is done.
    set_size(page, "M", "8").target("cuda").reload()
    page.expect("#program", re.compile(r"\[8\]\[64\].*Generate(Global|Group)"))
    page.expect_all(hand, steps).expect("#history .branch", "by the compiler, from here")

    set_size(page, "M", "9").expect("#notice", "1 step").click("#history .refused")
    page.click("#caption button", "Forget").expect_all(hand, steps[1:])


def test_a_branch_finds_its_step_again_after_a_setting_that_lacks_it(page):
    page.click("#forward").expect("#caption", "Steps 1–2").apply("unroll")
    page.tab("source").fill("#editor", "def f(x: Int) = x").expect("#notice", "1 step of yours")
    page.reload().fill("#editor", GEMM.replace("gemm", "other")).tab("rewrite")
    page.expect("#program", re.compile("other.*Unroll", re.S)).expect_no("#history .refused")
    page.expect("#caption", "Step 3")


@pytest.mark.slow
def test_a_restart_of_the_server(visit, serve, tmp_path):
    path = Path(shutil.copy(EXAMPLES / "gemm.lift", tmp_path))
    edited = f"// Mine\n{GEMM}"
    with serve(path, "--target", "c", home=tmp_path) as (_, address):
        first, second = visit(address), visit(address)
        second.apply("map-reduce-fusion")
        first.tab("source").fill("#editor", edited).tab("rewrite").apply("map-interchange")
        first.press("t", "m").expect("#measured", TIME)
        measured = first.texts("#measured")
        first.click("#show-work").expect("#work-list")
    shutil.rmtree(tmp_path / "cache")
    with serve(path, "--target", "c", home=tmp_path) as (_, address):
        new = visit(address).expect("#notice", "is back: an edited source, 1 step by hand")
        new.expect(CURRENT, "map-interchange").expect_all("#measured", measured)
        assert looks(new) == looks(first) != ""
        new.press("p").click("#show-work").expect("#work-list", "this tab")
        assert len(new.texts("#work-list li")) == 2
        second.go(address).expect(CURRENT, "map-reduce-fusion")
        second.click("#show-work").click("#afresh").expect(CURRENT, "As it is written")


@pytest.mark.slow
def test_a_restart_with_another_file_and_other_sizes(visit, serve, tmp_path):
    path = Path(shutil.copy(EXAMPLES / "gemm.lift", tmp_path))
    edited = f"// Mine\n{GEMM}"
    with serve(path, "--target", "c", home=tmp_path) as (_, address):
        first = visit(address).tab("source").fill("#editor", edited)
        first.tab("rewrite").apply("map-interchange")
    path.write_text(changed := GEMM.replace("gemm", "product"))
    with serve(path, "--target", "c", "--size", "M=5", home=tmp_path) as (_, address):
        first.go(address).expect("#notice", "gemm.lift has changed")
        first.expect("#program", re.compile(r"product\(A: \[5\].*Transpose"))
        first.tab("source").expect_all("#editor", [changed])
        first.click("#unshelve", "Back to my edits").expect_all("#editor", [edited])


@pytest.mark.slow
def test_edits_after_the_server_has_ended_and_a_file_that_changes_under_it(visit, serve, tmp_path):
    path = Path(shutil.copy(EXAMPLES / "gemm.lift", tmp_path))
    edited = f"// Mine\n{GEMM}"
    with serve(path, "--target", "c", home=tmp_path) as (_, address):
        first = visit(address).expect("#program", "gemm")
    first.tab("source").fill("#editor", edited).expect("#types", "doesn't answer")
    with serve(path, "--target", "c", home=tmp_path) as (_, address):
        new = visit(address).expect_all("#editor", [edited])
        path.write_text(changed := GEMM.replace("gemm", "product"))
        new.reload().expect_all("#editor", [changed]).expect("#types", "product")
        new.click("#unshelve").expect_all("#editor", [edited])


def test_no_text_that_is_set_aside_replaces_another(page):
    texts = [f"// {k}\n{GEMM}" for k in range(3)]
    page.tab("source")
    for text in texts:
        page.fill("#editor", text).click("#shelve").expect_all("#editor", [GEMM])
    page.reload()
    for text in [*reversed(texts), texts[-1]]:
        page.click("#unshelve").expect_all("#editor", [text])


@pytest.mark.slow
def test_work_that_is_too_large_for_the_browser(page, visit, gemm):
    crowd = """for (let size = 2 ** 23, k = 0; size > 99; )
      try { sessionStorage.setItem(k++, "x".repeat(size)) } catch { size = Math.floor(size / 2) }"""
    page.run(crowd)
    text = f"// {'long ' * 2000}\n{GEMM}"
    page.tab("source").fill("#editor", text).reload().expect_all("#editor", [text])
    visit(gemm).click("#show-work").click("#work-list button").expect_all("#editor", [text])


def test_work_of_version_1_opens(page):
    text = (Path(__file__).parents[1] / "data" / "explorer-work-v1.json").read_text()
    save = """const token = new URLSearchParams(location.search).get("token");
      const route = `/${token}/work/save?tab=old&summary=a+sample`;
      return fetch(route, { method: "POST", body: arguments[0] }).then(({ ok }) => ok)"""
    page.run(save, text)
    page.click("#show-work").expect("#work-list li:first-child", "a sample")
    page.click("#work-list button").expect(CURRENT, "map-interchange")
    page.expect("#program", "Transpose").expect("#history .branch", "map-reduce-fusion")
