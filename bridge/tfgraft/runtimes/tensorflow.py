"""TensorFlow through the C library in its wheel. That API is stable, and loads in a tenth of the time."""

import ctypes
import math
import os
import weakref
from collections.abc import Mapping, Sequence
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np

from tfgraft.errors import LimitError, ModelError, gist
from tfgraft.runtimes.arrays import Array, as_bytes
from tfgraft.runtimes.contrib_ops import CONTRIB_OPS, DETECTION, contrib_op_def, detection_op_def
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow_library import library
from tfgraft.runtimes.tensorflow_protos import (
    ConfigProto,
    GraphDef,
    OpDef,
    RunOptions,
    TensorProto,
)

Shape = tuple[int | None, ...] | None
_DEADLINE_EXCEEDED = 4
_STRING_BYTES = 24  # the size of a TF_TString


class RunError(ModelError):
    """TensorFlow rejected a graph, a checkpoint or the values fed to it."""


class _Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("port", c_int))


class _Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("length", c_size_t), ("free", c_void_p))


class _Pointer(c_void_p):
    """Unlike its base class, this is returned as it is, and not as a number that would pass as a C int."""


# What the functions return that return neither a C int nor nothing.
_RESULTS = {
    _Pointer: """AllocateTensor CheckpointReaderGetTensor GraphOperationByName LoadSessionFromSavedModel
        NewBuffer NewCheckpointReader NewGraph NewImportGraphDefOptions NewSession NewSessionOptions NewStatus
        StringGetDataPointer TensorData TensorMaybeMove""",
    c_char_p: "CheckpointReaderGetVariable Message Version",
    c_size_t: "StringGetSize TensorByteSize",
    c_int64: "Dim",
}


@cache
def _c() -> ctypes.CDLL:
    loaded = library()
    for result, names in _RESULTS.items():
        for name in names.split():
            getattr(loaded, f"TF_{name}").restype = result
    return loaded


def _call(name: str, *arguments: Any) -> Any:
    """Call a function whose last argument is a status."""
    status = _c().TF_NewStatus()
    result = getattr(_c(), f"TF_{name}")(*arguments, status)
    code, message = _c().TF_GetCode(status), _c().TF_Message(status).decode(errors="replace")
    _c().TF_DeleteStatus(status)
    if code:
        raise TimeoutError if code == _DEADLINE_EXCEEDED else RunError(gist(message))
    return result


def _owned(kind: str, pointer: _Pointer | None = None) -> _Pointer:
    """A new object of this kind, or the one given, which is deleted with its last reference."""
    pointer = getattr(_c(), f"TF_New{kind}")() if pointer is None else pointer
    weakref.finalize(pointer, getattr(_c(), f"TF_Delete{kind}"), c_void_p(pointer.value)).atexit = False
    return pointer


def _buffer(data: bytes) -> Any:
    """The caller keeps `data` alive."""
    return ctypes.byref(_Buffer(ctypes.cast(ctypes.c_char_p(data), c_void_p), len(data), None))


def _array_of(kind: Any, items: Sequence[Any]) -> Any:
    return (kind * len(items))(*items)


def _allocate(dtype: DType, array: Array) -> _Pointer:
    dims, size = _array_of(c_int64, array.shape), c_size_t(array.nbytes)
    return _owned("Tensor", _c().TF_AllocateTensor(dtype, dims, array.ndim, size))


def _from_proto(proto: Any) -> _Pointer:
    tensor, data = _allocate(DType.uint8, np.zeros(0)), proto.SerializeToString()
    _call("TensorFromProto", _buffer(data), tensor)
    return tensor


def _to_tensor(value: Any, dtype: DType) -> _Pointer:
    array = np.asarray(value, dtype.numpy, order="C")
    if dtype == DType.string:  # TensorFlow must own each string, since it may keep the tensor
        return _from_proto(encode_tensor(array, dtype))
    tensor = _allocate(dtype, array)
    if array.size:
        ctypes.memmove(_c().TF_TensorData(tensor), array.ctypes.data, array.nbytes)
    return tensor


