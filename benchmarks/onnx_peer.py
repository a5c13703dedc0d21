"""onnxruntime, with all its optimisations and cores."""

from __future__ import annotations

from functools import partial

import onnxruntime
from onnx import ModelProto

from benchmarks.case import Array
from benchmarks.timing import Call


def runtime_call(model: ModelProto, data: Array) -> Call:
    """For a model with one input and one output."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    run = partial(session.run, None, {session.get_inputs()[0].name: data})
    return lambda: run()[0]
