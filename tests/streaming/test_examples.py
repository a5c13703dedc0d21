"""The examples of streams: each against its definition in NumPy, and doing what it is for."""

import numpy as np
import pytest
from backends import EXAMPLES, TINY_GPU, whole_numbers
from numpy.testing import assert_allclose, assert_array_equal

import lift
from examples.inputs import digits
from examples.reference import background, truth
from lift.driver.targets import CudaTarget, OpenCLTarget
from lift.ir.compare import difference
from lift.ir.profiles import PROFILES
from lift.runtime.devices import opencl_device

STEP = np.kron([[20, 200]], np.ones((12, 9))).astype(np.float32)
NOISE = np.random.default_rng(0).normal(0, 8, (20, *STEP.shape)).astype(np.float32)


def example(name):
    return lift.load(EXAMPLES / "streams" / f"{name}.lift")


def followed(name, stream, steps, constant):
    """Each step's outputs, once its results have been compared with the reference's."""
    for inputs in steps:
        expected = truth(name, *stream.state.values(), *inputs, constant)
        outputs = stream.step(*inputs, constant)
        own = outputs if isinstance(outputs, tuple) else (outputs,)
        assert difference((*stream.state.values(), *own), expected) < 1e-3
        yield outputs


def test_diffusion_removes_noise_and_keeps_the_edge():
    stream = example("diffusion").stream(image=STEP + NOISE[0])
    changes = list(followed("diffusion", stream, [()] * 20, 10.0))
    assert (stream.state["image"] - STEP).std() < NOISE[0].std() / 3
    assert_allclose(abs(stream.probes["flow"]) / 5, changes[-1], atol=1e-5)


def test_the_wiener_filter_removes_noise():
    stream = example("spectrum").stream(power=0 * STEP, target="c")
    *_, last = followed("spectrum", stream, zip(STEP + NOISE), 8.0)
    assert (last - STEP).std() < NOISE.std() / 2


def test_the_classifier_learns_to_read_digits():
    """Each guess is made before the digit's label is used."""
    images, labels = digits()
    stream = example("classifier").stream(weights=np.zeros((10, 64)), biases=np.zeros(10))
    list(followed("classifier", stream, zip(images[:20], labels, strict=False), 0.1))
    stream.reset()
    guesses, losses = np.transpose(list(stream.run(x=images, label=labels, rate=0.1)))
    assert (guesses == labels)[:30].mean() < 0.5
    assert (guesses == labels)[-500:].mean() > 0.88
    assert losses[-500:].mean() < losses[:30].mean() / 4


@pytest.mark.parametrize("shape", [(1, 1), (7, 12), (30, 16)])
def test_the_fourier_transform_of_any_size(shape):
    a, b = whole_numbers(*shape), whole_numbers(*shape, seed=1)
    both = lift.parse('import "fourier.lift"\ndef f(a, b) = (FFT2D(a, b), InverseFFT2D(a, b))')
    for (re, im), transform in zip(both.interpret(a, b), (np.fft.fft2, np.fft.ifft2), strict=True):
        assert_allclose(re + 1j * im, transform(a + 1j * b), atol=1e-4)


def test_a_large_prime_factor_is_a_tiled_product_of_pairs():
    a, b = whole_numbers(2 * 53, 61), whole_numbers(2 * 53, 61, seed=1)
    compiled = lift.parse('import "fourier.lift"\nFFT2D(a, b)').compile(a, b, target="c")
    assert {"register-tile", "pack"} <= {step.rule for step in compiled.derivation}
    re, im = compiled(a, b)
    assert_allclose(re + 1j * im, np.fft.fft2(a + 1j * b), atol=1e-3)


def test_background_subtraction_is_one_kernel_on_a_gpu_too(capfd):
    program, frame = lift.load(EXAMPLES / "background.lift"), np.zeros((1080, 1920, 3), np.float32)
    desktop = CudaTarget(None, PROFILES["desktop"])
    assert program.emit(frame, frame, target=desktop).count("__global__") == 1
    b, f = whole_numbers(5, 24, 3), whole_numbers(5, 24, 3, seed=1)
    compiled = program.compile(b, f, target=OpenCLTarget(opencl_device("oclgrind"), TINY_GPU))
    assert compiled.stats.kernels == 1
    assert_array_equal(compiled(b, f)[1], background(b, f)[1])
    assert_allclose(compiled(b, f)[0], background(b, f)[0], atol=1e-6)
    assert capfd.readouterr().err == ""
