"""Farnebäck's optical flow, against known shifts and against OpenCV's."""

import numpy as np
import pytest
from backends import EXAMPLES
from moving import error, frames, opencv_flow
from numpy.testing import assert_allclose, assert_array_equal

import lift

FLOW = EXAMPLES / "streams" / "flow.lift"


@pytest.fixture(scope="module")
def flow():
    return lift.load(FLOW, entry="flow")


@pytest.mark.parametrize("shift", [(0.3, -0.6), (10, -7)])
def test_known_shifts_are_recovered(flow, shift):
    """The long one needs the coarser levels."""
    assert error(flow.interpret(*frames(129, 135, shift)), shift) < 0.05


@pytest.mark.slow
def test_a_stream_gives_the_move_since_the_last_frame():
    first, *others = frames(56, 64, (1.5, 0), (1, 2))
    stream = lift.load(FLOW).stream(previous=first, target="c")
    for found, shift in zip(stream.run(frame=others), [(1.5, 0), (-0.5, 2)], strict=True):
        assert error(found, shift) < 0.05
    assert_array_equal(stream.state["previous"], others[-1])


def test_a_flat_image_has_no_flow(flow):
    flat = np.full((1, 3), 200, np.float32)
    assert_allclose(flow.interpret(flat, flat), np.zeros((1, 3, 2)), atol=1e-5)


def test_each_direction_has_its_colour():
    moves = np.float32([[0, 0], [8, 0], [-40, 69.28], [-2, -3.464]])
    colours = lift.parse(f'import "{FLOW}"\ndef f(moves) = Map(colour, moves)').interpret(moves)
    assert_allclose(colours / 255, np.array([[8, 8, 8], [8, 2, 2], [2, 8, 2], [5, 5, 8]]) / 8, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "shape"), [("opencl", (480, 640)), ("c", (257, 301)), ("opencl", (63, 150))]
)
def test_every_pixel_agrees_with_opencv(flow, target, shape):
    """No shift is 0, at which rounding decides whether a border's pixels have left the frame."""
    pytest.importorskip("cv2")
    shifts = [(0.25, 0.5), (-3, 2), (6.4, -4.7), (-10, 10)]
    first, *others = frames(*shape, *shifts)
    compiled = flow.compile(first, first, target=target)
    for frame, shift in zip(others, shifts, strict=True):
        ours, theirs = compiled(first, frame), opencv_flow(first, frame)
        assert error(ours, shift) < error(theirs, shift) + 0.001
        assert_allclose(ours, theirs, atol=0.01)
