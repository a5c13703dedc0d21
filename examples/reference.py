"""What each example computes, in plain NumPy. The tests and the benchmarks both answer to this."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

BINOMIAL = np.array([1, 2, 1]) / 4
_BELL = np.exp(-(np.arange(-3, 4) ** 2) / (2 * 1.5**2))
GAUSSIAN = _BELL / _BELL.sum()


def truth(name, *inputs):
    """The result of the example with this name, computed in float64."""
    wide = (x.astype(np.float64) if x.dtype.kind == "f" else x for x in map(np.asarray, inputs))
    return globals()[name](*wide)


def asum(xs):
    return abs(xs).sum()


def background(old, frame):
    return 0.999 * old + 0.001 * frame, abs(old - frame).sum(-1)


def blackscholes(spots, strikes, years, rate, volatility):
    cdf = np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2)
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spots / strikes) + (rate + volatility**2 / 2) * years) / spread
    d2 = d1 - spread
    discounted = strikes * np.exp(-rate * years)
    return spots * cdf(d1) - discounted * cdf(d2), discounted * cdf(-d2) - spots * cdf(-d1)


def blur(image):
    return _correlate(np.pad(image, 1, "edge"), np.outer(BINOMIAL, BINOMIAL))


def classifier(weights, biases, x, label, rate):
    scores = weights @ x + biases
    chances = softmax(scores[None])[0]
    errors = rate * (chances - (np.arange(len(biases)) == label))
    return weights - np.outer(errors, x), biases - errors, scores.argmax(), -np.log(chances[label])


def conv(image, filters, bias):
    windows = sliding_window_view(np.pad(image, ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))
    sums = np.einsum("cyxij,ocij->oyx", windows, filters, optimize=True)
    return np.maximum(sums + bias[:, None, None], 0)


def dense(W, B, X):
    return np.maximum(W @ X + B, 0)


def diffusion(image, contrast):
    around = np.pad(image, 1, "edge")
    sides = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
    change = 0.2 * sum((x - image) / (1 + ((x - image) / contrast) ** 2) for x in sides)
    return image + change, abs(change)


def dot(xs, ys):
    return xs @ ys


def gemm(A, B):
    return A @ B.T


def gemv(alpha, A, x, beta, y):
    return alpha * (A @ x) + beta * y


def gesummv(alpha, A, beta, B, x):
    return alpha * (A @ x) + beta * (B @ x)


def gru(W, U, b, x, h):
    update, reset = _sigmoid(W[:2] @ x + U[:2] @ h + b[:2])
    candidate = np.tanh(W[2] @ x + U[2] @ (reset * h) + b[2])
    return update * h + (1 - update) * candidate


def harris(image):
    sobel, box = np.outer([1, 2, 1], [-1, 0, 1]), np.ones((3, 3))
    gx, gy = _correlate(image, sobel), _correlate(image, sobel.T)
    xx, yy, xy = (_correlate(product, box) for product in (gx * gx, gy * gy, gx * gy))
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


def histogram(image):
    return np.bincount(image.ravel(), minlength=256)


def hotspot(t, power, gx, gy, gz, air, rate):
    across, down = _neighbours(t, axis=1) - 2 * t, _neighbours(t, axis=0) - 2 * t
    return t + rate * (power + gx * across + gy * down + gz * (air - t))


def jacobi2d(grid, steps):
    return _jacobi(grid, steps)


def jacobi3d(grid, steps):
    return _jacobi(grid, steps)


def kmeans(points, centres):
    labels = nearest(points, centres)
    clusters = [points[labels == k] for k in range(len(centres))]
    return np.array([p.mean(0) if len(p) else c for p, c in zip(clusters, centres, strict=True)])


def lstm(W, U, b, x, h, c):
    i, f, g, o = W @ x + U @ h + b
    cell = _sigmoid(f) * c + _sigmoid(i) * np.tanh(g)
    return _sigmoid(o) * np.tanh(cell), cell


def mandelbrot(xs, ys, limit):
    c = xs + 1j * ys[:, None]
    z, steps = np.zeros_like(c), np.zeros(c.shape, int)
    for _ in range(limit):
        inside = abs(z) <= 2
        z = np.where(inside, z * z + c, z)
        steps += inside
    return steps


def mlp(W1, b1, W2, b2, x):
    return W2 @ np.maximum(W1 @ x + b1, 0) + b2


def mriq(voxels, samples, phi_re, phi_im):
    q = np.exp(2j * np.pi * (voxels @ samples.T)) @ (phi_re**2 + phi_im**2)
    return q.real, q.imag


def nbody(positions, velocities, masses, softening, dt):
    def acceleration(here):
        d = positions - here
        return (masses / ((d * d).sum(1) + softening**2) ** 1.5) @ d

    moving = velocities + dt * np.array([acceleration(p) for p in positions])
    return positions + dt * moving, moving


def nearest(points, centres):
    return np.argmin([((points - centre) ** 2).sum(1) for centre in centres], axis=0)


def nin(images, *weights):
    for k, (filters, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        size = filters.shape[-1]
        stride, padding = (4, 0) if k == 0 else (1, size // 2)
        padded = np.pad(images, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
        windows = sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]
        sums = np.einsum("ncyxij,ocij->noyx", windows, filters, optimize=True)
        images = np.maximum(sums + bias[:, None, None], 0)
        if k in (2, 5, 8):
            images = sliding_window_view(images, (3, 3), (2, 3))[:, :, ::2, ::2].max((4, 5))
    return images.mean((2, 3))


def prefixsum(xs):
    return xs.cumsum()


def rnn(W, U, b, x, h):
    return np.tanh(W @ x + U @ h + b)


def scal(alpha, xs):
    return alpha * xs


def softmax(rows):
    e = np.exp(rows - rows.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def spectrum(power, frame, noise):
    frequencies = np.fft.fft2(frame)
    now = abs(frequencies) ** 2 / frame.size
    mean = np.where(power == 0, now, 0.9 * power + 0.1 * now)
    gain = 1 - noise**2 / np.maximum(mean, noise**2)
    return mean, np.fft.ifft2(frequencies * gain).real


def spmv(values, columns, starts, x):
    lengths = np.diff(starts)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return np.bincount(rows, values * x[columns], minlength=len(lengths))


def unsharp(image, amount):
    blurred = _correlate(np.pad(image, 3, "edge"), np.outer(GAUSSIAN, GAUSSIAN))
    return image + amount * (image - blurred)


def _correlate(image, weights):
    return np.einsum("yxij,ij->yx", sliding_window_view(image, weights.shape), weights)


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _jacobi(grid, steps):
    for _ in range(steps):
        around = sum(_neighbours(grid, axis) for axis in range(grid.ndim))
        grid = (grid + around) / (2 * grid.ndim + 1)
    return grid


def _neighbours(grid, axis):
    """The sum of the cells before and after each along an axis, with the edges repeated."""
    at = np.arange(grid.shape[axis])
    return grid.take(at - 1, axis, mode="clip") + grid.take(at + 1, axis, mode="clip")
