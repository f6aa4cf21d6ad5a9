"""Rules for Lite's loops, conditionals, variables and tables."""

from typing import Any

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.graph.ir import node_of
from tfgraft.graph.signature import dtype_of
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.lite import indices, names_of, op_name
from tfgraft.sources.lite import tensors
from tfgraft.sources.lite.subgraph import LiteModel, Operator, Rule
from tfgraft.sources.variables import add_assignment


def _while(op: Operator, *inputs: str) -> list[str]:
    bodies = {key: op.subgraph.body(op.option(f"{key}SubgraphIndex"), inputs) for key in ("cond", "body")}
    return op.scope.control("While", inputs, bodies)


def _if(op: Operator, condition: str, *inputs: str) -> list[str]:
    bodies = {
        f"{x}_branch": op.subgraph.body(op.option(f"{x}SubgraphIndex"), inputs) for x in ("then", "else")
    }
    dtypes = [dtype_of(bodies["then_branch"], x) for x in bodies["then_branch"].results]
    return op.scope.control("If", [op("Reshape", condition, []), *inputs], bodies, Tout=dtypes)


def _composite(op: Operator, *inputs: str) -> list[str]:
    return op.subgraph.inner(op.stored.builtinOptions2.decompositionSubgraphIndex, op.scope).run(inputs)


def _key(options: Any) -> str:
    """What all the handles of one variable or table have in common."""
    if hasattr(options, "tableId"):
        return f"table_{options.tableId}"
    return "/".join(x.decode(errors="replace") for x in (options.container, options.sharedName) if x)


def _writes(model: LiteModel, number: int, kind: str) -> dict[str, list[Any]]:
    """The tensors that a subgraph's ops of one kind write, by the key of their handle. That is "" if it is passed."""
    subgraph = model.stored.subgraphs[number]
    ops = [(op_name(model.stored, x), x) for x in subgraph.operators or ()]
    keys = {x.outputs[0]: _key(x.builtinOptions) for name, x in ops if name in ("VAR_HANDLE", "HASHTABLE")}
    return {
        keys.get(x.inputs[0], ""): [subgraph.tensors[i] for i in indices(x.inputs)[1:]]
        for name, x in ops
        if name == kind
    }


def _first_values(op: Operator, kind: str) -> list[Array] | None:
    """What the subgraph that runs once gives this handle."""
    model = op.subgraph.model
    for number in model.once:
        if written := _writes(model, number, kind).get(_key(op.options)):
            values = [tensors.value_of(x, model.stored, model.content) for x in written]
            if any(x is None for x in values):
                raise CannotTranslateError("its first value is computed")
            return [x for x in values if x is not None]
    return None


def _variable(op: Operator) -> str:
    """A variable that this signature never changes is its first value."""
    model, key, first = op.subgraph.model, _key(op.options), _first_values(op, "ASSIGN_VARIABLE")
    if first is None:
        raise CannotTranslateError("its variable gets no first value")
    if key not in _writes(model, model.main, "ASSIGN_VARIABLE"):
        return op.scope.constant(first[0])
    if op.subgraph.depth:
        raise CannotTranslateError("a variable that calls change is used in a loop or a branch")
    if key not in model.handles:
        address = str(op.subgraph.number), str(op.output_indices[0]), "variable"
        model.handles[key] = add_variable(op, key, address, first[0])
    return model.handles[key]


def add_variable(op: Operator, wanted: str, address: tuple[str, ...], value: Array) -> str:
    graph, source = op.scope.graph, op.subgraph.model.source
    name = source.names[address] = op.scope.fresh(tensors.node_name(wanted) or "variable")
    handle = graph.make(name, "VarHandleOp", dtype=DType.of(value.dtype), shape=value.shape, shared_name=name)
    source.loaders[name] = add_assignment(graph, graph.nodes[name], op.scope.constant(value))
    return handle


def _in_turn(op: Operator, tensor: str) -> str:
    op.scope.graph.producer(tensor).controls += op.subgraph.last_effect
    op.subgraph.last_effect = [node_of(tensor)]
    return tensor


def read_variable(op: Operator, handle: str, dtype: DType | None = None) -> str:
    is_constant = op.scope.dtype(handle) != DType.resource
    return handle if is_constant else _in_turn(op, op("ReadVariableOp", handle, dtype=dtype or op.dtype))


def assign_variable(op: Operator, handle: str, value: str) -> list[str]:
    if op.subgraph.depth or op.scope.dtype(handle) != DType.resource:
        raise CannotTranslateError("it changes a variable in a loop or a branch, or one with no first value")
    _in_turn(op, op("AssignVariableOp", handle, value))
    return []


def _table(op: Operator) -> str:
    model, key, first = op.subgraph.model, _key(op.options), _first_values(op, "HASHTABLE_IMPORT")
    if first is None or op.subgraph.depth:
        raise CannotTranslateError("it is never filled, or is opened in a loop or a branch")
    if key not in model.handles:
        kinds = (DType[names_of("TensorType")[op.option(x)].lower()] for x in ("keyDtype", "valueDtype"))
        dtypes = dict(zip(("key_dtype", "value_dtype"), kinds, strict=True))
        table = model.handles[key] = op("HashTableV2", shared_name=key, **dtypes)
        model.source.table_ops.append(
            node_of(op("LookupTableImportV2", table, *map(op.scope.constant, first)))
        )
    return op("Identity", model.handles[key])


RULES: dict[str, Rule] = {
    "WHILE": _while,
    "IF": _if,
    "STABLEHLO_COMPOSITE": _composite,
    "CALL_ONCE": lambda op: [],
    "VAR_HANDLE": _variable,
    "READ_VARIABLE": read_variable,
    "ASSIGN_VARIABLE": assign_variable,
    "HASHTABLE": _table,
    "HASHTABLE_FIND": lambda op, table, keys, default: op(
        "LookupTableFindV2", table, keys, op("Reshape", default, np.zeros(0))
    ),
    "HASHTABLE_SIZE": lambda op, table: op("Reshape", op("LookupTableSizeV2", table), [1]),
}
