"""The bodies of simpler operators by which ONNX itself defines some others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper

from lift.nn.onnx.graph import Node
from lift.nn.onnx.reading import Reader, opset_of
from lift.nn.onnx.support import schema_of
from lift.nn.onnx.tensors import Tensor, UnsupportedError


@dataclass(frozen=True)
class Body:
    inputs: Sequence[str]
    nodes: Sequence[Node]
    outputs: Sequence[str]


def body_of(node: Node, inputs: Sequence[Tensor | None]) -> Body:
    """With the node's attributes in their places, and without the inputs that it leaves out."""
    schema: Any = schema_of(node.operator, node.opset)
    function, opset = _function(schema, node, inputs)
    given = {name: each.default_value for name, each in schema.attributes.items()}
    given |= {each.name: each for each in onnx.NodeProto.FromString(node.encoded).attribute}
    present = {name for name, x in zip(function.input, inputs, strict=False) if x}
    absent = set(function.input) - present
    for inner in function.node:
        inner.input[:] = ["" if name in absent else name for name in inner.input]
        for attribute in [each for each in inner.attribute if each.ref_attr_name]:
            name, value = attribute.name, given[attribute.ref_attr_name]
            if value.type:
                attribute.CopyFrom(value)
                attribute.name = name
            else:
                inner.attribute.remove(attribute)
    nodes = map(Reader(opset_of(function.opset_import) or opset).node, function.node)
    return Body(list(function.input), list(nodes), list(function.output))


def _function(
    schema: Any, node: Node, inputs: Sequence[Tensor | None]
) -> tuple[onnx.FunctionProto, int]:
    if schema.has_context_dependent_function:
        opset = min(schema.context_dependent_function_opset_versions)
        types = [_encoded_type(x) if x else b"" for x in inputs]
        build = schema.get_context_dependent_function_with_opset_version
        encoded = build(opset, node.encoded, types)
    else:
        opset = min(schema.function_opset_versions)
        encoded = schema.get_function_with_opset_version(opset)
    function = onnx.FunctionProto.FromString(encoded)
    if not function.node:
        raise UnsupportedError("these attributes, for which ONNX has no definition")
    return function, opset


def _encoded_type(x: Tensor) -> bytes:
    code, shape = helper.np_dtype_to_tensor_dtype(x.type.dtype), [n.constant for n in x.shape]
    encoded: bytes = helper.make_tensor_type_proto(code, shape).SerializeToString()
    return encoded
