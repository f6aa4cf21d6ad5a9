"""Tells the noise pass what is known of the model, and turns its doubts into a question."""

import re

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft.errors import Choice, RequestError, each, quoted, some
from tfgraft.graph import kinds
from tfgraft.prepare.bypass import scope_to_bypass
from tfgraft.prepare.prepared import Prepared
from tfgraft.request.recipe import Recipe
from tfgraft_passes.origins import origin_of
from tfgraft_passes.surgery.dropout.drop import DropDropout, UnclearNoiseError
from tfgraft_passes.surgery.dropout.pointwise import draw
from tfgraft_passes.surgery.dropout.purpose import Evidence, Fate

_AUGMENTS = re.compile("(?i)augment|distort|random")
_KEEPS = re.compile("(?i)keep|surviv")
_FAR = 1e-7  # a quantile that stands for an end of the range


def noise_pass(recipe: Recipe, prepared: Prepared | None) -> DropDropout:
    keep = ("*",) if recipe.keep_dropout else recipe.keep_random
    evidence = Evidence()
    if prepared:
        gammas = frozenset(node.name for node in prepared.graph.walk() if node.op in kinds.GAMMA_NOISE)
        evidence = Evidence(prepared.is_declared, prepared.training, gammas)
    return DropDropout(keep, [spec.name.removesuffix(":0") for spec in recipe.input_specs], evidence)


def unclear_noise(prepared: Prepared | None, error: UnclearNoiseError) -> RequestError:
    verdicts = {origin_of(node): (node, verdict) for node, verdict in error.verdicts}
    ops = {node.name: node.op for node in prepared.graph.walk()} if prepared else {}
    likely, other = (
        each(
            "--set", (_setting(node, ops.get(name), x.quiet_at[side]) for name, (node, x) in verdicts.items())
        )
        for side in (0, -1)
    )
    choices = [Choice(likely, "to fix its draw, if it is for training")]
    choices += [Choice(other, "to fix it at the other likely draw")] if other != likely else []
    if error.inputs:
        middles = [_setting(node, ops.get(name), 0.5) for name, (node, _) in verdicts.items()]
        rates = [f"{name}={int(bool(_KEEPS.search(name)))}" for name in error.inputs]
        choices.insert(0, Choice(each("--set", [*rates, *middles]), "to turn it off by its rate"))
    if prepared and prepared.predicts_noise:
        sums = (_noisy_sum(prepared, name) for name in verdicts)
        choices.insert(0, Choice(each("--input", filter(None, sums)), "to give the noisy tensor yourself"))
    if prepared and all(
        scopes := [scope_to_bypass(prepared.graph, x, prepared.results, prepared.variables) for x in verdicts]
    ):
        layers = list(dict.fromkeys(filter(None, scopes)))
        bypass = Choice(each("--bypass", layers), "to take out the whole scope, if it is for training")
        # Behind a declared interface, a scope is most often one Keras layer.
        is_likely = all("crop" not in x and (prepared.is_declared or _AUGMENTS.search(x)) for x in layers)
        choices.insert(0 if is_likely else len(choices), bypass)
    leans = all(verdict.leans is Fate.STAYS for _, verdict in verdicts.values())
    choices.insert(0 if leans else len(choices), Choice(each("--keep-random", verdicts), "to keep it random"))
    lines = [
        f"Nothing shows whether the random op {some(list(verdicts))} is for training or is meant to stay."
    ]
    if error.inputs:
        lines.append(f"For another rate, add {quoted('--set', f'{error.inputs[0]}=VALUE')}.")
    return RequestError(*lines, "Add one of:", choices=choices)


def _noisy_sum(prepared: Prepared, name: str) -> str | None:
    """Where the noise is added to the data."""
    graph = prepared.graph
    data = graph.value_dependents(graph.names_of({"Placeholder"}))
    near = graph.downstream([name], through=kinds.ARITHMETIC) & data
    return next((x.name for x in graph.sorted_nodes() if x.name in near and x.op.startswith("Add")), None)


def _setting(node: gs.Node, op: str | None, quantile: float) -> str:
    """`op` is TensorFlow's, if the node came from one. Its whole and truncated draws are uniform ones in ONNX."""
    inside = quantile if "Uniform" in node.op else np.clip(quantile, _FAR, 1 - _FAR)
    value = draw(node, np.array([inside]), [np.array(0.5)]).item()
    value = 0 if op in kinds.INTEGER_NOISE | kinds.TRUNCATED_NOISE else value
    return f"{origin_of(node) if op else node.outputs[0].name}={value:.7g}"
