"""The JSON of a TensorFlow.js graph model as a GraphDef, with no weights yet and its fused ops as they are."""

from collections.abc import Iterator
from typing import Any

from google.protobuf import json_format

from tfgraft.graph import kinds
from tfgraft.graph.ir import as_tensor
from tfgraft.graph.write import SCALAR_PLACEHOLDERS_SINCE
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow_protos import AttrValue, GraphDef, NodeDef

_SET_UP = "model_initializer/"


def _parsed(topology: dict[str, Any]) -> Any:
    return json_format.ParseDict(topology, GraphDef(), ignore_unknown_fields=True)


def signature_of(document: dict[str, Any], side: str) -> dict[str, dict[str, Any]]:
    signature = (
        (document.get("userDefinedMetadata") or {}).get("signature") or document.get("signature") or {}
    )
    return dict(signature.get(side) or {})


def declared_ports(document: dict[str, Any], side: str) -> dict[str, str]:
    """The tensor of each of the `inputs` or `outputs`, less the tables that the initialiser hands in."""
    ports = {key: x for key, x in signature_of(document, side).items() if "resourceId" not in x}
    return {key.removesuffix(":0"): as_tensor(x.get("name", key)) for key, x in sorted(ports.items())}


def graph_def_of(document: dict[str, Any]) -> Any:
    """The nodes of the initialiser join the model's, which gets its tables from them."""
    graph_def, set_up = _parsed(document["modelTopology"]), _parsed(document.get("modelInitializer") or {})
    graph_def.versions.producer = graph_def.versions.producer or SCALAR_PLACEHOLDERS_SINCE
    made = ((document.get("initializerSignature") or {}).get("outputs") or {}).values()
    by_id = {x["resourceId"]: x["name"] for x in made if "resourceId" in x}
    handed = (x for x in signature_of(document, "inputs").values() if "resourceId" in x)
    tables = {x["name"].removesuffix(":0"): by_id[x["resourceId"]] for x in handed}
    tables |= {node.name: node.name for node in set_up.node if node.op in kinds.TABLES and not by_id}
    for node in graph_def.node:
        if node.name in tables:
            handle = {"T": AttrValue(type=DType.resource)}
            node.CopyFrom(
                NodeDef(name=node.name, op="Identity", input=[_SET_UP + tables[node.name]], attr=handle)
            )
    for node in set_up.node:
        node.name = _SET_UP + node.name
        node.input[:] = [f"^{_SET_UP}{x[1:]}" if x.startswith("^") else _SET_UP + x for x in node.input]
    graph_def.node.extend(set_up.node)
    known = {function.signature.name for function in graph_def.library.function}
    graph_def.library.function.extend(x for x in set_up.library.function if x.signature.name not in known)
    return graph_def


def constants_of(graph_def: Any) -> Iterator[tuple[Any, str, int]]:
    """Each constant, its name in the manifest, and which entry of that name it is: the initialiser's come last."""
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        for node in nodes:
            if node.op == "Const":
                yield node, node.name.removeprefix(_SET_UP), -1 if node.name.startswith(_SET_UP) else 0
