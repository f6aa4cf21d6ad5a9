"""The function of a Lambda layer: read from its stored code, or else taken from the user's own."""

import base64
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfgraft.errors import ModelError, gist
from tfgraft.sources.keras.bytecode.machine import Program
from tfgraft.sources.keras.bytecode.unmarshal import UnreadableError
from tfgraft.sources.keras.library import is_keras_3, keras_2
from tfgraft.sources.keras.names import plain_function
from tfgraft.sources.keras.own_code import OwnCode
from tfgraft.sources.keras.pure_world import MissingNameError, PureWorld
from tfgraft.sources.keras.safety import TRUST_ADVICE
from tfgraft.sources.keras.writer import Writer

# The first byte of a marshalled code object, where it is stored as text and not in base64.
_CODE_TAGS = ("c", "\xe3")
_SHARED_BYTECODE = {(3, 5): "3.4 or 3.5", (3, 6): "3.6 to 3.9", (3, 11): "3.11 or later"}
_KERAS_2_MODULE = re.compile(r"^(tensorflow\.python\.|tf_)?keras(\.src)?(?=\.)")
# What TensorFlow wraps its functions in.
_WRAPPERS = ("error_handler", "op_dispatch_handler", "wrapper")
_Way = tuple[Callable[..., Any], tuple[str, ...], str]


@dataclass
class Setting:
    """What the layers of one model are built with. `assumed` says, by layer, what their reading rests on."""

    path: Path
    keras: Any
    writer: Writer
    own: OwnCode
    trust_code: bool
    assumed: dict[str, str] = field(default_factory=dict)


