"""Looks for activations that --activation selects and that no edit swapped.

The converter knows an activation by its curve. Here it is known by its one telling op, such as a swish's Sigmoid.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator

from tfgraft.errors import ParityError
from tfgraft.graph import kinds
from tfgraft.plan import Plan
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes.outline import Outline, Step
from tfgraft_passes.claims import Activation, Curve
from tfgraft_passes.globs import activation_asked

# What each telling op is on its own, and what it is where its result multiplies its input.
_ALONE = {"Relu": "relu", "Relu6": "relu6", "Elu": "elu", "Selu": "selu", "LeakyRelu": "leaky_relu"}
_ALONE |= {"Sigmoid": "sigmoid", "Tanh": "tanh", "Softplus": "softplus", "Softsign": "softsign"}
_ALONE |= {"HardSigmoid": "hard_sigmoid", "HardSwish": "hard_swish", "Mish": "mish"}
_GATING = {"Sigmoid": "swish", "Relu6": "hard_swish", "HardSigmoid": "hard_swish", "Softplus": "mish"}
_GATING |= {"Tanh": "gelu_tanh", "Erf": "gelu", "Erfc": "gelu"}
_KEEPING = kinds.RESHAPERS | kinds.named("Identity StopGradient Cast Unsqueeze")
_ARITHMETIC = kinds.named("Add AddV2 Sub Mul Div RealDiv Neg Pow Square Min Minimum")
_SIZES = kinds.named("Shape ShapeN Size Rank ZerosLike OnesLike")


class _Flow:
    """The steps that depend on the inputs' values."""

    def __init__(self, outline: Outline) -> None:
        self.varying, self.makers = set(outline.inputs.values()), dict[str, Step]()
        self.readers = defaultdict[str, list[Step]](list)
        for step in outline.steps:
            is_carried = step.op in kinds.MERGES  # what a loop carries comes from a later step
            if step.op not in _SIZES and (is_carried or self.varying.intersection(step.inputs)):
                self.varying.update(step.outputs)
                self.makers |= dict.fromkeys(step.outputs, step)
                for tensor in step.inputs:
                    self.readers[tensor].append(step)

    def behind(self, tensor: str, passes: Callable[[Step], bool], stop: str | None = None) -> set[str]:
        """The tensor, and those that it is made from by steps that pass."""
        found, pending = set[str](), [tensor]
        while pending:
            if (tensor := pending.pop()) in self.varying and tensor not in found and tensor != stop:
                found.add(tensor)
                if (step := self.makers.get(tensor)) and passes(step):
                    pending += step.inputs
        return found

    def is_unary(self, step: Step) -> bool:
        return step.op in _KEEPING or (step.op in _ARITHMETIC and len(self.varying & {*step.inputs}) == 1)

    def product(self, gate: Step) -> Step | None:
        """The step that multiplies the op's result by its own input, perhaps among other factors."""
        sources, pending = self.behind(gate.inputs[0], self.is_unary), [gate]
        while pending:
            for step in self.readers[result := pending.pop().outputs[0]]:
                others = (x for x in step.inputs if x != result and step.op == "Mul")
                if any(sources & self.behind(x, self._is_factor) for x in others):
                    return step
                if self._is_factor(step) or (gate.op, step.op) == ("Softplus", "Tanh"):
                    pending.append(step)
        return None

    def _is_factor(self, step: Step) -> bool:
        return step.op == "Mul" or self.is_unary(step)

    def is_a_part(self, step: Step) -> bool:
        """Whether it may only help to spell something else, such as a PReLU, a clip or a hard sigmoid."""
        source, after = step.inputs[0], {x.op for x in self.readers[step.outputs[0]]}
        maker = self.makers.get(source)
        if step.op == "Relu":
            beside = {x.op for x in self.readers[source]} | after | {maker.op if maker else ""}
            if beside & {"Neg", "Min", "Minimum", "Abs", "ClipByValue", "Clip"}:
                return True
        if step.op == "Tanh":  # of a mish or a gelu
            return bool(maker and maker.op == "Softplus") or after <= {"Add", "AddV2"}
        return all(self.is_unary(x) and x.op in _ARITHMETIC for x in self.readers[step.outputs[0]] or [step])


def _activations(flow: _Flow, swapped: Container[str]) -> Iterator[tuple[Step, Step, str]]:
    """Each one's telling step, its last step, and its name."""
    for step in flow.makers.values():
        if step.outputs[0] in swapped:
            continue
        if step.op in _GATING and (product := flow.product(step)):
            yield step, product, _GATING[step.op]
        elif step.op in _ALONE and not flow.is_a_part(step):
            yield step, step, _ALONE[step.op]


def require_none_missed(outline: Outline, plan: Plan, recipe: Recipe, left_out: Container[str] = ()) -> None:
    """`outline` has the stand-ins already. `left_out` names the steps that cannot run or give no floats."""
    flow, rules, swapped = _Flow(outline), recipe.activation_rules, set[str]()
    pointwise = {*_ALONE, *_GATING, *_KEEPING, *_ARITHMETIC, "Sum", "Clip"}
    for claim in plan.claims(Activation).values():
        swapped |= flow.behind(claim.output, lambda step: step.op in pointwise, stop=claim.input)
    for step, last, name in _activations(flow, swapped):
        wanted = activation_asked(rules, last.name, Curve(name, 0))
        is_quantised = any("Quant" in reader.op for reader in flow.readers[last.outputs[0]])
        if wanted and wanted.name != name and step.name not in left_out and not is_quantised:
            raise ParityError(
                f"--activation selects the {name} at {last.name}, but it could not be swapped for {wanted}: its "
                "type is not supported, or its ops are mixed with others. Narrow the glob, or swap it with --pass."
            )
