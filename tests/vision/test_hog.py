"""Resizing and HOG, against their definitions in NumPy."""

import hog_truth
import numpy as np
import pytest

import lift
from lift import vision
from lift.vision import images


def noise(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 256, shape, dtype=np.uint8)


def resize(image, height, width):
    return vision.resize(image, height, width, target="c")


def assert_close(found, expected, atol=2e-5):
    assert found.shape == expected.shape
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=0, atol=atol)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ((57, 83, 3), (41, 60)),
        ((40, 64, 3), (20, 32)),
        ((9, 11, 3), (31, 25)),
        ((9, 11, 3), (9, 11)),
        ((70, 3), (5, 1)),
        ((1, 2), (4, 9)),
    ],
)
def test_resizing(old, new):
    image = noise(*old)
    assert_close(resize(image, *new), hog_truth.resize(image, *new), atol=2e-4)


def test_resizing_sides_whose_product_is_no_int():
    image = noise(140_000, 3)
    assert_close(resize(image, 70_000, 3), image.reshape(-1, 2, 3).mean(1), atol=2e-4)


def test_too_few_taps_are_refused():
    program = lift.parse('import "vision.lift"\nResize(2, 2, (2, 2), image)')
    assert program.interpret(np.ones((3, 1, 3), np.float32)) == pytest.approx(np.ones((2, 1, 2)))
    with pytest.raises(lift.LiftError):
        program.interpret(np.ones((5, 1, 3), np.float32))


@pytest.mark.parametrize("shape", [(20, 20), (23, 28), (44, 51), (37, 203), (19, 50), (0, 40)])
def test_features_of_any_size(shape):
    image = noise(*shape, 3)
    assert_close(vision.hog(image, target="c"), hog_truth.hog(image))


def test_grey_floats_with_an_odd_cell_and_the_quick_magnitude():
    image = noise(33, 67) / 4
    assert_close(vision.hog(image, 5, magnitude="l1", target="c"), hog_truth.hog(image, 5, "l1"))


@pytest.mark.parametrize(
    ("down", "across", "direction"), [(0, 1, 0), (0, -1, 9), (1, 0, 4), (-1, 0, 13), (-1, 3, 17)]
)
def test_a_ramp_has_one_direction(down, across, direction):
    y, x = np.mgrid[:24, :24]
    image = np.dstack([100 + down * y + across * x, 0 * x, 0 * x]).astype(np.uint8)
    (features,) = vision.hog(image, target="c")[0]
    assert list(np.flatnonzero(features[:27])) == [direction, 18 + direction % 9]
    assert features[direction] == pytest.approx(0.4)
    assert features[27:] == pytest.approx(0.2357 * 0.2)


def test_a_flat_image_has_zeros():
    assert not vision.hog(np.full((30, 30, 3), 7, np.uint8), target="c").any()


def assert_pyramid(image, target):
    found = vision.hog_pyramid(image, target=target)
    # Rounding can tip a gradient into the next bin. From the same resized pixels, that is rare.
    expected = hog_truth.pyramid(image, resize=lambda *args: vision.resize(*args, target=target))
    assert len(found) == 40
    errors = []
    for level, (features, scale, cell) in zip(found, expected, strict=True):
        assert (level.scale, level.cell) == (scale, cell)
        assert level.features.shape == features.shape
        errors += list(abs(level.features - features).max(-1).flat)
    assert sum(not error < 2e-5 for error in errors) <= len(errors) // 200
    return found


@pytest.mark.slow
def test_pyramids_of_all_sizes_share_their_builds():
    first = assert_pyramid(noise(171, 190, 3), "c")
    assert all(level.features.size for level in first)
    kept, builds = first[0].features.copy(), len(images._builds)
    for shape in [(60, 101), (13, 40), (2, 2)]:
        assert_pyramid(noise(*shape, 3), "c")
    assert len(images._builds) <= builds + 3, "only images of a pixel or two need other code"
    np.testing.assert_array_equal(first[0].features, kept)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["c", "opencl"])
def test_the_standard_pyramid(target):
    image = noise(480, 640, 3)
    levels = assert_pyramid(image, target)
    assert (levels[0].features.shape, levels[10].features.shape) == ((118, 158, 31), (58, 78, 31))
    for level, (features, _, _) in zip(levels, hog_truth.pyramid(image), strict=True):
        assert abs(level.features - features).mean() < 1e-4


def test_the_library_is_a_program_like_any_other():
    source = (
        'import "vision.lift"\npixels >> FromPixels >> Gradients(2) >> Histograms(4) >> Features'
    )
    image = noise(17, 22, 3)
    assert_close(lift.parse(source).interpret(image).transpose(0, 2, 1), hog_truth.hog(image, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vision.hog(np.zeros(9)), "its shape is"),
        (lambda: vision.hog(np.zeros((9, 9, 0))), "no channels"),
        (lambda: vision.hog("cat.png"), "not a path: cat.png"),
        (lambda: vision.hog(noise(9, 9), 0), "cell must be an integer from 1"),
        (lambda: vision.hog(noise(9, 9), 2.5), "cell must be an integer"),
        (lambda: vision.hog(noise(9, 9), magnitude="max"), "magnitude must be"),
        (lambda: vision.hog(noise(30, 30), target=["c"]), "target"),
        (lambda: vision.hog_pyramid(noise(9, 9), 5), "cell must be even"),
        (lambda: vision.hog_pyramid(noise(9, 9), interval=0), "interval must be"),
        (lambda: vision.hog_pyramid(noise(9, 9), octaves=10**6), "octaves must be"),
        (lambda: vision.resize(noise(9, 9), 0, 4), "height must be"),
        (lambda: vision.resize(noise(0, 9), 4, 4), "no pixels"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(lift.LiftError, match=message):
        call()


def test_a_hole_reaches_only_the_pixels_that_cover_it():
    image = np.arange(64.0).reshape(8, 8)
    image[2, 2], image[4, 6], image[6, :2] = np.nan, np.inf, (np.inf, -np.inf)
    with np.errstate(invalid="ignore"):
        expected = image.reshape(4, 2, 4, 2).mean((1, 3))
    np.testing.assert_allclose(vision.resize(image, 4, 4, target="c"), expected)


def test_a_path_is_no_image():
    with pytest.raises(lift.LiftError, match="Read the file first"):
        vision.hog("photo.png")
