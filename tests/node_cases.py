"""ONNX's own tests of single operators, and how each of them goes here."""

import functools
import warnings

import numpy as np
import onnx

import lift
from lift.nn.onnx.operators import EXPANDED, OPERATORS

SUPPORTED = {*OPERATORS, *EXPANDED}


@functools.cache
def node_cases():
    """Some are an operator's function body, written out; their names have `_expanded`."""
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)
    return {c.name: c for c in cases if {n.op_type for n in c.model.graph.node} <= SUPPORTED}


def passes(case, run):
    """False if it is refused when it is read. A wrong value is an AssertionError."""
    try:
        program = lift.from_onnx(case.model)
    except lift.LiftError as error:
        if "doesn't support" not in str(error):
            raise
        return False
    for inputs, expected in case.data_sets:
        try:
            results = run(program, [_array(x) for x in inputs])
        except lift.LiftError as error:
            if "doesn't support" not in str(error):
                raise
            return False
        results = results if isinstance(results, tuple) else [results]
        for result, truth in zip(results, map(_array, expected), strict=True):
            assert (result.shape, result.dtype) == (truth.shape, truth.dtype), case.name
            if truth.dtype.kind == "f":
                # ONNX's tolerance, but for results that cancel to near zero, and Float16's steps.
                step = np.finfo(truth.dtype).eps
                close = {"rtol": max(case.rtol, 2 * step), "atol": max(case.atol, 8 * step)}
                np.testing.assert_allclose(result, truth, **close, err_msg=case.name)
            else:
                np.testing.assert_array_equal(result, truth, err_msg=case.name)
    return True


def _array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)
