"""TensorFlow's protobuf messages, without importing TensorFlow.

Each generated `*_pb2.py` file in the package holds its `.proto` file's descriptor as one bytes literal.
Those go into a pool of our own, which does not clash with TensorFlow's if it is imported too.
"""

import ast
import re
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory, wrappers_pb2

from tfgraft.runtimes.tensorflow_library import package_folder

_POOL = descriptor_pool.DescriptorPool()


@cache
def _add_file(name: str) -> None:
    if known := [x.DESCRIPTOR for x in (any_pb2, wrappers_pb2) if x.DESCRIPTOR.name == name]:
        serialized = known[0].serialized_pb
    else:
        # The files of XLA and TSL lie within TensorFlow's folder, at a place that depends on its release.
        roots = package_folder().parent, package_folder() / "compiler", package_folder()
        paths = (root / name.replace(".proto", "_pb2.py") for root in roots)
        generated = next(filter(Path.is_file, paths)).read_text("utf-8")
        serialized = ast.literal_eval(re.findall(r"AddSerializedFile\((b'.*')\)", generated)[0])
    for needed in descriptor_pb2.FileDescriptorProto.FromString(serialized).dependency:
        _add_file(needed)
    _POOL.AddSerializedFile(serialized)


def _message(file: str, name: str) -> Any:
    _add_file(f"tensorflow/{file}.proto")
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"tensorflow.{name}"))


def xla_message(name: str) -> Any:
    _add_file("xla/xla_data.proto")
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"xla.{name}"))


AssetFileDef = _message("core/protobuf/meta_graph", "AssetFileDef")
AttrValue = _message("core/framework/attr_value", "AttrValue")
CheckpointState = _message("python/training/checkpoint_state", "CheckpointState")
ConfigProto = _message("core/protobuf/config", "ConfigProto")
Example = _message("core/example/example", "Example")
GraphDef = _message("core/framework/graph", "GraphDef")
MetaGraphDef = _message("core/protobuf/meta_graph", "MetaGraphDef")
NodeDef = _message("core/framework/node_def", "NodeDef")
OpDef = _message("core/framework/op_def", "OpDef")
RunOptions = _message("core/protobuf/config", "RunOptions")
SavedModel = _message("core/protobuf/saved_model", "SavedModel")
TensorProto = _message("core/framework/tensor", "TensorProto")
TrackableObjectGraph = _message("core/protobuf/trackable_object_graph", "TrackableObjectGraph")
VariableDef = _message("core/framework/variable", "VariableDef")
