"""`lift.quantize`: its samples, its report, its derivation and what it refuses."""

from pathlib import Path

import numpy as np
import pytest
from low_precision import assert_close, normal, rounded_inputs, rounded_weights, scales_of

import lift

MLP = lift.load(Path(__file__).parents[3] / "examples/mlp.lift")
WEIGHTS = {"W1": normal(0, 9, 20), "b1": normal(1, 9), "W2": normal(2, 4, 9), "b2": normal(3, 4)}
NETWORK, SAMPLES = MLP.bind(**WEIGHTS), normal(4, 12, 20)


def error(actual, expected):
    return pytest.approx(np.linalg.norm(actual - expected) / np.linalg.norm(expected), rel=1e-3)


@pytest.fixture(scope="module")
def powers():
    return lift.quantize(NETWORK, SAMPLES, "power-of-two", target="c")


def test_the_report_has_the_errors_that_numpy_finds(powers):
    scheme, report, (W1, b1, W2, b2) = "power-of-two", powers.report, WEIGHTS.values()
    true, ours = SAMPLES, SAMPLES
    for layer, W, b in zip(report.layers, (W1, W2), (b1, b2), strict=True):
        rounded = rounded_weights(W, scheme)
        assert (layer.shape, layer.depth) == (W.shape, W.shape[1])
        assert layer.weight_error == error(rounded, W)
        assert layer.input_error == error(rounded_inputs(true, scheme, layer.input_scale), true)
        true, ours = true @ W.T, rounded_inputs(ours, scheme, layer.input_scale) @ rounded.T
        assert layer.error == error(ours, true)
        scores = ours + b, true + b
        ours, true = np.maximum(scores, 0)
    assert report.error == error(*scores)
    worst = np.abs(scores[0] - scores[1]).max() / np.abs(scores[1]).max()
    assert report.largest_error == pytest.approx(worst, rel=1e-3)
    assert report.top_class_agreement == np.mean(scores[0].argmax(1) == scores[1].argmax(1))
    assert report.bytes_before == 4 * (9 * 20 + 9 + 4 * 9 + 4)
    assert report.bytes_after == 9 * 20 + 4 * 9 + 4 * (2 * (9 + 4) + 2)


def test_only_the_marked_steps_change_the_values(powers):
    x, steps = SAMPLES[0], powers.derivation
    marked = [step for step in steps if step.rule == "quantize-power-of-two"]
    assert [step.parameters["layer"] for step in marked] == ["hidden", "result"]
    assert steps[-2:] == marked
    for step in steps[:-2]:
        assert_close(step.program.interpret(x), NETWORK.interpret(x))
    np.testing.assert_array_equal(steps[-1].program.interpret(x), powers.program.interpret(x))


def test_a_skipped_layer_stays_as_it_was():
    q, (W1, b1, W2, b2) = lift.quantize(NETWORK, SAMPLES, skip=["W2"], target="c"), WEIGHTS.values()
    x = rounded_inputs(SAMPLES[0], "int8", *scales_of(q))
    expected = W2 @ np.maximum(rounded_weights(W1, "int8") @ x + b1, 0) + b2
    assert_close(q.program.interpret(SAMPLES[0]), expected)
    assert "skipped" in str(q.report).splitlines()[3]


def test_a_sample_is_an_array_a_tuple_or_a_dict(powers):
    forms = [lambda x: x.astype(np.float64), lambda x: (x,), lambda x: {"x": x}]
    samples = (forms[k % 3](x) for k, x in enumerate(SAMPLES))
    again = lift.quantize(NETWORK, samples, "power-of-two", target="c")
    assert scales_of(again) == scales_of(powers)


def test_infinities_do_not_set_a_scale():
    samples = SAMPLES.copy()
    samples[0, 0] = np.inf
    with pytest.warns(lift.LiftWarning, match="infinities in x, hidden"):
        q = lift.quantize(NETWORK, samples, target="c")
    assert scales_of(q)[0] == pytest.approx(np.abs(SAMPLES.ravel()[1:]).max() / 127, rel=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"samples": []}, "no samples"),
        ({"samples": 3}, "can't be a int"),
        ({"samples": SAMPLES[0]}, r"sample 0: x must be \[K\]Float32"),
        ({"samples": [SAMPLES[0], SAMPLES[1, 1:]]}, r"sample 1: x is \[19\]Float32"),
        ({"samples": [SAMPLES[0], SAMPLES[1] * np.nan]}, "sample 1: x holds NaN"),
        ({"samples": [{"y": SAMPLES[0]}]}, "no input called y"),
        ({"scheme": "int4"}, "no scheme called int4"),
        ({"bits": 4}, "set number of bits"),
        ({"scheme": "fixed-point", "bits": 17}, "from 2 to 16"),
        ({"skip": ["hiden"]}, "no layer called hiden"),
        ({"program": "mlp.lift"}, "needs a Program"),
        ({"program": MLP, "samples": [WEIGHTS | {"x": SAMPLES[0]}]}, "No input is bound"),
        ({"program": MLP.bind(**WEIGHTS | {"W2": np.full((4, 9), np.inf)})}, "W2 hold NaN or an"),
    ],
)
def test_what_is_refused(change, message):
    with pytest.raises(lift.LiftError, match=message):
        lift.quantize(**{"program": NETWORK, "samples": SAMPLES} | change, target="c")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["squeezenet", "shufflenet"])
def test_a_whole_network_stays_near_onnxruntime(name):
    networks = pytest.importorskip("networks")
    model = networks.light_model(name, logits=True)
    inputs = networks.random_inputs(model)
    q = lift.quantize(lift.from_onnx(model), [inputs])
    assert len(scales_of(q)) == sum(node.op_type in ("Conv", "Gemm") for node in model.graph.node)
    (expected,) = networks.onnxruntime_results(model, inputs)
    assert np.linalg.norm(q.program(**inputs) - expected) < 0.1 * np.linalg.norm(expected)
