"""Reads a `.tflite` file. Whatever follows the flatbuffer, such as a zip of labels, is left alone."""

import math
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from tfgraft.errors import ModelError, TfgraftError
from tfgraft.graph.ir import Graph, placeholder, short
from tfgraft.graph.names import STORED_NAME
from tfgraft.plan import LiteFile
from tfgraft.request.job import Job
from tfgraft.runtimes.lite import Interpreter, indices, op_name, schema, start_interpreters
from tfgraft.runtimes.tensorflow_protos import AttrValue
from tfgraft.sources.lite import control, layers, operators, recurrent, tensors
from tfgraft.sources.lite.scope import Scope
from tfgraft.sources.lite.subgraph import LiteModel, Subgraph
from tfgraft.sources.reader import choose_signature
from tfgraft.sources.source import Source

_RULES = operators.RULES | layers.RULES | control.RULES | recurrent.RULES


def read_lite(path: Path, job: Job) -> Source:
    try:
        return _read(path, job)
    except (
        struct.error,
        DecodeError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        OverflowError,
    ) as error:
        # The interpreter says whether the fault is the file's or ours.
        try:
            with closing(start_interpreters()) as child:
                child.call(f"{Interpreter.__module__}:check", path, doing="loading the model")
        except TfgraftError as fault:
            raise ModelError(f"{path} is damaged. {fault} Copy or export the model again.") from error
        raise


def _read(path: Path, job: Job) -> Source:
    content = path.read_bytes()
    stored = schema().ModelT.InitFromPackedBuf(content)
    signatures = {(x.signatureKey or b"").decode(errors="replace"): x for x in stored.signatureDefs or ()}
    key = choose_signature(sorted(signatures), job.recipe.signature, "Lite file")
    signature = None if key is None else signatures[key]
    number = signature.subgraphIndex if signature else 0
    source = Source("TensorFlow Lite", Graph(), LiteFile(path, key), options=frozenset({"signature"}))
    source.signatures, source.written_by = sorted(signatures), _writer(stored)
    source.chosen = {"signature": key} if key and len(signatures) > 1 else {}
    operators = (x for subgraph in stored.subgraphs for x in subgraph.operators or ())
    once = {x.builtinOptions.initSubgraphIndex for x in operators if op_name(stored, x) == "CALL_ONCE"}
    model = LiteModel(stored, content, source, _RULES, number, sorted(once))
    main = Subgraph(model, number, Scope({}, graph=source.graph))

    inputs = []
    for index in indices(main.stored.inputs):
        tensor = main.stored.tensors[index]
        node = placeholder(main.name(index), tensors.dtype_of(tensor), tensors.shape_of(tensor))
        inputs.append(source.graph.add(node))
    for tensor in main.run(inputs):
        source.graph.producer(tensor).controls += (
            main.last_effect if source.graph.producer(tensor).inputs else []
        )
    for index, tensor in main.tensors.items():
        name = short(tensors.stored_name(main.stored.tensors[index]))
        source.graph.producer(tensor).attrs[STORED_NAME] = AttrValue(s=name.encode())
    source.inputs = _ports(main, main.stored.inputs, signature and signature.inputs)
    source.outputs = _ports(main, main.stored.outputs, signature and signature.outputs, source.inputs)
    return source


def _ports(main: Subgraph, order: Any, declared: Any, taken: Any = ()) -> dict[str, str]:
    """In the interpreter's order, under the signature's names or else the tensors' own."""
    ports: dict[str, str] = {}
    keys = [(x.tensorIndex, x.name.decode(errors="replace")) for x in declared or ()]
    for index in dict.fromkeys(indices(order)):
        own = short(tensors.stored_name(main.stored.tensors[index]).partition(";")[0])
        for name in [key for other, key in keys if other == index] or [own]:
            is_free = name and name not in ports and name not in taken
            ports[name if is_free else main.scope.fresh(short(main.tensor(index)))] = main.tensor(index)
    return ports


def _writer(stored: Any) -> str | None:
    described = (stored.description or b"").decode(errors="replace")
    return described.removesuffix(" Converted.") + " converter" if described.endswith(" Converted.") else None


def count_contents(path: Path) -> tuple[dict[str, int], int]:
    """The file's own operators, and the weights that it stores."""
    stored = schema().ModelT.InitFromPackedBuf(path.read_bytes())
    ops = Counter(op_name(stored, x) for subgraph in stored.subgraphs for x in subgraph.operators or ())
    sizes = {
        x.buffer: math.prod(indices(x.shape))
        for subgraph in stored.subgraphs
        for x in subgraph.tensors or ()
        if tensors.dtype_of(x).is_floating or tensors.grid_of(x)
        if stored.buffers[x.buffer].size or stored.buffers[x.buffer].data is not None
    }
    return dict(ops.most_common()), sum(sizes.values())


def port_grids(path: Path, source: Source) -> Iterator[str]:
    """What the integers of each quantised input and output stand for."""
    stored = schema().ModelT.InitFromPackedBuf(path.read_bytes())
    places = {f"{name}:0": address for address, name in source.names.items() if len(address) == 2}
    for name, tensor in (source.inputs | source.outputs).items():
        if tensor in places:
            number, index = map(int, places[tensor])
            if (grid := tensors.grid_of(stored.subgraphs[number].tensors[index])) and grid.axis < 0:
                yield f"{name} has the scale {grid.scale[()]!s} and the zero point {grid.zero}."


def producers(path: Path) -> dict[tuple[str, ...], str]:
    """The operator that gives each tensor, by the tensor's address."""
    stored = schema().ModelT.InitFromPackedBuf(path.read_bytes())
    found: dict[tuple[str, ...], str] = {}
    for number, subgraph in enumerate(stored.subgraphs):
        found |= {(str(number), str(index)): "Input" for index in indices(subgraph.inputs)}
        for operator in subgraph.operators or ():
            found |= {(str(number), str(x)): op_name(stored, operator) for x in indices(operator.outputs)}
    return found
