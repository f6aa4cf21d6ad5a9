"""Change the type of an input or an output."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.claims import NewType
from tfgraft_passes.records import Edit, PassError, Skip
from tfgraft_passes.shapes.infer import Inference
from tfgraft_passes.surgery.ports import find_port, maker_of, replace_port
from tfgraft_passes.tensors import DType, dtype_of, is_sequence


@dataclass(frozen=True)
class CastPort:
    """The port gets the type, and a Cast joins it to the model, which computes as before."""

    name: str
    dtype: str
    changes_interface: ClassVar[bool] = True

    def __call__(self, graph: gs.Graph) -> Iterator[Edit | Skip]:
        Inference(graph).finish()
        old = find_port(graph.inputs + graph.outputs, self.name, "input or output")
        before, after = dtype_of(old), np.dtype(self.dtype)
        if before is None or before.kind not in "biuf" or is_sequence(old):
            raise PassError(
                f"--cast {self.name}: it holds no real numbers, so it has no other type. Drop that"
            )
        if before == after:
            yield Skip(self.name, f"it is {after} already")
            return
        self._check_indices(old, after)
        is_input = any(tensor is old for tensor in graph.inputs)
        new = replace_port(graph.inputs if is_input else graph.outputs, old, before.name)
        new.dtype = after
        source, result, to = (new, old, before) if is_input else (old, new, after)
        graph.nodes.append(gs.Node("Cast", f"{self.name}__cast", {"to": to}, [source], [result]))
        yield Edit("cast", self.name, before.name, after.name, claim=NewType(after.name, is_input))

    def _check_indices(self, old: gs.Tensor, dtype: DType) -> None:
        """Samples may never choose the last class, but its number is known."""
        maker = maker_of(old)
        if maker and maker.op in ("ArgMax", "ArgMin", "TopK") and dtype_of(old).kind in "iu":  # type: ignore[union-attr]
            shape, axis = maker.inputs[0].shape, maker.attrs.get("axis", -(maker.op == "TopK"))
            size = shape[axis] if shape else None
            if isinstance(size, int) and not np.array_equal(np.arange(size).astype(dtype), np.arange(size)):
                raise PassError(
                    f"--cast {self.name}={dtype} would lose values: it holds indices up to {size - 1}. "
                    "Choose a wider type"
                )