def _to_array(tensor: _Pointer) -> Array:
    c, dtype = _c(), DType(_c().TF_TensorType(tensor))
    shape = [c.TF_Dim(tensor, axis) for axis in range(c.TF_NumDims(tensor))]
    if 0 in shape or dtype in (DType.resource, DType.variant):  # these have no memory to read
        return np.zeros(shape, dtype.numpy)
    if dtype == DType.string:
        start = c.TF_TensorData(tensor).value
        slots = [c_void_p(start + index * _STRING_BYTES) for index in range(math.prod(shape))]
        texts = [ctypes.string_at(c.TF_StringGetDataPointer(x), c.TF_StringGetSize(x)) for x in slots]
        return np.array(texts, object).reshape(shape)
    memory: Any = (ctypes.c_char * c.TF_TensorByteSize(tensor)).from_address(c.TF_TensorData(tensor).value)
    memory.tensor = tensor
    array = np.frombuffer(memory, dtype.numpy).reshape(shape)
    # A tensor that TensorFlow still holds may be a variable's own memory.
    return array if c.TF_TensorMaybeMove(tensor) else array.copy()


def version() -> str:
    return str(_c().TF_Version().decode())


def graph_version() -> int:
    """What this TensorFlow writes as a GraphDef's producer. Each release has a higher one."""
    result = _owned("Buffer")
    _call("GraphToGraphDef", _owned("Graph"), result)
    return int(GraphDef.FromString(_bytes_in(result)).versions.producer)


def _bytes_in(buffer: _Pointer) -> bytes:
    filled = _Buffer.from_address(buffer.value or 0)
    return ctypes.string_at(filled.data, filled.length)


def decode_tensor(proto: Any) -> Array:
    """The values in a TensorProto."""
    return _to_array(_from_proto(proto))


def encode_tensor(value: Array, dtype: DType) -> Any:
    proto = TensorProto(dtype=dtype, tensor_shape={"dim": [{"size": size} for size in value.shape]})
    if dtype == DType.string:
        proto.string_val.extend(as_bytes(value).flat)
    elif not dtype.numpy.hasobject:
        proto.tensor_content = value.astype(dtype.numpy, copy=False).tobytes()
    return proto


_OP_DEFS: dict[str, Any] = {}


def op_def(op: str) -> Any:
    """TensorFlow's definition of the op, or None. The caller may yet load a library that has it."""
    if op in CONTRIB_OPS:
        return contrib_op_def(op)
    if op == DETECTION:
        return detection_op_def()
    if op not in _OP_DEFS:
        result = _owned("Buffer")
        try:
            _call("GraphGetOpDef", _owned("Graph"), op.encode(), result)
        except RunError:
            return None
        _OP_DEFS[op] = OpDef.FromString(_bytes_in(result))
    return _OP_DEFS[op]


class LoadedGraph:
    """A serialised GraphDef, imported by TensorFlow, which infers the shapes as it goes."""

    def __init__(self, graph_def: bytes) -> None:
        self.pointer = _owned("Graph")
        if graph_def:
            _call("GraphImportGraphDef", self.pointer, _buffer(graph_def), _owned("ImportGraphDefOptions"))

    def operation(self, name: str) -> _Pointer:
        found: _Pointer = _c().TF_GraphOperationByName(self.pointer, name.encode())
        if not found:
            raise RunError(f"The graph has no node {name}.")
        return found

    def output(self, tensor: str) -> _Output:
        name, _, port = tensor.rpartition(":")
        operation = self.operation(name)
        if int(port) >= _c().TF_OperationNumOutputs(operation):
            raise RunError(f"The graph has no tensor {tensor}.")
        return _Output(operation, int(port))

    def shape(self, tensor: str) -> Shape:
        output = self.output(tensor)
        if (rank := _call("GraphGetTensorNumDims", self.pointer, output)) < 0:
            return None
        dims = (c_int64 * rank)()
        _call("GraphGetTensorShape", self.pointer, output, dims, rank)
        return tuple(dim if dim >= 0 else None for dim in dims)


