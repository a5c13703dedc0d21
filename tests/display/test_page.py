"""`lift derive --html`."""

import os
from pathlib import Path

import pytest
from display.pages import read, text, texts

from lift.rewrites.catalogue import Catalogue

GEMM = "gemm.lift --size M=96 --size N=128 --size K=64"
DOT = "dot.lift --target c"
STEP = ".//div[@class='step']"


def saved(name="out.html"):
    return read(Path(name).read_text(encoding="utf-8"))


@pytest.mark.parametrize("target", ["c", "cuda", "opencl-gpu --profile mobile", "tpu"])
def test_the_page_has_what_the_report_has(lift, target):
    report = lift(f"derive {GEMM} --target {target} --html out.html --json").json
    page = saved()
    listings = texts(page, "pre")
    for state in (report["start"], report["steps"][-1]):
        assert state["program"].rstrip() in listings
        assert "\n".join(state["loops"]) in listings
    assert Path("gemm.lift").read_text().rstrip() in listings
    assert lift(f"emit {GEMM} --target {target}").out.rstrip() == listings[-1]
    assert texts(page, "dd") == [stage["choice"] for stage in report["stages"]]
    for shown, step in zip(page.findall(STEP), report["steps"], strict=True):
        assert texts(shown, "span[@class='call']")[0].startswith(step["rule"])
        assert step["reason"] in text(shown)
        if rule := Catalogue().get(step["rule"]):
            assert rule.equation in text(shown)
        new = step["program"] + "\n".join(step["loops"])
        assert all(line.strip() in new for line in texts(shown, "span[@class='came']"))


def test_a_product_reads_as_a_handful_of_ideas(lift):
    page = read(lift(f"derive {GEMM} --target c --html").out)
    titles = [texts(run, "span[@class='title']")[0] for run in page.iterfind(f"{STEP}/../..")]
    assert "Keep a tile in registers" in titles
    assert len(titles) <= 8 < len(page.findall(STEP))


def test_the_page_needs_nothing_else(lift):
    page = read(lift(f"derive {DOT} --html").out)
    places = {f"#{each.get('id')}" for each in page.iterfind(".//*[@id]")}
    assert {link.get("href") for link in page.iter("a")} <= places
    assert not any(word in texts(page, "style")[0] for word in ("url(", "@import"))


@pytest.mark.parametrize(
    "line",
    [
        f"{DOT} --html out.html",
        f"--html out.html {DOT}",
        f"{DOT} --html -o out.html",
        f"--html {DOT} --output out.html",
        f"{DOT} -o out.html",
    ],
)
def test_ways_to_name_the_page(lift, line):
    done = lift(f"derive {line}")
    assert done.out == ""
    assert "wrote out.html" in done.err
    assert text(saved()).strip() == text(read(lift(f"derive {DOT} --html -").out)).strip()


def test_inputs_may_follow_the_page(lift):
    program = "def f(n: Int, xs: [8]Int) = xs >> Take(n)"
    lift("derive p.lift --html out.html n=3 --target c", program=program)
    assert "Take(3)" in text(saved())


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--html gemm.lift", 2, "one .html file"),
        ("--html a.html b.html", 2, "one .html file"),
        ("--html --json", 2, "can't both print"),
        ("-o gemm.lift", 1, "End its name in .html"),
        ("--html missing/out.html", 1, "can't write"),
    ],
)
def test_a_wrong_name_writes_nothing(lift, words, status, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in lift(f"derive {DOT} {words}", status).err
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_a_users_text_stays_text(lift):
    comment, file = "</pre><script>alert(1)</script> {{ 7 * 7 }} größe", "<script>&amp;.lift"
    Path(file).write_text(
        f"// {comment}\nrule mine = xs >> Map(x => 2 * x) ~> xs >> Map(x => x + x)\n"
        "def größe(script: [4]Int) = script >> Map(x => 2 * x)",
        encoding="utf-8",
    )
    Path("s.py").write_text("import lift\nmine = lift.strategies.apply('mine')")
    page = read(lift(f"derive '{file}' --strategy s.py:mine --target c --html").out)
    assert file in texts(page, "header")[0]
    assert comment in text(page.find(STEP))
    assert texts(page, "title") == ["größe for c: a derivation"]


def test_a_file_whose_name_is_not_text(lift):
    name = os.fsdecode(b"\xff.lift")
    Path("dot.lift").rename(name)
    lift(f"derive {name} --target c -o out.html")
    assert "\ufffd.lift" in text(saved())


def test_no_rewrites(lift):
    assert "No rewrites" in text(read(lift(f"derive {DOT} --strategy none --html").out))


def test_a_result_that_cannot_be_lowered_keeps_its_steps(lift):
    program = "def f(xs: [8]Float32) = xs >> Scan(Max, 0)"
    done = lift("derive p.lift --target simple --no-host --html out.html", 1, program)
    assert "the host is ruled out" in done.err
    assert "the host is ruled out" in texts(saved(), "pre")[-1]
    assert saved().findall(STEP)
