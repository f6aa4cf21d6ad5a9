"""What reducing a file's precision came to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PrecisionResult:
    """One reduced file. `budget` and `measures` go by output; the measures are of held-out data."""

    file: str
    runtime: str
    precision: str
    weights_only: bool
    bytes_before: int
    bytes_after: int
    calibration_samples: int
    held_out_samples: int
    budget: dict[str, dict[str, float]]
    measures: dict[str, dict[str, float]]
    layers: int
    #: Layers that the accuracy guard returned to float32, the most sensitive first.
    returned_to_float: tuple[str, ...] = ()
    #: Nodes that stay float32 because their numbers would overflow or fade in float16.
    out_of_range: tuple[str, ...] = ()

    def __str__(self) -> str:
        scores = "; ".join(
            f"{output} {key} {self.measures[output][key]:.4g} (budget {bound:.4g})"
            for output, budget in self.budget.items()
            for key, bound in budget.items()
            if key in self.measures[output]
        )
        kept = f", {len(self.returned_to_float)} of {self.layers} layers returned to float"
        share = self.bytes_after / self.bytes_before
        return (
            f"{self.file}: {self.precision}{' weights' if self.weights_only else ''}, "
            f"{share:.2f} of the fp32 size{kept if self.returned_to_float else ''}; "
            f"on {self.held_out_samples} held-out samples: {scores}"
        )
