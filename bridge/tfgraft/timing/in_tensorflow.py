"""A TensorFlow model as it would be served: its inference graph, frozen, with Grappler on."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import tensorflow as tf

from tfgraft.graph.protos import is_large, to_graph_def
from tfgraft.judge.cpu import for_any_cpu
from tfgraft.prepare.prepare import prepare
from tfgraft.request.recipe import Recipe
from tfgraft.results import Port
from tfgraft.sources.locate import locate
from tfgraft.sources.read import read_source
from tfgraft.timing.timed import Arrays, Timed


class Model(Timed):
    runtime = f"TensorFlow {tf.__version__}"

    def load(self, path: Path, threads: int | None, device: str) -> None:
        tf.config.threading.set_intra_op_parallelism_threads(threads or 0)
        tf.config.threading.set_inter_op_parallelism_threads(threads or 0)
        self._model = model = prepare(read_source(path), Recipe())
        for_any_cpu(model.graph)
        with tf.Graph().as_default() as graph:
            weights = {
                node.output: tf.constant(node.value) for node in model.graph.nodes.values() if is_large(node)
            }
            tf.graph_util.import_graph_def(to_graph_def(model.graph), weights, name="")
            self._session = tf.compat.v1.Session()
            for name, (keys, values) in model.tables.items():
                table = graph.get_tensor_by_name(f"{name}:0")
                self._session.run(
                    tf.raw_ops.LookupTableImportV2(table_handle=table, keys=keys, values=values)
                )
        self.inputs = [Port(name, port.dtype, port.shape) for name, port in model.plan.inputs.items()]

        found = locate(path)
        self.files = list(found.path.rglob("*")) if found.path.is_dir() else [found.path]
        if found.checkpoint:
            shards = found.checkpoint.parent.iterdir()
            self.files += [file for file in shards if file.name.startswith(f"{found.checkpoint.name}.data-")]

    def bind(self, feeds: Arrays) -> Callable[[], object]:
        inputs = self._model.inputs
        run = self._session.make_callable(list(self._model.outputs.values()), list(inputs.values()))
        return partial(run, *(feeds[name] for name in inputs))
