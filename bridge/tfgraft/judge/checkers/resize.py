"""Claims about resizes. Only the op is swapped, so TensorFlow's own kernel judges the sampling grid."""

from dataclasses import replace

import numpy as np

from tfgraft.graph import kinds
from tfgraft.graph.signature import output_dtypes
from tfgraft.judge.checkers.audit import Audit, Probe
from tfgraft.judge.original.intended import Site
from tfgraft.judge.reference import refuted
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType
from tfgraft_passes.claims import Resize, Upsampling
from tfgraft_passes.globs import matches

RESIZE_OPS = {mode: op for op, mode in kinds.RESIZES.items()}


def replace_repeats(audit: Audit, node: str, claim: Upsampling) -> None:
    site, (rows, columns) = Site(audit.model.graph, f"{node}:0"), claim.factors

    def objection(small: Array, large: Array) -> str | None:
        is_right = np.array_equal(large, small.repeat(rows, 1).repeat(columns, 2))
        return None if is_right else f"it does not repeat each pixel {rows}x{columns}"

    audit.probes.append(Probe(node, [claim.input, site.keep(site.scope.nodes[node])], objection))
    shape = site.add("Shape", claim.input, T=DType.float32)
    old = site.add("Slice", shape, [1], [2], T=DType.int32, Index=DType.int32)
    size = site.add("Mul", old, claim.factors, T=DType.int32)
    site.become(RESIZE_OPS["nearest"], claim.input, size, T=DType.float32, half_pixel_centers=True)


def swap(audit: Audit, node: str, claim: Resize) -> None:
    site = Site(audit.scopes.home(f"{node}:0"), f"{node}:0")
    stored = site.scope.nodes[node]
    if stored.op not in kinds.RESIZES or mode_asked(audit.recipe, node) != claim.mode:
        raise refuted(node, "no --resize selects it")
    audit.before_swap = audit.before_swap or audit.model.copy()
    swapped = replace(stored, op=RESIZE_OPS[claim.mode])
    if (before := output_dtypes(stored)) == (after := output_dtypes(swapped)):
        site.stand_in(swapped)
    else:
        site.become("Cast", site.keep(swapped), SrcT=after[0], DstT=before[0])


def check_sites(audit: Audit) -> None:
    """Select the sites again from the request alone. None may have been missed."""
    for node in audit.live(audit.model) if audit.recipe.resize else ():
        wanted = mode_asked(audit.recipe, node.name) if node.op in kinds.RESIZES else None
        if wanted and wanted != kinds.RESIZES[node.op] and output_dtypes(node)[0].is_floating:
            raise refuted(node.name, f"it is {kinds.RESIZES[node.op]}, and {wanted} was asked for")


def mode_asked(recipe: Recipe, node: str) -> str | None:
    return next((mode for glob, mode in recipe.resize_rules[::-1] if matches(node, glob)), None)
