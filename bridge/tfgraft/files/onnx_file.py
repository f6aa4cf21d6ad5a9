"""Write and read ONNX files without a second copy of the weights in memory."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnx_graphsurgeon as gs
from google.protobuf.message import DecodeError
from onnx import helper

from tfgraft.errors import LimitError, ModelError
from tfgraft.files.onnx_view import Weights, place_in, read_view
from tfgraft.request import limits
from tfgraft.request.limits import OLDEST_OPSET
from tfgraft.version import __version__
from tfgraft_passes import origins, protos
from tfgraft_passes.graphs import tidy, walk
from tfgraft_passes.records import PassError
from tfgraft_passes.tensors import Array

PROTOBUF_LIMIT = 2**31 - 2**24  # leaves room for the nodes that a runtime adds
_STREAMED_BYTES = 1024  # smaller tensors stay inline, where shape inference can read them
_ALIGNMENT = 4096  # lets a runtime map external weights instead of reading them

Piece = bytes | Array
Metadata = dict[str, str]


def data_path(path: Path) -> Path:
    """Where the weights of a model past the protobuf limit go."""
    return path.with_name(f"{path.name}.data")


def save_onnx(graph: gs.Graph, path: Path, metadata: Mapping[str, str]) -> list[Path]:
    """Write `graph`, and return the files written: the model, then any external data."""
    tidy(graph)
    model = protos.empty_model(protos.opset_imports(graph))
    model.MergeFrom(vars(graph).get("header", onnx.ModelProto()))
    model.producer_name, model.producer_version = "tfgraft", __version__
    helper.set_model_props(model, dict(sorted(metadata.items())))
    body = protos.graph_proto(graph)
    body.MergeFrom(onnx.GraphProto(doc_string=graph.doc_string or None))
    for output in body.output:
        if output.type.HasField("tensor_type") and not output.type.tensor_type.HasField("shape"):
            output.type.tensor_type.shape.dim.add()  # ONNX has no way to say that the rank varies
    weights = []
    for tensor in protos.constants_of(graph):
        value = tensor.values
        if value.nbytes >= _STREAMED_BYTES and value.dtype.kind in "biuf":
            code = helper.np_dtype_to_tensor_dtype(value.dtype)
            header = onnx.TensorProto(name=tensor.name, data_type=code, dims=value.shape)
            weights.append((header, value))
        else:
            body.initializer.append(protos.tensor_proto(tensor.name, value))

    written = [path]
    inline: list[Piece] = []
    for header, value in weights:
        data = _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [value])
        tensor_bytes = [header.SerializeToString(), *data]
        inline += _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, tensor_bytes)
    if model.ByteSize() + body.ByteSize() + _size(inline) > PROTOBUF_LIMIT:
        written.append(data_path(path))
        _write(written[1], _external(weights, written[1].name))
        body.initializer.extend(header for header, _ in weights)
        inline = []
    graph_bytes = _field(onnx.ModelProto.GRAPH_FIELD_NUMBER, [body.SerializeToString(), *inline])
    _write(path, [model.SerializeToString(), *graph_bytes])
    return written


def _field(number: int, pieces: list[Piece]) -> list[Piece]:
    """A length-delimited protobuf field. A message is its fields, in any order."""
    return [_varint(number << 3 | 2) + _varint(_size(pieces)), *pieces]


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def _size(pieces: Iterable[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def _external(weights: list[tuple[onnx.TensorProto, Array]], location: str) -> Iterator[Piece]:
    """The data file's content. Each header learns where its tensor went."""
    offset = 0
    for header, value in weights:
        place_in(header, location, offset, value.nbytes)
        padding = -value.nbytes % _ALIGNMENT
        yield from (value, bytes(padding))
        offset += value.nbytes + padding


def _write(path: Path, pieces: Iterable[Piece]) -> None:
    # A new file, because the weights being written may be mapped from the old one.
    path.unlink(missing_ok=True)
    with path.open("wb") as file:
        for piece in pieces:
            file.write(piece if isinstance(piece, bytes) else np.ascontiguousarray(piece).data)


def opset_of(path: Path) -> int:
    """Of a file that `save_onnx` wrote."""
    return int(read_view(path).opset_import[0].version)


def load_onnx(
    path: Path, opset: int = OLDEST_OPSET, is_mapped: bool = False
) -> tuple[gs.Graph, dict[str, str]]:
    """Read any converter's file, raised to `opset` if it is older, with its metadata.

    Weights that are mapped cost no memory, but on Windows they hold the file open.
    """
    try:
        model = read_view(path) if is_mapped else onnx.load_model(path, "protobuf", load_external_data=False)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except DecodeError as error:
        raise ModelError(f"{path} is not an ONNX model, or is cut short; fetch it again") from error
    opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if not model.graph.output or not opsets:
        raise ModelError(f"{path} is not an ONNX model: it has no outputs or no operator set")
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    try:
        if model.functions:
            limits.check_nodes(_expanded_size(model))
            model = onnx.inliner.inline_local_functions(model, convert_version=True)
        if opsets[0] < opset:
            model = onnx.version_converter.convert_version(model, opset)
    except (RuntimeError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as e:
        raise ModelError(
            f"{path} cannot be raised from opset {opsets[0]} to {opset}; export it again "
            f"at opset {opset} or later ({e})"
        ) from e
    try:
        graph = gs.import_onnx(model)
        if model.producer_name == "tfgraft":
            for node, proto in zip(graph.nodes, model.graph.node, strict=True):
                origins.helper(node, proto.doc_string or None)
        tidy(graph)
        _load_weights(graph, path.parent)
    except (PassError, ValueError, TypeError, KeyError, OSError) as error:
        raise ModelError(f"{path} is a damaged ONNX model: {error}") from error
    described = {key: getattr(model, key) for key in ("doc_string", "domain", "model_version")}
    graph.header = onnx.ModelProto(**{key: value for key, value in described.items() if value})
    # Nothing may point into the protobuf any more, or all of it would stay in memory.
    graph.import_domains = protos.opset_imports(graph)
    for node in walk(graph):
        for body in node.subgraphs():
            body.import_domains = graph.import_domains
    return graph, metadata


def _expanded_size(model: onnx.ModelProto) -> int:
    """How many nodes the model has once its functions are inlined, found without building any."""
    functions = {(x.domain, x.name, x.overload): x for x in model.functions}
    sizes: dict[tuple[str, str, str], int] = {}

    def size(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > limits.MAX_NESTING:
            raise LimitError(
                f"The model's functions are nested past the limit of {limits.MAX_NESTING} levels."
            )
        total = 0
        for node in nodes:
            if (key := (node.domain, node.op_type, node.overload)) in functions and key not in sizes:
                sizes[key] = size(functions[key].node, depth + 1)
            total += sizes.get(key, 1) + sum(size(x.g.node, depth + 1) for x in node.attribute if x.g.node)
        return total

    return size(model.graph.node, 0)


def _load_weights(graph: gs.Graph, folder: Path) -> None:
    attributes, values_of = [value for node in walk(graph) for value in node.attrs.values()], Weights(folder)
    for tensor in protos.constants_of(graph) + attributes:
        if isinstance(tensor, gs.Constant):
            if isinstance(proto := tensor._values.tensor, onnx.SparseTensorProto):
                raise ValueError(f"{tensor.name!r} is a sparse tensor; store it densely")
            tensor.values, tensor.data_location = values_of(proto), None
