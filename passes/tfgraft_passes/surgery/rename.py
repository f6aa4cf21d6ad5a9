"""Rename inputs and outputs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import onnx_graphsurgeon as gs

from tfgraft_passes.claims import NewName
from tfgraft_passes.records import Edit, PassError
from tfgraft_passes.surgery.ports import find_port


@dataclass(frozen=True)
class Rename:
    """All names change at once, so two ports can swap theirs. An inner tensor gives way to a port."""

    mapping: Mapping[str, str]
    changes_interface: ClassVar[bool] = True

    def __call__(self, graph: gs.Graph) -> Iterator[Edit]:
        ports = list({id(tensor): tensor for tensor in graph.inputs + graph.outputs}.values())
        chosen = [find_port(ports, name, "input or output") for name in self.mapping]
        for name, count in Counter(self.mapping.get(t.name, t.name) for t in ports).items():
            if count > 1 or not name:
                raise PassError(f"each input and output needs a name of its own, which {name!r} is not")
        for tensor, (old, new) in zip(chosen, self.mapping.items(), strict=True):
            tensor.name = new
            yield Edit("rename", old, before=old, after=new, claim=NewName(new))
