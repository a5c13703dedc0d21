"""Whole networks at batch 1, from the graphs that the onnx package ships, with random weights."""

from __future__ import annotations

from functools import partial

import numpy as np

import lift
from benchmarks.case import Case, Cases
from benchmarks.onnx_peer import runtime_call
from benchmarks.throughput import Throughput
from tests.networks import light_model

_MODELS = {
    "AlexNet": "alexnet",
    "ZFNet": "zfnet",
    "GoogLeNet": "googlenet",
    "VGG-19": "vgg19",
    "ResNet-50": "resnet50",
}


def _network(name: str) -> Case:
    """There is no truth in Float64 at this size, so the peer's own logits stand for it."""
    model = light_model(name, logits=True)
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    peer = runtime_call(model, image)
    return Case(lift.from_onnx(model), (image,), peer, peer())


CASES: Cases = {title: partial(_network, name) for title, name in _MODELS.items()}

table = Throughput(CASES, "onnxruntime", mean=0.8, rates=False, with_c=False)
