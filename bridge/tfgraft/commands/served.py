"""For `bench`: a TensorFlow model as it would be served. That is its inference graph, frozen, with Grappler on."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from tfgraft.graph.write import serialise
from tfgraft.judge.original.cpu import for_any_cpu
from tfgraft.prepare.prepare import prepare
from tfgraft.request.job import Job
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes.arrays import Values
from tfgraft.runtimes.tensorflow import Session, version
from tfgraft.runtimes.tensorflow_protos import ConfigProto
from tfgraft.sources.formats import locate, read_source
from tfgraft.sources.source import Source


class Served:
    runtime = f"TensorFlow {version()}"

    def __init__(self, path: Path, threads: int) -> None:
        with (job := Job(locate(path), Recipe(model=path))).stack:
            source = read_source(job)
            assert isinstance(source, Source)
            self._model = model = prepare(source, Recipe(averaged_weights=False))
        graph, fills = model.graph, {name: f"{name}/fill" for name in model.tables}
        for_any_cpu(graph)
        for name, parts in model.tables.items():
            table = graph.nodes[name]
            types = {"Tin": table.attr("key_dtype"), "Tout": table.attr("value_dtype")}
            held = (graph.const(f"{name}/{index}", part) for index, part in enumerate(parts))
            graph.make(fills[name], "LookupTableImportV2", f"{name}:0", *held, **types)
        config = ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=threads)
        self._session, self.inputs = Session(serialise(graph), config=config), model.plan.ports
        self._session.run([], targets=list(fills.values()))

    def bind(self, feeds: Values) -> Callable[[], object]:
        fed = {tensor: feeds[name] for name, tensor in self._model.inputs.items()}
        return partial(self._session.run, self._model.results, fed)
