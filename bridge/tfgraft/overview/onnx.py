"""The steps of a model that is ONNX already."""

from collections import Counter

import onnx_graphsurgeon as gs

from tfgraft.graph.steps import Step
from tfgraft.operate.draft import port_of
from tfgraft.plan import Plan
from tfgraft.results import Tensor
from tfgraft_passes.graphs import subgraphs, tidy, walk
from tfgraft_passes.shapes.infer import Inference


def _tensor(tensor: gs.Tensor, op: str) -> Tensor:
    port = port_of(tensor)
    return Tensor(port.name, op, port.dtype, port.shape)


def onnx_steps(graph: gs.Graph, plan: Plan) -> list[Step]:
    """`graph` is a copy of the stored one, from before it was cut as `plan` says."""
    inputs, outputs = set(plan.inputs), set(plan.outputs)
    tidy(graph)
    Inference(graph).finish()
    steps = [Step(x.name, "Input", [], [_tensor(x, "Input")]) for x in graph.inputs]
    makers = {step.name: step for step in steps}
    counts = Counter([*makers, *(node.name for node in graph.nodes)])
    needs = {}
    read = {
        *outputs,
        *(x.name for node in walk(graph) for x in node.inputs),
        *(x.name for x in graph.outputs),
    }
    for node in graph.nodes:
        inner = [x for body in subgraphs(node) for x in walk(body)]
        given = [x.name for each in (node, *inner) for x in each.inputs if x.name in makers]
        made = [x for x in node.outputs if x.name and x.name in read]
        if made and (given or node.op.startswith("Random") or any(x.name in outputs for x in made)):
            name = node.name if node.name and counts[node.name] == 1 else made[0].name
            step = Step(name, node.op, [*dict.fromkeys(makers[x].name for x in given)])
            step.tensors = [_tensor(x, node.op) for x in made]
            step.is_data = node.op not in ("Shape", "Size") and any(makers[x].is_data for x in given)
            step.other_names = [x.name for x in (*made, *inner)]
            steps.append(step)
            makers |= {x.name: step for x in made}
            needs[name] = given
    needed = set(outputs)
    for step in reversed(steps):
        own = {x.name for x in step.tensors}
        step.roles = [role for role, names in (("input", inputs), ("output", outputs)) if own & names]
        step.is_kept = bool(step.roles or own & needed)
        if (own & needed) - inputs:
            needed.update(needs.get(step.name, ()))
    return steps