def plain_config() -> Any:
    """Each op runs as it is written. Grappler is slow, runs ops while it folds, and has given wrong results."""
    config = ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
    graph = config.graph_options
    graph.rewrite_options.disable_meta_optimizer = graph.place_pruned_graph = True
    graph.optimizer_options.opt_level = graph.optimizer_options.L0
    # A call that is not inlined runs Grappler on its function, whatever the session says.
    graph.optimizer_options.do_function_inlining = True
    return config


class Session:
    """A private session on a serialised GraphDef, or on a SavedModel's folder and tags.

    `seconds` limits each run.
    """

    def __init__(
        self, model: bytes | tuple[str, Sequence[str]], seconds: float | None = None, config: Any = None
    ) -> None:
        self._seconds, self._limit = seconds, RunOptions(timeout_in_ms=int(1000 * (seconds or 0)))
        options, data = _owned("SessionOptions"), (config or plain_config()).SerializeToString()
        _call("SetConfig", options, data, c_size_t(len(data)))
        self._graph = LoadedGraph(model if isinstance(model, bytes) else b"")
        if isinstance(model, bytes):
            self._pointer = _call("NewSession", self._graph.pointer, options)
        else:
            tags = _array_of(c_char_p, [tag.encode() for tag in model[1]])
            where = os.fsencode(model[0]), tags, len(tags), self._graph.pointer, None
            self._pointer = self._timed("LoadSessionFromSavedModel", options, *where)
        self.close = weakref.finalize(self, _call, "DeleteSession", self._pointer)

    def _timed(self, function: str, first: Any, *rest: Any) -> Any:
        limit = self._limit.SerializeToString()
        try:
            return _call(function, first, _buffer(limit), *rest)
        except TimeoutError:
            raise LimitError(
                f"A loop in the model did not end within the limit of {self._seconds:g} s for one run. If it is "
                "only slow, raise --time-limit; if it needs particular inputs to end, give them with --data."
            ) from None
        except RunError as error:
            raise RunError(f"TensorFlow cannot run the model: {error}") from None

    def run(
        self, tensors: Sequence[str], feeds: Mapping[str, Any] | None = None, targets: Sequence[str] = ()
    ) -> list[Array]:
        """Evaluate `tensors`, and run the nodes named in `targets` for their effects."""
        feeds = feeds or {}
        wanted = [tensor for tensor in dict.fromkeys(tensors) if tensor not in feeds]
        fed, fetched = (_array_of(_Output, [*map(self._graph.output, names)]) for names in (feeds, wanted))
        values = [*map(_to_tensor, feeds.values(), (DType(_c().TF_OperationOutputType(x)) for x in fed))]
        results = (c_void_p * len(wanted))()
        given, asked = (fed, _array_of(c_void_p, values), len(fed)), (fetched, results, len(wanted))
        operations = _array_of(c_void_p, [*map(self._graph.operation, targets)])
        if wanted or targets:
            self._timed("SessionRun", self._pointer, *given, *asked, operations, len(targets), None)
        found = {x: _to_array(_owned("Tensor", _Pointer(y))) for x, y in zip(wanted, results, strict=True)}
        return [found[tensor] if tensor in found else np.asarray(feeds[tensor]) for tensor in tensors]


class CheckpointReader:
    """A V1 or V2 checkpoint. `shapes` holds the shape of the value under each key."""

    def __init__(self, prefix: str) -> None:
        self._pointer = reader = _owned("CheckpointReader", _call("NewCheckpointReader", os.fsencode(prefix)))
        self.shapes: dict[str, list[int]] = {}
        for index in range(_c().TF_CheckpointReaderSize(reader)):
            key = _c().TF_CheckpointReaderGetVariable(reader, index)
            dims = (c_int64 * _c().TF_CheckpointReaderGetVariableNumDims(reader, key))()
            _call("CheckpointReaderGetVariableShape", reader, key, dims, len(dims))
            self.shapes[key.decode(errors="surrogateescape")] = list(dims)

    def read(self, key: str) -> Array:
        tensor = _call("CheckpointReaderGetTensor", self._pointer, key.encode(errors="surrogateescape"))
        return _to_array(_owned("Tensor", tensor))
