"""Finish an output with a softmax, a sigmoid, an argmax or a top-k."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.claims import Appended
from tfgraft_passes.origins import helper
from tfgraft_passes.records import Edit, PassError
from tfgraft_passes.shapes.infer import Inference
from tfgraft_passes.surgery.ports import find_port, maker_of, replace_port
from tfgraft_passes.tensors import DType, dtype_of, ints

_FINISHED = {"softmax": ("Softmax",), "sigmoid": ("Sigmoid", "Softmax")}


@dataclass(frozen=True)
class Append:
    """The result takes the output's place and name. A top-k gives NAME_values and NAME_indices."""

    output: str
    op: str
    count: int = 0
    axis: int = -1
    changes_interface: ClassVar[bool] = True

    def __call__(self, graph: gs.Graph) -> Iterator[Edit]:
        Inference(graph).finish()
        name, old = self.output, find_port(graph.outputs, self.output, "output")
        dtype = self._check(old)
        if self.op != "sigmoid":
            self._check_axis(old)

        def add(op: str, *inputs: gs.Tensor, count: int = 1, **attrs: object) -> list[gs.Tensor]:
            results = [helper(gs.Variable(f"{name}__{op.lower()}")) for _ in range(count)]
            graph.nodes.append(gs.Node(op, f"{name}__{op.lower()}", attrs, list(inputs), results))
            return results

        is_narrow = dtype.itemsize < 4  # runtimes have few kernels for these, and float32 holds them all
        [x] = add("Cast", old, to=np.dtype("f4")) if is_narrow else [old]
        if self.op == "topk":
            count = gs.Constant(f"{name}__k", ints([self.count]))
            results = add("TopK", x, count, count=2, axis=self.axis)
        elif self.op == "argmax":
            results = add("ArgMax", x, axis=self.axis, keepdims=0)
        else:
            results = add("Softmax", x, axis=self.axis) if self.op == "softmax" else add("Sigmoid", x)
        if is_narrow and self.op != "argmax":
            results[:1] = add("Cast", results[0], to=dtype)

        names = (f"{name}_values", f"{name}_indices") if self.op == "topk" else (name,)
        if taken := {*names} - {name} & {port.name for port in graph.inputs + graph.outputs}:
            raise PassError(f"--append topk would make a second {min(taken)!r}; leave one out with --output")
        place = next(index for index, tensor in enumerate(graph.outputs) if tensor is old)
        replace_port(graph.outputs, old, "before")
        graph.outputs[place : place + 1] = results
        for result, new in zip(results, names, strict=True):
            helper(result, None).name = new
        after = f"its top {self.count}, as {' and '.join(names)}" if self.count else f"its {self.op}"
        yield Edit("append", name, "an output", after, claim=Appended(self.op, self.count, self.axis, names))

    def _check(self, old: gs.Tensor) -> DType:
        dtype, maker = dtype_of(old), maker_of(old)
        if dtype is None or dtype.kind not in ("f" if self.op in _FINISHED else "fiu"):
            raise PassError(
                f"--append {self.op} cannot take {old.name!r}, which is {dtype}; choose a float tensor with --output"
            )
        if maker and maker.op in _FINISHED.get(self.op, ()):
            raise PassError(
                f"{old.name!r} is a {maker.op.lower()} already, and a {self.op} would flatten its scores. Drop "
                f"--append {self.op}, or give the logits as --output"
            )
        return dtype

    def _check_axis(self, old: gs.Tensor) -> None:
        if old.shape is None:
            return
        if not -len(old.shape) <= self.axis < len(old.shape):
            raise PassError(
                f"{old.name!r} has {len(old.shape)} axes, so --append {self.op} finds no axis {self.axis}. "
                f"Name another output, or an axis as in {self.op}{f':{self.count}' * bool(self.count)}@1"
            )
        size = old.shape[self.axis]
        has = f"{old.name!r} has {size} along axis {self.axis}"
        if isinstance(size, int) and size < self.count:
            raise PassError(f"{has}, too few for --append topk:{self.count}. Ask for at most topk:{size}")
        if size == 1 and not self.count:
            raise PassError(f"{has}, so its {self.op} would be constant. For one logit, use --append sigmoid")
