"""Settles which tensors are the inputs and outputs: as asked, as the format declares, or as found."""

import numpy as np

from tfgraft.errors import RequestError, UnsupportedError
from tfgraft.graph import kinds
from tfgraft.graph.ir import node_of, short
from tfgraft.graph.names import find_tensor
from tfgraft.graph.signature import dtype_of
from tfgraft.plan import Input
from tfgraft.prepare.decoding import decoded_tensors, require_sample_rates
from tfgraft.prepare.edits import cut, pin
from tfgraft.prepare.features import features_of
from tfgraft.prepare.inputs import declared_shape, joined_batches, open_tensors
from tfgraft.prepare.outputs.find import find_outputs
from tfgraft.prepare.prepared import Prepared
from tfgraft.request.notation import Dim
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes.dtypes import DType
from tfgraft.samples.files import stored_ranks
from tfgraft.sources.source import Source
from tfgraft_passes.claims import Pin, Setting
from tfgraft_passes.records import Edit


class Interface:
    """Applies --input, --set and --output at once. The other inputs are known only once branches are pruned."""

    def __init__(self, source: Source, recipe: Recipe, done: Prepared) -> None:
        self._source, self._done = source, done
        graph, self._recipe = done.graph, recipe
        served = graph.part(source.outputs.values()) if source.outputs else graph
        self._features = features_of(graph, served.nodes_of(kinds.PARSERS))
        aliases = {x.name: tensor for tensor, x in self._features.items() if x.name not in graph.nodes}
        aliases |= source.outputs | source.inputs
        specs = {find_tensor(graph, spec.name, aliases, "--input"): spec for spec in recipe.input_specs}
        noise = {x.name: x.output for x in graph.walk() if x.op in kinds.SHAPED_NOISE}  # those in bodies too
        settings = {
            find_tensor(graph, name, noise | aliases, "--set"): value for name, value in recipe.set.items()
        }
        declared = source.inputs | source.outputs
        chosen = {find_tensor(graph, name, declared, "--output"): name for name in recipe.outputs}
        for tensor in sorted(settings.keys() & specs.keys()):
            raise RequestError(f"{short(tensor)} is given to both --input and --set. Drop one.")
        self.shapes: dict[str, tuple[Dim, ...]] = {}
        for tensor, spec in specs.items():
            name = self._add_input(_name_in(source.inputs, tensor, spec.name), tensor)
            self.shapes |= {} if spec.shape is None else {name: spec.shape}
        for tensor, value in settings.items():
            pin(graph, tensor, value)
            claim = Setting(tensor, value)
            done.record(Edit("set", short(tensor), "as stored", f"set to {str(value).lower()}", claim=claim))
        done.outputs = {_name_in(source.outputs, tensor, name): tensor for tensor, name in chosen.items()}
        done.outputs = done.outputs or dict(source.outputs)
        self._made: list[str] = []
        if not done.outputs:
            found = find_outputs(source, graph, list(done.inputs.values()))
            done.outputs = {short(tensor): tensor for tensor in found.outputs}
            self._made = [self._add_input(short(tensor), tensor) for tensor in found.inputs]
            done.record(*found.left)
        done.plan.outputs = dict(done.outputs)
        # The tensors that the user has settled, which no later guess may change.
        self.given = {*done.inputs.values(), *settings}
        # What each random op that was set now draws, for the branches that it decides.
        self.draws = {
            x: np.asarray(value)
            for x, value in settings.items()
            if node_of(x) in noise and not np.ndim(value)
        }
        self._cuts = [name for name, x in done.plan.inputs.items() if x.tensor not in source.inputs.values()]
        self._is_whole = not (self._cuts or chosen)

    def add_declared_inputs(self) -> None:
        """A whole signature keeps even its unused inputs, but not a switch or a string that is parsed."""
        source, done = self._source, self._done
        taken = {claim.tensor for claim in done.plan.claims(Pin).values()}
        taken |= {port.tensor for port in done.plan.inputs.values()}
        needed = done.graph.behind(done.results, until=kinds.PIPELINES)
        is_parsed = any(node.op in kinds.PIPELINES for node in needed.values())
        for name, tensor in source.inputs.items():
            is_kept = self._is_whole and not (is_parsed and dtype_of(source.graph, tensor) == DType.string)
            if tensor not in taken and (node_of(tensor) in needed or is_kept):
                self._add_input(name, tensor)

    def require_live(self) -> None:
        done = self._done
        for name, tensor in done.outputs.items():
            if node_of(tensor) not in done.graph.nodes:
                raise RequestError(f"Output {name} is computed only in training. Use another, or --set.")
        needed = done.graph.behind(done.results)
        for name in self._cuts:
            if node_of(done.inputs[name]) not in needed:
                raise RequestError(f"--input {name}: no output depends on it. Drop it, or add an --output.")

    def cut_pipelines(self) -> list[str]:
        """Every placeholder and pipeline tensor still read becomes an input. Returns the batched ones' names."""
        done, graph = self._done, self._done.graph
        self._cut_hidden_decoding()
        require_sample_rates(graph, done.results)
        self._made += [self._add_input(short(x), x) for x in joined_batches(graph, done.results)]
        tensors = [x for x in open_tensors(graph, done.results) if x not in done.inputs.values()]
        self._features |= features_of(
            graph, graph.part(tensors, until=kinds.PIPELINES).nodes_of(kinds.PARSERS)
        )
        for tensor in tensors:
            self._add_input(self._name_for(tensor), tensor)
        return self._made + [name for name, x in done.plan.inputs.items() if self._is_batch(x.tensor)]

    def _is_batch(self, tensor: str) -> bool:
        graph = self._source.graph
        if (node := graph.producer(tensor)).op not in kinds.PARSERS:
            return node.op in kinds.PIPELINES - kinds.DECODERS
        is_single = node.op.startswith("ParseSingle") or declared_shape(graph, node.inputs[0]) == ()
        return not is_single and not (tensor in self._features and self._features[tensor].part)

    def _name_for(self, tensor: str) -> str:
        """A feature's own name, unless that is taken, or the user's samples go by the tensor's."""
        done, feature = self._done, self._features.get(tensor)
        if feature is None or not feature.name or feature.name in done.inputs | done.outputs:
            return short(tensor)
        in_samples = stored_ranks(self._recipe.data, self._recipe.labels)
        return short(tensor) if short(tensor) in in_samples else feature.name

    def _cut_hidden_decoding(self) -> None:
        done = self._done
        decoded = decoded_tensors(done.graph, done.results)
        if not decoded:
            return
        for name in (name for name, tensor in done.outputs.items() if tensor in decoded):
            raise UnsupportedError(
                f"Output {name} is only decoded, which ONNX cannot do. Choose others with --output."
            )
        for tensor, steps in decoded.items():
            self._add_input(short(tensor), tensor, steps)
        needed = done.graph.behind(done.results, until=kinds.PIPELINES)
        for name, port in list(done.plan.inputs.items()):
            is_unread = node_of(done.inputs[name]) not in needed and port.tensor not in self.given
            if is_unread and port.dtype == "string":
                del done.inputs[name], done.plan.inputs[name]

    def _add_input(self, name: str, tensor: str, made_by: str = "") -> str:
        source, done = self._source, self._done
        stored = done.graph if done.graph.producer(tensor).op == "Placeholder" else source.graph
        dtype, shape = dtype_of(stored, tensor), declared_shape(stored, tensor)
        done.inputs[name] = cut(done.graph, tensor, shape)
        done.plan.inputs[name] = Input(tensor, dtype.name, shape)
        op = source.graph.producer(tensor).op
        if op not in kinds.PLACEHOLDERS and tensor not in source.inputs.values():
            feature = self._features.get(tensor)
            origin = made_by or (op if feature is None else f"{op}, feature {feature.key!r}")
            done.record(
                Edit("input", short(tensor), origin, "an input" if feature is None else f"the input {name}")
            )
        return name


def _name_in(declared: dict[str, str], tensor: str, typed: str) -> str:
    """A signature's or a layer's name for the tensor, else the name that the user typed."""
    typed = short(typed.strip())
    return typed if typed in declared else next((name for name, x in declared.items() if x == tensor), typed)
