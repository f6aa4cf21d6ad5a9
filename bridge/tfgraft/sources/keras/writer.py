"""Which Keras wrote a file, on which backend. The same config has meant different things over the years."""

import re
from dataclasses import dataclass

# The last release whose backend could be either TensorFlow 1 or 2, or Theano.
_LAST_STANDALONE = (2, 3, 1)


@dataclass(frozen=True)
class Writer:
    """A `version` that is only a major number stands for the last release with that number."""

    version: str
    backend: str | None = None
    known_tensorflow: int | None = None

    @property
    def release(self) -> tuple[int, ...]:
        numbers = tuple(map(int, re.findall(r"\d{1,6}", self.version)[:3]))
        return numbers if len(numbers) > 1 else (*(numbers or (2,)), 99)

    @property
    def is_standalone(self) -> bool:
        """Not the Keras within TensorFlow, nor its successor."""
        return self.release <= _LAST_STANDALONE and not self.version.endswith("-tf")

    @property
    def is_theano(self) -> bool:
        return self.backend == "theano" and self.release <= _LAST_STANDALONE

    @property
    def tensorflow(self) -> int | None:
        """The major version of TensorFlow, unless both shipped with or ran this Keras."""
        if self.version == "2.2.4-tf" or (self.is_standalone and self.release >= (2, 3)):
            return self.known_tensorflow
        return 1 if self.release < (2, 3) else 2
