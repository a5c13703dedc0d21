"""Resizing and HOG in plain NumPy, in float64, from their definitions. Each pixel scatters."""

import numpy as np

ANGLES = np.radians(20 * np.arange(9))
COSINES, SINES = np.cos(ANGLES).round(4), np.sin(ANGLES).round(4)


def half_up(x):
    return int(np.floor(x + 0.5))


def _resampling(old, new):
    """The matrix of one axis: area averages where it shrinks, and linear interpolation if not."""
    if new > old:
        centres = (np.arange(new) + 0.5) * old / new - 0.5
        return np.stack([np.interp(centres, np.arange(old), unit) for unit in np.eye(old)], 1)
    edges, pixels = np.arange(new + 1)[:, None] * old / new, np.arange(old)
    overlaps = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return overlaps.clip(0) * new / old


def resize(image, height, width):
    down, across = _resampling(image.shape[0], height), _resampling(image.shape[1], width)
    return np.einsum("yi,ij...,xj->yx...", down, image.astype(float), across, optimize=True)


def histograms(image, cell, magnitude):
    image = np.atleast_3d(image).astype(float)
    height, width = image.shape[:2]
    rows, columns = half_up(height / cell), half_up(width / cell)
    y, x = np.mgrid[1 : rows * cell - 1, 1 : columns * cell - 1].reshape(2, -1)
    row, column = np.minimum(y, height - 2), np.minimum(x, width - 2)
    dx = image[row, column + 1] - image[row, column - 1]
    dy = image[row + 1, column] - image[row - 1, column]
    lengths = np.sqrt(dx**2 + dy**2) if magnitude == "l2" else abs(dx) + abs(dy)
    strongest = np.arange(len(y)), lengths.argmax(1)
    dots = dx[strongest][:, None] * COSINES + dy[strongest][:, None] * SINES
    nearest = abs(dots).argmax(1)
    direction = nearest + 9 * (dots[np.arange(len(y)), nearest] < 0)
    (top, down), (left, right) = (np.divmod((each + 0.5) / cell - 0.5, 1) for each in (y, x))
    padded = np.zeros((rows + 2, columns + 2, 18))
    for i, vertical in ((1, 1 - down), (2, down)):
        for j, horizontal in ((1, 1 - right), (2, right)):
            where = top.astype(int) + i, left.astype(int) + j, direction
            np.add.at(padded, where, vertical * horizontal * lengths[strongest])
    return padded[1:-1, 1:-1]


def hog(image, cell=8, magnitude="l2"):
    rows, columns = (max(0, half_up(n / cell) - 2) for n in image.shape[:2])
    if not (rows and columns):
        return np.zeros((rows, columns, 31))
    signed = histograms(image, cell, magnitude)
    unsigned = signed[..., :9] + signed[..., 9:]
    energy = (unsigned**2).sum(-1)
    blocks = energy[:-1, :-1] + energy[1:, :-1] + energy[:-1, 1:] + energy[1:, 1:]
    factors = 1 / np.sqrt(blocks + 0.0001)
    around = np.stack([factors[1:, 1:], factors[:-1, 1:], factors[1:, :-1], factors[:-1, :-1]], -1)
    both = np.concatenate([signed, unsigned], -1)[1:-1, 1:-1]
    capped = np.minimum(both[..., None] * around[:, :, None], 0.2)
    return np.concatenate([0.5 * capped.sum(3), 0.2357 * capped[:, :, :18].sum(2)], -1)


def pyramid(image, cell=8, octaves=3, interval=10, magnitude="l2", resize=resize):
    """Each level's features, scale and cell."""

    def scaled(source, scale):
        shape = [half_up(n * scale) for n in source.shape[:2]]
        return resize(source, *shape) if all(shape) else np.zeros(shape)

    scales = [2 ** (-k / interval) for k in range(octaves * interval)]
    images = [scaled(image, scale) for scale in scales[:interval]]
    while len(images) < len(scales):
        images.append(scaled(images[-interval], 0.5))
    wanted = [(k, cell // 2) for k in range(interval)] + [(k, cell) for k in range(len(scales))]
    return [(hog(images[k], side, magnitude), scales[k], side) for k, side in wanted]