class StoredFunction:
    """Called as a Lambda calls its function. `stored` is the function's entry in the config."""

    def __init__(
        self, setting: Setting, layer: str, stored: Any, arguments: Any = None, module: Any = None
    ) -> None:
        self._setting, self._layer, self._arguments = setting, layer, plain_value(arguments) or {}
        self._guessed: dict[str, str] = {}
        self._settled: Any = None
        self._module = str(module)
        if isinstance(stored, dict):
            self._module, stored = str(stored.get("module")), stored.get("config", stored.get("items"))
        if isinstance(stored, dict):
            stored = stored.get("value") or [stored.get(key) for key in ("code", "defaults", "closure")]
        is_bare_code = isinstance(stored, str) and stored.startswith(_CODE_TAGS) and "\0" in stored
        self._stored: Any = [stored, None, None] if is_bare_code else stored

    def __call__(self, *inputs: Any, **context: Any) -> Any:
        """`context` is the mask and the training flag, which go only to a function that names them."""
        failures: list[Exception] = []
        for find in (self._interpreted, self._own, self._named, self._native):
            try:
                for function, parameters, how in find() if self._settled in (None, find) else ():
                    given = {key: value for key, value in context.items() if key in parameters}
                    result = function(*inputs, **self._arguments | given)
                    guesses = sorted(self._guessed.items()) if find == self._interpreted else ()
                    how += "".join(f", with {name} taken for {module}" for name, module in guesses)
                    self._settled = find
                    self._setting.assumed.setdefault(self._layer, how)
                    return result
            except Exception as error:  # the function may raise anything
                if self._settled and not isinstance(error, UnreadableError):
                    raise  # it has worked before, so these inputs are at fault
                failures.append(error)
        raise self._refusal(failures)

    @cached_property
    def _code(self) -> tuple[bytes, Any, Any]:
        text, defaults, closure = self._stored
        data = text.encode("raw_unicode_escape") if text.startswith(_CODE_TAGS) else base64.b64decode(text)
        return data, tuple(plain_value(defaults) or ()), tuple(plain_value(closure) or ())

    @cached_property
    def _program(self) -> Program:
        return Program(*self._code)

    def _world(self) -> PureWorld:
        return PureWorld(self._setting.keras, self._setting.writer, self._setting.own, self._guessed)

    def _interpreted(self) -> Iterator[_Way]:
        if not isinstance(self._stored, str):
            release = self._program.release
            python = _SHARED_BYTECODE.get(release, ".".join(map(str, release)))
            how = f"its code, stored by Python {python}, was read correctly"
            yield partial(self._program.run, self._world()), self._program.parameters, how

    def _own(self) -> Iterator[_Way]:
        for name in self._names:
            function = self._setting.own.function(name) or self._setting.keras.utils.get_registered_object(
                name
            )
            if function and not isinstance(function, type):
                yield function, _parameters(function), f"your {name} is the function that it was saved with"

    def _named(self) -> Iterator[_Way]:
        """A function of TensorFlow or Keras. Keras 2 stores its code, or a wrapper whose closure may name it."""
        module = _KERAS_2_MODULE.sub(f"{self._setting.keras.__name__}.src", self._module)
        wrapped = [value for value in self._code[2] if isinstance(value, str)] if self._parsed else []
        for name in (*wrapped, self._function_name):
            if function := plain_function(module.removesuffix(".tensorflow_backend"), name):
                yield function, (), f"it calls {self._module}.{name}"

    def _native(self) -> Iterator[_Way]:
        if self._setting.trust_code and self._runs_here:
            names = {
                "tf": tf,
                "np": np,
                "keras": self._setting.keras,
                "K": (keras_2() if find_spec("tf_keras") else self._setting.keras).backend,
            }
            utilities = self._setting.keras.src.utils
            is_new = is_keras_3(self._setting.keras)
            load = (utilities.python_utils if is_new else utilities.generic_utils).func_load
            data, defaults, closure = self._code
            function = load(
                base64.b64encode(data).decode(), defaults, closure, names | self._setting.own.names
            )
            yield function, _parameters(function), "its stored code was run with the usual names for modules"

    @property
    def _parsed(self) -> Program | None:
        try:
            return None if isinstance(self._stored, str) else self._program
        except (UnreadableError, ValueError, TypeError, AttributeError):
            return None

    @property
    def _runs_here(self) -> bool:
        return self._parsed is not None and self._parsed.release == sys.version_info[:2]

    @property
    def _function_name(self) -> str:
        return (
            self._stored if isinstance(self._stored, str) else self._parsed.code.name if self._parsed else ""
        )

    @property
    def _names(self) -> list[str]:
        """The names under which the user's code may hold the function, the likeliest first."""
        return [
            name for name in (self._function_name, self._layer) if name not in ("", "<lambda>", *_WRAPPERS)
        ]

    def _refusal(self, failures: list[Exception]) -> ModelError:
        layer = f"Layer {self._layer} in {self._setting.path} is a Lambda"
        name = [*self._names, self._layer][0].rpartition(">")[2]
        supply = f"Define {name} in a Python file, and give that with --import."
        if self._function_name in _WRAPPERS and self._module.startswith(
            ("tensorflow.", "keras.", "tf_keras.")
        ):
            return ModelError(
                f"{layer} that calls a function of {self._module}, but does not say which. {supply}"
            )
        if not failures:
            return ModelError(f"{layer} that calls {self._stored}, which is not in the file. {supply}")
        if isinstance(error := failures[-1], MissingNameError):
            return ModelError(
                f"{layer} whose code {error}. Give a Python file that defines it with --import."
            )
        if not isinstance(error, UnreadableError):
            return ModelError(f"{layer} whose code fails with {type(error).__name__}: {gist(error)}", supply)
        return ModelError(f"{layer} whose code {error}. {supply}" + f" {TRUST_ADVICE}" * self._runs_here)


def _parameters(function: Any) -> tuple[str, ...]:
    return tuple(signature(function).parameters)


def plain_value(stored: Any) -> Any:
    """A value that Keras wrote as JSON. An object stays the dict that describes it, and is never built."""
    if isinstance(stored, list | tuple):
        return type(stored)(map(plain_value, stored))
    if not isinstance(stored, dict):
        return stored
    config = stored.get("config")
    config = config if isinstance(config, dict) else {"value": stored.get("items", config)}
    match stored.get("class_name") or (stored.get("type") if "value" in stored else None):
        case "__tuple__" | "TensorShape":
            return tuple(plain_value(config["value"]))
        case "__numpy__" | "__tensor__":
            return np.array(config["value"], tf.as_dtype(config["dtype"]).as_numpy_dtype)
        case "__slice__":
            return slice(*(config[key] for key in ("start", "stop", "step")))
        case "__ellipsis__":
            return ...
        case "ndarray":
            return np.array(stored["value"])
        case "float32" | "float64" | "int32" | "int64":
            return stored["value"]
    return {key: plain_value(value) for key, value in stored.items()}
