"""The passes that keep a model's meaning, in order."""

import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Rule, editing
from tfgraft_passes.simplify import drop_no_ops, reshapes
from tfgraft_passes.simplify.attention.folded_heads import unfold_heads
from tfgraft_passes.simplify.attention.fuse import fuse_attention, may_hold_attention
from tfgraft_passes.simplify.attention.scores import drop_tiny_shift, shape_without_scores
from tfgraft_passes.simplify.fold_constants import fold_constants, take_constant_branch
from tfgraft_passes.simplify.fuse import activations, linear, normalisation, quantised, spell_out, upsampling
from tfgraft_passes.simplify.fuse.einsum import einsum_to_matmul
from tfgraft_passes.simplify.fuse.rms_norm import fuse_rms_norm
from tfgraft_passes.simplify.fuse.windows import fuse_global_pool, fuse_pad
from tfgraft_passes.simplify.layout import transposes
from tfgraft_passes.simplify.layout.regions import flip_regions
from tfgraft_passes.simplify.merge_duplicates import merge_constants, merge_nodes
from tfgraft_passes.simplify.sigmoid_tail import spell_out_sigmoid
from tfgraft_passes.simplify.skip_connections import keep_skip_apart
from tfgraft_passes.surgery.bind_shapes import name_dynamic_dims

# Part of every sweep, since any rewrite may leave work for these.
CLEAN_UP = (fold_constants, take_constant_branch, *drop_no_ops.RULES, transposes.merge_transposes)

SWEEPS: tuple[tuple[Rule, ...], ...] = (
    # Clear away shape arithmetic and repeats, so that each tensor shows its true readers.
    (einsum_to_matmul, *reshapes.EARLY, transposes.shape_before_transpose, merge_nodes),
    # Fuse spelled-out ops while they are whole, and in the layout that they were written for.
    (
        quantised.take_integer_bias,
        *activations.RULES,
        *normalisation.RULES,
        fuse_rms_norm,
        upsampling.repeat_to_resize,
        upsampling.merge_repeats,
        reshapes.cancel_reshapes,
        drop_tiny_shift,
        shape_without_scores,
    ),
    # Move each Transpose down a straight chain of nodes until it meets its inverse.
    (*transposes.SINK, reshapes.cancel_reshapes),
    # Bring those round 1-D convolutions to the rank of the nodes between them.
    (*transposes.LOWER_RANK, merge_nodes),
    # Branches and joins change layout as a whole, or not at all.
    (flip_regions, transposes.shape_before_transpose, merge_nodes),
    # Padding goes first, since it may stand between a convolution and a scale.
    (fuse_pad,),
    # Convolutions now touch their bias and batch norm.
    (*reshapes.LATE, *linear.RULES, normalisation.fuse_normalisation),
    # What no layer absorbed gets an op of its own.
    (
        transposes.transpose_before_preprocessing,
        linear.fuse_batch_norm,
        fuse_global_pool,
        upsampling.resize_by_factor,
        merge_nodes,
    ),
)
# Attention is read last, when its projections are plain. These rules then tidy what is round it.
ATTENTION = (
    unfold_heads,
    fuse_attention,
    linear.scale_matmul,
    reshapes.cancel_reshapes,
    reshapes.skip_inner_reshape,
    merge_nodes,
)
# No clean-up from here on: it would take the neutral gamma out of a pattern that runtimes look for.
LAST_SWEEP = (
    keep_skip_apart,
    *spell_out.RULES,
    spell_out_sigmoid,
    quantised.spell_out_dequantiser,
    merge_constants,
)


def simplify(graph: gs.Graph) -> None:
    """Make `graph` smaller and faster, in place, and give its tensors types and shapes."""
    name_dynamic_dims(graph)
    with editing(graph) as editor:
        for rules in SWEEPS:
            editor.sweep(*CLEAN_UP, *rules)
        if may_hold_attention(editor):
            editor.sweep(*CLEAN_UP, *ATTENTION)
        editor.sweep(*LAST_SWEEP)
