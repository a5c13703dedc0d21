"""What each panel is told, against the commands, NumPy and the rules themselves."""

import json
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from backends import SMALL_EXAMPLES
from gpu.conftest import cuda, nvrtc  # noqa: F401 - they are fixtures
from numpy.lib.stride_tricks import sliding_window_view
from view.serving import EXAMPLES

from explore.view import timeline
from lift import LiftError

WRONG = """rule drop-reverse = xs >> Map(f) >> Reverse ~> xs >> Map(f)
rule reverse-first = xs >> Map(f) >> Reverse ~> xs >> Reverse >> Map(f)
def f(xs: [N]Float32) = xs >> Map(x => x + 1) >> Reverse
"""


def text(lines, kind=""):
    return "\n".join("".join(part for part, own in line if kind in own) for line in lines)


def place_of(view, excerpt):
    program = text(view["program"])
    return next(p for p in view["places"] if program[p["start"] : p["end"]] == excerpt)


def offers_at(ask, excerpt, **fields):
    path = place_of(ask("show", since=0, **fields), excerpt)["path"]
    return {rule["name"]: rule for rule in ask("offers", path=path, **fields)["rules"]}


def steps_of(line):
    return [each["step"] for each in line["steps"]]


def test_types_and_sizes(explorer):
    checked = explorer("gemm")("check", sizes={"M": "5", "N": " "})
    assert [each["type"] for each in checked["inputs"]] == ["[5][64]Float32", "[64][64]Float32"]
    assert checked["result"] == {"declared": "[M][N]Float32", "type": "[5][64]Float32"}
    assert {f["name"]: f["value"] for f in checked["fields"]} == {"M": "5", "K": "64", "N": "64"}


def test_untyped_inputs_have_shapes(explorer):
    checked = explorer("dense")("check", sizes={"W": "3x7", "gone": "9"})
    assert {f["name"]: f["value"] for f in checked["fields"]} == {"W": "3x7", "B": "3", "X": "7"}


def test_a_field_is_offered_for_the_value_that_is_missing(explorer):
    ask = explorer("def f(n: Int, xs: [N]Int) = xs >> Split(n)")
    checked = ask("check")
    assert "n is missing" in checked["error"]["message"]
    assert {"name": "n", "kind": "value", "value": ""} in checked["fields"]
    assert ask("check", sizes={"n": "16"})["result"]["type"] == "[4][16]Int"


def test_an_error_has_its_place(explorer):
    source = "// größe 😀\ndef f(xs: [N]Int) = xs >> Mpa(Neg)"
    error = explorer("dot")("check", source=source)["error"]
    assert source[error["start"] : error["end"]] == "Mpa"
    assert (error["file"], error["place"]) == ("dot.lift", "dot.lift:2:27")


def test_data_gives_the_sizes_until_its_input_is_edited_away(explorer, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 5), np.float32))
    ask = explorer("gemm", values=[f"A={tmp_path / 'a.npy'}"])
    assert ask("check")["result"]["type"] == "[3][64]Float32"
    assert ask("check", source="def f(xs: [N]Int) = xs")["result"]["type"] == "[64]Int"


def test_each_rule_applies_or_says_why_not(explorer):
    ask = explorer("def f(xs: [7]Float32) = xs >> Map(Exp) >> Reduce(Sub, 0) ")
    rules = offers_at(ask, "xs >> Map(Exp) >> Reduce(Sub, 0.0)")
    assert rules["map-reduce-fusion"]["standing"] == "applies"
    assert "not proved associative" in rules["partial-reduce"]["why"]
    assert rules["reduce-reverse"]["why"].endswith("needs Reverse, where this has Map")
    assert rules["split-join"]["elsewhere"] == [[2]]
    assert all(rule["standing"] == "applies" or rule["why"] for rule in rules.values())
    for rule in rules.values():
        for parameters in rule.get("options", ()):
            step = {"rule": rule["name"], "at": rule["at"], "parameters": parameters}
            assert ask("follow", steps=[step])["refusal"] is None


def test_a_rule_applies_at_the_selection_and_its_change_is_marked(explorer):
    ask = explorer("def f(A: [4][6]Float32) = A >> Map(row => Sum(row >> Map(Exp)) + row[0])")
    rule = offers_at(ask, "row >> Map(Exp)")["split-join"]
    assert {"n": 2} in rule["options"]
    assert all(6 % option["n"] == 0 for option in rule["options"])
    view = ask(
        "show", steps=[{"rule": "split-join", "at": rule["at"], "parameters": {"n": 2}}], since=0
    )
    assert "row >> Split(2) >> Map(Map(Exp)) >> Join" in text(view["program"])
    assert "Split" in text(view["program"], "ins")
    assert "def" not in text(view["program"], "ins")
    assert place_of(view, "row >> Split(2)")["type"] == "[3][2]Float32"


