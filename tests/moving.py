"""A texture that moves by known amounts, for optical flow."""

import numpy as np

MARGIN = 24
"""Nearer than this to a border, a pixel may have left the frame."""


def frames(height, width, *shifts):
    """A frame, and the same scene moved by each (right, down), in whole grey levels."""
    shape = height + 2 * MARGIN, width + 2 * MARGIN
    down, right = np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij")
    # As in a photograph, the coarser waves are the stronger.
    frequency = np.hypot(down, right)
    waves = np.fft.fft2(np.random.default_rng(0).normal(size=shape))
    waves *= np.exp(-((frequency / 0.2) ** 2)) / (frequency + 0.02)
    for x, y in [(0, 0), *shifts]:
        scene = np.fft.ifft2(waves * np.exp(-2j * np.pi * (x * right + y * down))).real
        levels = np.rint(128 + 35 * scene / scene.std()).clip(0, 255)
        yield levels[MARGIN:-MARGIN, MARGIN:-MARGIN].astype(np.float32)


def error(flow, shift):
    """The mean distance, in pixels, of a flow from the true shift, away from the borders."""
    return np.linalg.norm(flow[MARGIN:-MARGIN, MARGIN:-MARGIN] - shift, axis=-1).mean()


def opencv_flow(previous, frame):
    import cv2

    return cv2.calcOpticalFlowFarneback(previous, frame, None, 0.5, 3, 15, 3, 5, 1.2, 0)
