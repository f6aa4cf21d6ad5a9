"""Give chosen inputs and outputs the channels-first layout that devices want."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import onnx_graphsurgeon as gs

from tfgraft_passes.claims import Layout
from tfgraft_passes.records import Edit, PassError
from tfgraft_passes.shapes.infer import Inference
from tfgraft_passes.surgery.ports import find_port, replace_port
from tfgraft_passes.tensors import inverse, rank_of


@dataclass(frozen=True)
class ChannelsFirst:
    """[N, H, W, C] -> [N, C, H, W], by a Transpose that simplification then cancels."""

    names: Sequence[str]
    changes_interface: ClassVar[bool] = True

    def __call__(self, graph: gs.Graph) -> Iterator[Edit]:
        if self.names:
            Inference(graph).finish()
        for name in dict.fromkeys(self.names):
            old = find_port(graph.inputs + graph.outputs, name, "input or output")
            rank = rank_of(old)
            if rank is None or rank < 3:
                raise PassError(
                    f"{name!r} has the shape {old.shape}; channels can only be moved first "
                    "in a tensor with a batch, a spatial and a channel axis"
                )
            perm = [0, rank - 1, *range(1, rank - 1)]
            is_input = any(tensor is old for tensor in graph.inputs)
            new = replace_port(graph.inputs if is_input else graph.outputs, old, "nhwc")
            new.shape = [old.shape[axis] for axis in perm]
            source, result, order = (new, old, inverse(perm)) if is_input else (old, new, perm)
            graph.nodes.append(gs.Node("Transpose", f"{name}__layout", {"perm": order}, [source], [result]))
            yield Edit(
                "nchw", name, before="channels last", after="channels first", claim=Layout(tuple(perm))
            )