def test_steps_are_followed_as_far_as_they_apply(explorer):
    steps = [{"rule": "map-reduce-fusion"}, {"rule": "split-join", "parameters": {"n": 5}}]
    answer = explorer("gemm")("follow", steps=steps)
    assert [each["label"] for each in answer["steps"]] == ["map-reduce-fusion"]
    assert "split-join doesn't apply" in answer["refusal"]["message"]


@pytest.mark.parametrize(("name", "target"), [("gemm", "c"), ("blur", "cuda"), ("mlp", "simple")])
def test_the_derivation_is_the_compilers(explorer, lift, name, target):
    line = explorer(name, target=target)("derive")
    expected = lift(f"derive {name}.lift --target {target} --json").json["steps"]
    assert sum(run["count"] for run in line["runs"]) == len(expected) > len(line["runs"])
    # Another session has to repeat the steps, as a worker does that has just started.
    ask, steps = explorer(name, target=target), steps_of(line)
    for count, step in enumerate(expected, 1):
        view = ask("show", steps=steps[:count], since=count - 1)
        assert text(view["program"]) == step["program"].rstrip("\n")
        assert text(view["loops"]).splitlines() == step["loops"]
    sizes = " ".join(f"--size {field['name']}=64" for field in ask("check")["fields"])
    emitted = lift(f"emit {name}.lift --target {target} {sizes}").out
    assert text(ask("code", steps=steps)["lines"]) == emitted.rstrip("\n")


@pytest.mark.parametrize("example", SMALL_EXAMPLES, ids=lambda path: path.stem)
def test_every_example_opens(explorer, example):
    ask = explorer(example.stem)
    assert "error" not in ask("check")
    assert ask("show", since=0)["estimate"]["cycles"] > 0
    assert any(rule["standing"] == "applies" for rule in ask("offers", path=[])["rules"])


def test_the_colours_keep_the_text(explorer):
    source = "\n// 😀 <b>&amp;\n\tdef f(x: Int) = Abs(x) $ 'unfinished"
    lines = explorer("dot")("colours", source=source)["lines"]
    assert text(lines) == source
    assert [text(lines, kind).strip() for kind in ("nb", "kt")] == ["Abs", "Int"]


def test_a_plan_is_the_first_line_and_the_default_finishes(explorer):
    ask = explorer("gemm", plan=Path(__file__).parents[1] / "data" / "gemm-plan-v1.json")
    assert ask("derive")["author"] == "the plan gemm-plan-v1.json"
    hand = {"steps": [{"rule": "map-interchange"}], "finish": True}
    assert ask("derive", **hand) == explorer("gemm")("derive", **hand)


def test_a_users_strategy_and_the_compiler_after_a_step_by_hand(explorer, tmp_path):
    script = tmp_path / "mine.py"
    script.write_text("from lift.strategies import *\nmine = apply('map-reduce-fusion')\n")
    line = explorer("gemm", choice=f"{script}:mine")(
        "derive", steps=[{"rule": "map-interchange"}], finish=True
    )
    assert [each["label"] for each in line["steps"]] == ["map-reduce-fusion"]


@pytest.mark.parametrize(
    ("name", "target", "sizes"), [("gemm", "c", {"M": "9"}), ("dense", "simple", {"W": "5x40"})]
)
def test_the_saved_plan_replays_by_the_command_that_is_shown(explorer, lift, name, target, sizes):
    ask = explorer(name, target=target)
    steps = steps_of(ask("derive", sizes=sizes))
    saved = ask("plan", steps=steps, sizes=sizes)
    Path(saved["name"]).write_text(saved["plan"])
    assert len(json.loads(saved["plan"])["steps"]) == len(steps)
    report = lift(f"{shlex.join(shlex.split(saved['command'])[1:])} --check --json").json
    assert (report["rewrites"], report["target"]) == (len(steps), target)


def test_a_file_that_changes_under_the_server(explorer, tmp_path):
    old, new = "def f(xs: [N]Int) = xs", 'import "lib.lift"\ndef f(xs: [N]Int) = twice(xs[0])'
    ask = explorer(old)
    (tmp_path / "lib.lift").write_text("def twice(x) = x + x")
    (tmp_path / "p.lift").write_text(new)
    assert ask("opening")["source"] == new
    assert ask("plan", source=new)["edited"] is None
    assert ask("plan", source=old)["edited"]


