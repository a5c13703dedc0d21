"""Examples that a library has a routine for."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from scipy.special import softmax

from benchmarks.case import PHOTOGRAPH, Case, uniform
from benchmarks.throughput import Throughput
from examples.reference import BINOMIAL

_LOGITS = (4096, 1024)


def _blur() -> Case:
    weights = np.outer(BINOMIAL, BINOMIAL).astype(np.float32)
    peer = partial(cv2.filter2D, ddepth=-1, kernel=weights, borderType=cv2.BORDER_REPLICATE)
    return Case.of_example("blur", peer, uniform(*PHOTOGRAPH))


def _harris() -> Case:
    peer = partial(cv2.cornerHarris, blockSize=3, ksize=3, k=0.04)
    case = Case.of_example("harris", peer, uniform(*PHOTOGRAPH))
    # OpenCV fills in the border, and divides each gradient by 12.
    return replace(case, convert=lambda response: response[2:-2, 2:-2] * 12**4)


def _softmax() -> Case:
    return Case.of_example("softmax", partial(softmax, axis=1), uniform(*_LOGITS, low=-4, high=4))


_ROWS = {
    "blur.lift {}x{}, against OpenCV's filter2D".format(*PHOTOGRAPH): (_blur, 1.2),
    "harris.lift {}x{}, against OpenCV's cornerHarris".format(*PHOTOGRAPH): (_harris, 8),
    "softmax.lift {}x{}, against SciPy".format(*_LOGITS): (_softmax, 4),
}

table = Throughput(
    {name: make for name, (make, _) in _ROWS.items()},
    "peer",
    each={name: target for name, (_, target) in _ROWS.items()},
    rates=False,
)
