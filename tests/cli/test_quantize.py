"""`lift quantize`, and the files that it writes."""

import json
from pathlib import Path

import numpy as np
import pytest
from low_precision import assert_close, normal, rounded_inputs, rounded_weights
from PIL import Image

from lift import LiftError, load

WEIGHTS = {"W1": normal(0, 9, 70), "b1": normal(1, 9), "W2": normal(2, 4, 9), "b2": normal(3, 4)}
SAMPLES = normal(4, 6, 70)
MLP = "quantize mlp.lift --inputs w.npz x=xs.npy --target c"
PICTURES = """import "nn.lift"
def net(F: [2][3][3][3]Float32, b: [2]Float32, x: [N][3][4][6]Float32) = x >> Conv(F, b, 1, 1)"""


@pytest.fixture
def lift(lift):
    np.savez("w.npz", **WEIGHTS)
    np.save("xs.npy", SAMPLES)
    np.save("x.npy", SAMPLES[0])
    return lift


def report_of(lift, line, **options):
    return json.loads(lift(f"{line} --json", **options).out)


@pytest.mark.parametrize("scheme", ["int8", "float8", "one-bit"])
def test_what_is_saved_runs_anywhere(lift, scheme):
    Path("out").mkdir()
    report = report_of(lift, f"{MLP} --scheme {scheme} -o out/q.lift")
    assert (report["scheme"], report["samples"], report["output"]) == (scheme, 6, "out/q.lift")
    first, second = (layer["input_scale"] for layer in report["layers"])
    W1, b1, W2, b2 = WEIGHTS.values()
    hidden = np.maximum(
        rounded_weights(W1, scheme) @ rounded_inputs(SAMPLES[0], scheme, first) + b1, 0
    )
    expected = (
        rounded_weights(W2, scheme) @ rounded_inputs(hidden, scheme, second, signed=False) + b2
    )

    Path("out").rename("moved")
    lift("run moved/q.lift x=x.npy -o y.npy --check --target c")
    assert_close(np.load("y.npy"), expected)
    program = load("moved/q.lift")
    assert program.inputs == ("x",)
    assert_close(program.interpret(SAMPLES[0]), expected)
    if scheme == "int8":
        lift("run moved/q.lift x=x.npy -o y.npy --target tpu")
        assert_close(np.load("y.npy"), expected)
        for command in ("check", "emit --target cuda", "derive --target c", "export -o library"):
            lift(f"{command} moved/q.lift")


def test_the_table_has_each_layer_and_the_whole(lift):
    outcome = lift(f"{MLP} --skip result --per-tensor --samples 4")
    title, _, hidden, result, whole, classes, sizes = outcome.out.splitlines()
    assert title == "int8, with a scale for each tensor, calibrated on 4 samples"
    assert hidden.split()[:4] == ["hidden", "W1", "9x70", "70"]
    assert result.split()[-1] == "skipped"
    assert whole.startswith("result: error ")
    assert classes == "top class: the same for 100%"
    assert sizes == "weights: from 2.72 kB to 834 B"


@pytest.mark.parametrize(
    ("line", "weights"),
    [
        ("conv.lift --size C=2 --size H=3 --size W=3 --size O=2", "filters, bias"),
        ("dense.lift --shape W=3x4", "W, B"),
        ("lstm.lift --size N=2 --size K=3", "W, U, b"),
        ("gemm.lift --size M=2 --size N=2 --size K=3", "B"),
        ("gemm.lift --size M=2 B=stack.npy", "A"),
    ],
)
def test_the_weights_are_inferred(lift, line, weights):
    np.save("stack.npy", normal(0, 2, 2, 3))
    outcome = lift(f"quantize {line} --random --samples 2 --target c")
    assert f"the weights are taken to be {weights};" in outcome.err
    assert "on 2 samples" in outcome.out


def test_rows_are_cut_into_the_programs_batches(lift):
    np.save("W.npy", WEIGHTS["W1"])
    report = report_of(
        lift, "quantize gemm.lift B=xs.npy A=W.npy --weights A --size N=2 --target c"
    )
    assert (report["samples"], report["layers"][0]["weights"]) == (3, "A")


def test_a_folder_of_pictures_is_fitted_to_the_input(lift):
    Path("photos").mkdir()
    Image.new("RGB", (30, 9), (255, 10, 20)).save("photos/red.png")
    Image.new("L", (5, 7), 255).save("photos/white.png")
    Path("photos/notes.txt").write_text("not a picture")
    line = "quantize p.lift x=photos --random --pixels imagenet --scheme one-bit --target c"
    report = report_of(lift, line, program=PICTURES)
    pixels = np.array([[255, 10, 20], [255, 255, 255]]) / 255
    normalised = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert report["samples"] == 2
    assert report["layers"][0]["input_scale"] == pytest.approx(np.abs(normalised).mean())


def test_an_onnx_model(lift):
    onnx = pytest.importorskip("onnx")
    text = "g (float[N, 70] x) => (float[N, 9] y) { y = Gemm<transB = 1>(x, W1, b1) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 13]> {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(WEIGHTS[n], n) for n in ("W1", "b1")
    )
    onnx.save(model, "m.onnx")
    (layer,) = report_of(lift, "quantize m.onnx x=xs.npy -o q.lift --target c")["layers"]
    sums = (
        rounded_inputs(SAMPLES, "int8", layer["input_scale"])
        @ rounded_weights(WEIGHTS["W1"], "int8").T
    )
    assert_close(load("q.lift").interpret(SAMPLES), sums + WEIGHTS["b1"])


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        (f"{MLP} --scheme int9", 2, "no scheme called int9"),
        (f"{MLP} --bits 4", 2, "Only fixed-point"),
        (f"{MLP} --weights W3", 1, "'W3', which is no input"),
        (f"{MLP} -o q.npz", 1, "End its name in .lift"),
        (f"{MLP} -o mlp.lift", 1, "mlp.lift is an input"),
        (f"{MLP} -o nowhere/q.lift", 1, "nowhere"),
        ("quantize mlp.lift --inputs w.npz x=xs.npy --target tpu", 1, "can't run on tpu"),
        ("quantize mlp.lift --inputs w.npz", 1, "the input x is missing"),
        ("quantize mlp.lift --inputs w.npz x=gaps.npy", 1, "sample 5: x holds NaN"),
        ("quantize mlp.lift --inputs w.npz x=empty", 1, "empty has no .npy"),
        ("quantize mlp.lift --inputs w.npz x=xs.npy b2=four.npy", 1, "b2 has 4, x has 6"),
        ("quantize asum.lift --size N=4 --random", 1, "no sum of weights times activations"),
    ],
)
def test_what_is_refused(lift, line, status, message):
    Path("empty").mkdir()
    np.save("gaps.npy", np.concatenate([SAMPLES[:5], SAMPLES[5:] * np.nan]))
    np.save("four.npy", normal(0, 4, 4))
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert message in lift(line, status).err
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


@pytest.mark.parametrize(
    ("archive", "message"),
    [
        ("gone.npz", "can't read gone.npz: No such file"),
        ("xs.npz", "not a zip"),
        ("w.npz", "b1 must be"),
    ],
)
def test_imported_weights_that_are_wrong(lift, archive, message):
    Path("xs.npz").write_text("no archive")
    Path("p.lift").write_text(f'import "{archive}"\ndef f(b1: Float32, x: Float32) = b1 * x')
    with pytest.raises(LiftError, match=message):
        load("p.lift")