def test_the_command_runs_where_the_downloads_are(explorer, lift, tmp_path, monkeypatch):
    Path("lib.lift").write_text("def twice(x) = x + x")
    Path("mine.lift").write_text("rule undo = xs >> Reverse >> Reverse ~> xs")
    np.save("xs.npy", np.arange(3))
    source = 'import "lib.lift"\ndef f(xs: [N]Int) = xs >> Reverse >> Reverse >> Map(twice)'
    ask = explorer(source, values=["xs=xs.npy"], rules=(Path("mine.lift"),))
    edited = source.replace("(twice)", "(twice >> twice)")
    texts = {"0 2 4": source, "0 4 8": edited, "2 1 0": "def f(xs: [N]Int) = xs >> Reverse"}
    steps = [[{"rule": "undo"}], [{"rule": "undo"}], []]
    saves = [ask("plan", source=t, steps=s) for t, s in zip(texts.values(), steps, strict=True)]
    assert [each["home"] for each in saves] == [None, str(tmp_path), None]
    (tmp_path / "downloads").mkdir()
    monkeypatch.chdir("downloads")
    for (expected, text), saved in zip(texts.items(), saves, strict=True):
        Path(saved["name"]).write_text(saved["plan"])
        if saved["edited"]:
            Path(saved["home"] or "", saved["edited"]).write_text(text)
        lift(f"{saved['command'].removeprefix('lift ')} -o out.npy")
        assert " ".join(map(str, np.load("out.npy"))) == expected


def test_a_setting_keeps_its_key_unless_its_derivations_change(explorer):
    ask, source = explorer("gemm"), (EXAMPLES / "gemm.lift").read_text()
    key = ask("check")["key"]
    assert key == ask("check", source=f"// note\n{source}", sizes={"M": "64"})["key"]
    changes = [{"sizes": {"M": "8"}}, {"target": "tpu"}, {"target": "cuda"}]
    changes += [{"source": f"{source}rule a = x + 0 ~> x"}]
    others = [ask("check", **change)["key"] for change in changes]
    others += [explorer("gemm", choice="none")("check")["key"]]
    assert len({key, *others}) == 6


@pytest.mark.parametrize(("name", "target"), [("gemm", "gemmini"), ("mlp", "tpu"), ("mlp", "c")])
def test_no_two_runs_look_alike(explorer, name, target):
    runs = explorer(name, target=target)("derive")["runs"]
    assert len({(run["title"], run["aside"]) for run in runs}) == len(runs)


def test_a_bad_field_is_called_by_its_label(explorer, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 5), np.float32))
    ask = explorer("gemm", values=[f"A={tmp_path / 'a.npy'}"])
    assert ask("check", sizes={"M": "4"})["error"]["message"].endswith("contradicts the size M=4")
    message = explorer("dense")("check", sizes={"W": "big"})["error"]["message"]
    assert message.startswith("the shape W must be")


@pytest.mark.slow
def test_a_step_before_quantising_is_checked_against_the_interpreter(explorer):
    ask = partial(explorer("gemm", target="gemmini"), sizes=dict.fromkeys("MNK", "16"))
    written, last = ask("measure"), ask("measure", steps=steps_of(ask("derive")))
    assert (written["hosted"], last["ratio"]) == (1, 1)
    assert written["ratio"] == pytest.approx(written["cost"] / last["cost"])
    source = (EXAMPLES / "gemm.lift").read_text() + "rule less = x * y ~> x - y"
    with pytest.raises(LiftError, match="its result is wrong"):
        ask("measure", source=source, steps=[{"rule": "less"}])


@pytest.mark.usefixtures("cuda")
def test_measuring_on_cuda(explorer):
    ask = explorer(WRONG, target="cuda")
    measured = ask("measure", steps=steps_of(ask("derive")))
    assert measured["cost"] > 0
    assert not measured["simulated"]
    with pytest.raises(LiftError, match="its result is wrong"):
        ask("measure", steps=[{"rule": "drop-reverse"}])


def test_a_wrong_rule_is_refuted_kept_from_searches_and_caught_by_measuring(explorer):
    ask = explorer(WRONG)
    assert ask("check")["rules"] == ["drop-reverse", "reverse-first"]
    verdict = ask("verdict", rule="drop-reverse")
    sides = [json.loads(verdict["counterexample"][side]["result"]) for side in ("left", "right")]
    assert verdict["status"] == "refuted"
    assert sides[0] == sides[1][::-1] != sides[1]
    with pytest.raises(LiftError, match="drop-reverse is wrong"):
        ask("graph", depth=1, limit=50, rules="")
    with pytest.raises(LiftError, match="its result is wrong"):
        ask("measure", steps=[{"rule": "drop-reverse"}])
    assert ask("measure", steps=[{"rule": "reverse-first"}])["cost"] > 0


def test_each_program_of_a_graph_can_be_opened(explorer):
    ask = explorer("dot")
    graph, ways, texts = ask("graph", depth=2, limit=20, rules="algorithmic"), [[]], set()
    for program in graph["programs"][1:]:
        ways.append([*ways[program["parent"]], program["step"]])
    for way, program in zip(ways, graph["programs"], strict=True):
        view = ask("show", steps=way, since=0)
        assert (len(way), view["estimate"]["cycles"]) == (program["depth"], program["cost"])
        texts.add(text(view["program"]))
    assert len(texts) == 20
    assert graph["stopped"] == "programs"


