"""`get` on a TensorFlow model."""

from tfgraft.commands.get_values import expand, over_samples
from tfgraft.errors import RequestError, suggestion
from tfgraft.graph import kinds
from tfgraft.graph.effects import require_safe
from tfgraft.graph.ir import Graph, as_tensor, node_of, short
from tfgraft.graph.names import find_tensor
from tfgraft.graph.run import infer_types
from tfgraft.graph.signature import dtype_of, output_dtypes
from tfgraft.judge.checkers.audit import Audit
from tfgraft.judge.original.intended import pin
from tfgraft.judge.original.select import runnable
from tfgraft.judge.original.start import start_part
from tfgraft.judge.original.stored import open_stored
from tfgraft.plan import Input, LiteFile, OnnxFile, Plan
from tfgraft.prepare import edits
from tfgraft.prepare.freeze import require_values
from tfgraft.prepare.inputs import declared_shape
from tfgraft.request import limits
from tfgraft.request.job import Job
from tfgraft.runtimes.arrays import Array
from tfgraft.sources.source import Source
from tfgraft_passes.claims import Setting
from tfgraft_passes.records import Edit

_BOOKKEEPING = ("_CHECKPOINTABLE_OBJECT_GRAPH",)


def get_from_tensorflow(source: Source, job: Job) -> dict[str, Array]:
    graph, checkpoint = source.graph, source.checkpoint
    nodes = {node.name: node for node in graph.walk()}
    keys = [key for key in (checkpoint.shapes if checkpoint else ()) if key not in _BOOKKEEPING]
    loading = graph.upstream(load.name for load in source.loaders.values())
    variables = [name for name in source.loaders if name in nodes]
    constants = [name for name, node in nodes.items() if node.value is not None and name not in loading]
    computed = [name for name, node in graph.nodes.items() if output_dtypes(node) and name not in loading]
    if isinstance(source.original, LiteFile):  # its other nodes only spell out an operator
        own = set(source.names.values())
        constants, computed = ([name for name in names if name in own] for names in (constants, computed))
    # A Saver's keys are mostly the variables' own names, and TensorFlow 2's are second names for them.
    extra_keys = [key for key in keys if key not in nodes and not (variables and "/.ATTRIBUTES/" in key)]
    values: dict[str, Array] = {}
    tensors: dict[str, str] = {}
    wanted = expand(job.names, {*nodes, *keys}, [*variables, *extra_keys, *constants], computed)
    for name in wanted:
        plain = short(name.strip())
        if plain in nodes and nodes[plain].value is not None:
            values[name] = nodes[plain].value  # type: ignore[assignment]
        elif checkpoint and plain in keys and plain not in source.loaders:
            values[name] = checkpoint.read(plain)
        elif plain in nodes and plain not in graph.nodes:
            raise RequestError(f"{name} has no one value: it lies within a loop or a branch. Get its output.")
        elif checkpoint and not graph.nodes:
            raise RequestError(f"The checkpoint holds no {name!r}.{suggestion(plain, keys)} '*' lists all.")
        else:
            tensor = find_tensor(graph, name, source.inputs | source.outputs, "Cannot get")
            if graph.producer(tensor).op in kinds.VARIABLES:
                require_values(source, [node_of(tensor)])
                values[name] = source.stored_value(node_of(tensor))  # type: ignore[assignment]
            else:
                tensors[name] = tensor
    values |= _evaluate(job, source, tensors) if tensors else {}
    return {name: values[name] for name in wanted}


def _evaluate(job: Job, source: Source, tensors: dict[str, str]) -> dict[str, Array]:
    graph, recipe, aliases = source.graph, job.recipe, source.outputs | source.inputs
    settings = {find_tensor(graph, name, aliases, "--set"): value for name, value in recipe.set.items()}
    cuts = {find_tensor(graph, spec.name, aliases, "--input") for spec in recipe.input_specs}
    cuts |= {as_tensor(tensor) for tensor in source.inputs.values()}
    ends = {node_of(tensor) for tensor in (*settings, *cuts)}
    is_open = kinds.PIPELINES | {"Placeholder"}
    needed = graph.behind(tensors.values(), stop=lambda node: node.name in ends or node.op in is_open)
    require_values(source, (name for name in Graph(needed).names_of(kinds.VARIABLES) if name not in ends))
    inner = [node for node in needed.values() if node.name not in ends and node.op not in is_open]
    read = dict.fromkeys([*tensors.values(), *(tensor for node in inner for tensor in node.inputs)])
    names = {tensor: name for name, tensor in source.inputs.items()}
    fed = [x for x in read if x not in settings and (x in cuts or graph.producer(x).op in is_open)]
    inputs = {
        names.get(x, short(x)): Input(x, dtype_of(graph, x).name, declared_shape(graph, x)) for x in fed
    }
    assert not isinstance(source.original, OnnxFile)
    plan = Plan(source.original, source.names, inputs, tensors)
    if isinstance(source.original, LiteFile):
        from tfgraft.judge.lite.reference import LiteReference

        plan.edits = [Edit("set", short(x), "", "", claim=Setting(x, value)) for x, value in settings.items()]
        return over_samples(job, plan, LiteReference(source.original, plan, recipe, job.stack, True).run)
    audit = Audit(open_stored(source.original, source.names), plan, recipe)
    for tensor, value in settings.items():
        edits.pin(graph, tensor, value)  # refuses a value of the wrong type
        pin(audit.model.graph, tensor, value)
    part = runnable(audit.model, list(map(node_of, tensors.values())), is_vetted=False)
    require_safe(part)
    for tensor, found in infer_types(part).items():
        limits.check_size(f"Tensor {short(tensor)}", found.shape or ())
    session = job.stack.enter_context(start_part(audit.stored, part, recipe))

    def run(feeds: dict[str, Array]) -> dict[str, Array]:
        fetched = session.run([*tensors.values()], {audit.model.inputs[name]: x for name, x in feeds.items()})
        return dict(zip(tensors, fetched, strict=True))

    return over_samples(job, plan, run)
