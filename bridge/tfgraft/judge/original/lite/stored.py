"""The user's flatbuffer as plain objects, and the means to add the interpreter's own operators to it."""

import copy
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np

from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.lite import indices, names_of, op_name, schema


def new(kind: str, **fields: Any) -> Any:
    return changed(getattr(schema(), f"{kind}T")(), **fields)


def changed(table: Any, **fields: Any) -> Any:
    vars(table := copy.copy(table)).update(fields)
    return table


def type_name(tensor: Any) -> str:
    return names_of("TensorType").get(tensor.type, "").lower()


def is_quantised(tensor: Any) -> bool:
    scale = tensor.quantization and tensor.quantization.scale
    is_narrow = type_name(tensor) in ("int2", "int4", "int8", "uint8", "int16")
    return is_narrow and scale is not None and bool(np.any(scale))


class StoredModel:
    """Tensors go by their index in a subgraph, and subgraphs by their number."""

    def __init__(self, model: Any, path: Path | None = None) -> None:
        self.model = model
        # The file, for as long as nothing was changed.
        self.path = path

    @classmethod
    def read(cls, path: Path) -> "StoredModel":
        model = schema().ModelT.InitFromPackedBuf(content := path.read_bytes())
        for buffer in model.buffers:
            if buffer.offset > 1:
                buffer.data = np.frombuffer(content, "u1", buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        is_intact = True
        for subgraph in model.subgraphs:
            subgraph.operators = subgraph.operators or []
            for tensor in subgraph.tensors or ():
                # Older interpreters let a bias name the axis of its layer's weights.
                if (
                    len(indices(tensor.shape)) == 1
                    and tensor.quantization
                    and tensor.quantization.quantizedDimension
                ):
                    tensor.quantization.quantizedDimension, is_intact = 0, False
        return cls(model, path if is_intact else None)

    def kind(self, operator: Any) -> str:
        return op_name(self.model, operator)

    def data(self, tensor: Any) -> Array | None:
        data: Array | None = self.model.buffers[tensor.buffer].data
        return data if data is not None and len(data) else None

    def add_tensor(self, number: int, dtype: str, value: Array | None = None, **fields: Any) -> int:
        tensors, buffers = self.model.subgraphs[number].tensors, self.model.buffers
        buffers.append(new("Buffer", data=None if value is None else np.frombuffer(value.tobytes(), "u1")))
        fields = {"shape": [] if value is None else list(value.shape), "buffer": len(buffers) - 1} | fields
        tensors.append(new("Tensor", type=getattr(schema().TensorType, dtype.upper()), **fields))
        return len(tensors) - 1

    def operator(self, kind: str, inputs: Sequence[int], outputs: Sequence[int], options: Any = None) -> Any:
        """The caller puts it in its place. Bytes are the options of a custom op."""
        self.path, codes = None, self.model.operatorCodes
        code = getattr(schema().BuiltinOperator, kind, schema().BuiltinOperator.CUSTOM)
        codes.append(new("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
        made = new("Operator", opcodeIndex=len(codes) - 1, inputs=list(inputs), outputs=list(outputs))
        if isinstance(options, bytes):
            codes[-1].customCode, made.customOptions = kind.encode(), np.frombuffer(options, "u1")
        elif options is not None:
            table = type(options).__name__.removesuffix("T")
            made.builtinOptions, made.builtinOptionsType = options, getattr(schema().BuiltinOptions, table)
        return made

    def needed(self, number: int, given: Collection[int], wanted: Iterable[int]) -> list[Any]:
        """The operators behind the `wanted` tensors, in order, and those that write what the `given` ones decide."""
        subgraph = self.model.subgraphs[number]
        missing, tensors, found = set(indices(subgraph.inputs)).difference(given), set(wanted), []
        for operator in subgraph.operators:
            if missing.intersection(indices(operator.inputs)):
                missing |= set(indices(operator.outputs)).difference(given)
        for operator in reversed(subgraph.operators):
            reads, makes = indices(operator.inputs), indices(operator.outputs)
            is_write = not makes and missing.isdisjoint(reads) and not self.kind(operator).startswith("Flex")
            if is_write or any(x in tensors and x not in given for x in makes):
                found.append(operator)
                tensors.update(reads)
        return found[::-1]

    def packed(self, subgraph: Any) -> bytes:
        """A file that runs this subgraph. No operator calls the first one, so the others keep their numbers."""
        subgraphs = [subgraph, *self.model.subgraphs[1:]]
        builder = flatbuffers.Builder(1024)
        model = changed(
            self.model, subgraphs=subgraphs, signatureDefs=None, metadata=None, metadataBuffer=None
        )
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())
