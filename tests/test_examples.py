"""Each example against the NumPy that its first line states, also under Oclgrind."""

from dataclasses import replace

import numpy as np
import pytest
from backends import AVX2, EXAMPLES, STRATEGIES, TARGETS, TINY, run, whole_numbers
from numpy.lib.stride_tricks import sliding_window_view

import lift
from lift.compare import difference
from lift.runtime.devices import opencl_device
from lift.targets import OpenCLTarget


def correlate(image, weights):
    return np.einsum("yxij,ij->yx", sliding_window_view(image, np.shape(weights)), weights)


def harris(image):
    sobel, box = np.outer([1, 2, 1], [-1, 0, 1]), np.ones((3, 3))
    gx, gy = correlate(image, sobel), correlate(image, sobel.T)
    xx, yy, xy = (correlate(product, box) for product in (gx * gx, gy * gy, gx * gy))
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


def conv(image, filters, bias):
    windows = sliding_window_view(np.pad(image, ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))
    return np.maximum(np.einsum("cyxij,ocij->oyx", windows, filters) + bias[:, None, None], 0)


def softmax(rows):
    e = np.exp(rows - rows.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


CASES = {
    "background": ([(5, 7, 3)] * 2, lambda b, f: (0.999 * b + 0.001 * f, abs(b - f).sum(-1))),
    "blur": (
        [(7, 19)],
        lambda image: correlate(np.pad(image, 1, "edge"), np.outer([1, 2, 1], [1, 2, 1]) / 16),
    ),
    "conv": ([(3, 5, 6), (9, 3, 3, 3), (9,)], conv),
    "dense": ([(7, 37), (7,), (37,)], lambda W, B, X: np.maximum(W @ X + B, 0)),
    "gemm": ([(13, 35), (19, 35)], lambda A, B: A @ B.T),
    "harris": ([(8, 23)], harris),
    "nearest": ([(21, 3), (5, 3)], lambda p, c: ((p[:, None] - c) ** 2).sum(-1).argmin(1)),
    "softmax": ([(5, 43)], softmax),
}


def case(name, scale=1):
    shapes, truth = CASES[name]
    inputs = [
        whole_numbers(*(n if n == 3 else n * scale for n in s), seed=k)
        for k, s in enumerate(shapes)
    ]
    return lift.load(EXAMPLES / f"{name}.lift"), inputs, truth(*(x.astype(float) for x in inputs))


def test_every_example_is_tested():
    assert {path.stem for path in EXAMPLES.glob("*.lift")} == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_interpreted(name):
    program, inputs, expected = case(name)
    assert difference(program.interpret(*inputs), expected) < 1e-4


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_compiled(name, target, strategy):
    program, inputs, expected = case(name, scale=11)
    compiled = program.compile(*inputs, target=target, strategy=strategy)
    assert difference(compiled(*inputs), expected) < 1e-3


@pytest.fixture
def oclgrind(monkeypatch):
    monkeypatch.setenv("OCLGRIND_DATA_RACES", "1")
    monkeypatch.setenv("OCLGRIND_UNIFORM_WRITES", "1")
    return opencl_device("oclgrind")


@pytest.mark.parametrize("machine", [TINY, replace(AVX2, grain=8)], ids=["tiny", "wide"])
@pytest.mark.parametrize("name", CASES)
def test_clean_under_oclgrind(name, machine, oclgrind, capfd):
    program, inputs, expected = case(name)
    compiled = program.compile(*inputs, target=OpenCLTarget(oclgrind, machine))
    assert difference(compiled(*inputs), expected) < 1e-4
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [("xs[i]", "xs[i + 1]", "Invalid read"), ("result[i]", "result[0]", "data race")],
)
def test_oclgrind_reports_a_bad_kernel(right, wrong, report, oclgrind, capfd):
    class Spoilt(OpenCLTarget):
        def build(self, code, constants):
            assert right in code.source
            return super().build(replace(code, source=code.source.replace(right, wrong)), constants)

    run("GeneratePar(4, i => xs[i])", whole_numbers(4), target=Spoilt(oclgrind, TINY))
    assert report in capfd.readouterr().err
