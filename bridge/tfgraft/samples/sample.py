"""One set of inputs, and what is known of the values that an input can take."""

from dataclasses import dataclass
from typing import NamedTuple

from tfgraft.runtimes.arrays import Array, Values


@dataclass(frozen=True)
class Sample:
    """Inputs for one run. `names` holds a name for each row, or one for the whole."""

    names: tuple[str, ...]
    feeds: Values
    labels: Array | None = None
    # Rows at the end that only fill a fixed batch.
    padding: int = 0
    # Made from one of the user's samples, and so not counted among them.
    is_derived: bool = False

    def unpadded(self, result: Array) -> Array:
        rows = len(self.names)
        return result[:rows] if self.padding and result.shape[:1] == (rows + self.padding,) else result


class Hint(NamedTuple):
    """What an input is used for, where that limits its values."""

    limit: int | None = None
    is_length: bool = False
    choices: Array | None = None
    is_number: bool = False
