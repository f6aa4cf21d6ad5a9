"""Every kind of claim, and what checks it. mypy rejects a kind that is missing here."""

from typing import assert_never

from tfgraft.judge.checkers import activation, control, noise, resize, variables
from tfgraft.judge.checkers.audit import Audit
from tfgraft.judge.checkers.live import settle_selects
from tfgraft.judge.checkers.pointwise import NotPointwiseError
from tfgraft.judge.original.intended import pin
from tfgraft.judge.reference import refuted
from tfgraft_passes import claims


def take_claims(audit: Audit) -> dict[str, str]:
    """Check each claim and give the model its stand-in. Returns the op of each random node that stays."""
    for edit in audit.plan.edits:
        try:
            _take(audit, edit.node, edit.claim)
        except NotPointwiseError as error:
            raise refuted(edit.node, f"the region also reads {error}") from None
    settle_selects(audit.model, audit.evaluate)
    variables.check_batch_size_is_unread(audit)
    resize.check_sites(audit)
    activation.check_sites(audit)
    return noise.check_what_stays(audit)


def _take(audit: Audit, node: str, claim: claims.Claim | None) -> None:
    match claim:
        case claims.Switch():
            control.pin_switch(audit, node, claim)
        case claims.Setting() | claims.Rate():
            # Noise that a rate fails to silence still runs in TensorFlow, and shows in the outputs.
            pin(audit.model.graph, claim.tensor, claim.value)
        case claims.Bypass():
            control.bypass(audit, node, claim)
        case claims.Coin():
            control.compute_both_branches(audit, claim)
        case claims.Dropout():
            noise.remove(audit, node, claim)
        case claims.Noise() | claims.FixedNoise():
            pass  # `check_what_stays` holds all of these against the random ops that can run
        case claims.Middle():
            noise.hold_at_middle(audit, node)
        case claims.BatchFactor():
            variables.drop_batch_factor(audit, node, claim)
        case claims.BatchNorm():
            variables.use_moving_statistics(audit, node, claim)
        case claims.TrainingUpdate():
            variables.drop_update(audit, claim)
        case claims.Upsampling():
            resize.replace_repeats(audit, node, claim)
        case claims.Resize():
            resize.swap(audit, node, claim)
        case claims.Activation():
            activation.swap(audit, node, claim)
        case claims.Computed() | claims.Appended() | claims.NewType():
            pass  # `stated.py` and `extended.py` compute these on each run
        case claims.BatchSize():
            pass  # the stored constants run, on a full batch whose other rows must not matter
        case claims.State():
            pass  # the stored assignments run, and each side carries its own state over several calls
        case claims.Layout() | claims.PixelInput() | claims.NewName() | None:
            pass  # the model stays as it is, and the file is called as the user asked
        case claims.RunningStatistics():
            raise refuted(node, "a TensorFlow graph has no such node")
        case _:
            assert_never(claim)