@pytest.mark.parametrize("most_bars", [1500, 3])
def test_the_timeline_adds_up_to_the_simulators_report(explorer, lift, monkeypatch, most_bars):
    monkeypatch.setattr(timeline, "_MOST_BARS", most_bars)
    ask = explorer("gemv", target="simple")
    steps = steps_of(ask("derive"))
    answer = ask("timeline", steps=steps)
    sizes = " ".join(f"--size {field['name']}=64" for field in ask("check")["fields"])
    report = lift(f"run gemv.lift {sizes} --random --target simple --json").json["report"]
    busy = {t["name"]: sum(bar["cycles"] for bar in t["bars"]) for t in answer["tracks"]}
    assert busy == {name: cycles for name, cycles in report["busy"].items() if cycles}
    assert all(len(track["bars"]) <= most_bars for track in answer["tracks"])
    assert answer["cycles"] == report["cycles"] == ask("measure", steps=steps)["cost"]


@pytest.mark.parametrize(
    ("shape", "pipeline", "moved"),
    [
        ((12,), "Split(4)", lambda x: x.reshape(3, 4)),
        ((3, 4), "Join", np.ravel),
        ((3, 4), "Transpose", np.transpose),
        ((7,), "Slide(3, 2)", lambda x: sliding_window_view(x, 3)[::2]),
        ((3,), "Pad(1, 2, Clamp) >> Reverse", lambda x: np.pad(x, (1, 2), "edge")[::-1]),
        ((3, 4), "Slide2D(2, 1)", lambda x: sliding_window_view(x, (2, 2))),
        ((3,), "Take(0)", lambda x: x[:0]),
    ],
)
def test_layouts_are_numpys(explorer, shape, pipeline, moved):
    stages = explorer("dot")("layouts", shape="x".join(map(str, shape)), pipeline=pipeline)[
        "stages"
    ]
    numbers = np.arange(np.prod(shape)).reshape(shape)
    assert stages[0]["cells"] == numbers.tolist()
    assert stages[-1]["cells"] == moved(numbers).tolist()


def test_a_constant_is_not_taken_for_an_element(explorer):
    stages = explorer("dot")("layouts", shape="2", pipeline="Pad(1, 0, 1) >> Reverse")["stages"]
    assert [stage["label"] for stage in stages] == ["xs", "Pad(1, 0, 1)", "Reverse"]
    assert stages[1]["cells"] == ["1", 0, 1]


@pytest.mark.parametrize(
    ("shape", "pipeline", "cause"),
    [
        ("7", "Split(2)", "Split"),
        ("7", "Map(x => x + 1)", "more than move"),
        ("7", "Map(x => (x, x))", "more than move"),
        ("7", "Pad(100000000, 0, Clamp)", "too large"),
        ("9x9", "Join", "at most 64"),
        ("0", "Reverse", "not a small shape"),
        ("4", "Split(", ""),
    ],
)
def test_layouts_that_cant_be_drawn(explorer, shape, pipeline, cause):
    with pytest.raises(LiftError) as error:
        explorer("dot")("layouts", shape=shape, pipeline=pipeline)
    assert cause in error.value.message


def test_the_page_reaches_no_file_that_the_command_line_didnt(explorer, tmp_path):
    (tmp_path / "lib.lift").write_text("def twice(x) = x + x")
    (tmp_path / "other.lift").write_text("private words")
    np.save(tmp_path / "x.npy", np.float32(1))
    body = "def f(x: Float32) = twice(x)"
    ask = explorer(f'import "lib.lift"\n// import "other.lift"\n{body}')
    assert ask("check")["result"]["type"] == "Float32"
    for name in ("other.lift", tmp_path / "other.lift", "absent.lift", ""):
        error = ask("check", source=f'import "lib.lift"\nimport "{name}"\n{body}')["error"]
        assert error["message"] == "an import can't be added in the explorer"
    assert (
        "must be lengths" in ask("check", sizes={"x": str(tmp_path / "x.npy")})["error"]["message"]
    )
    description = str(EXAMPLES.parent / "accelerators" / "machines" / "simple.toml")
    assert "no target called" in ask("check", target=description)["error"]["message"]
    assert explorer("dot", target=description)("check")["simulated"]


def test_the_graph_goes_on_from_the_last_step_of_a_derivation(explorer):
    ask = explorer("scal")
    graph = ask("graph", steps=steps_of(ask("derive")), depth=2, limit=60, rules="")
    assert len(graph["programs"]) > 1
