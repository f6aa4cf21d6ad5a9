"""All that a Lambda's stored code may reach: tensors, small plain values, and functions that only compute."""

import importlib
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from tfgraft.sources.keras.bytecode.decode import NULL
from tfgraft.sources.keras.bytecode.unmarshal import UnreadableError
from tfgraft.sources.keras.library import keras_2
from tfgraft.sources.keras.names import home, is_plain
from tfgraft.sources.keras.own_code import OwnCode
from tfgraft.sources.keras.writer import Writer

# The plain values that one call may handle in all, and the largest that one operator may make.
MAX_WORK, MAX_ITEMS, _MAX_BITS = 2**22, 2**20, 63
_ELEMENTS_PER_WORK = 4

# The file holds a function's global names but not their values. By custom, these are modules.
_CUSTOMARY = {
    **dict.fromkeys(("tf", "tensorflow", "ktf"), "tensorflow"),
    **dict.fromkeys(("K", "k", "KB", "kb", "backend", "keras_backend"), "keras.backend"),
    **dict.fromkeys(("np", "numpy"), "numpy"),
    "math": "math",
    "keras": "keras",
    "ops": "keras.ops",
    "activations": "keras.activations",
    "imagenet_utils": "keras.applications.imagenet_utils",
}
_KERAS_PATH = re.compile(r"(tensorflow\.(compat\.v\d\.|python\.)?|tf_)?keras(\.src|\.api(\._v\d\.keras)?)?\b")
_BUILTINS = "abs all any bool enumerate float int isinstance len list max min reversed slice tuple zip"
_NUMPY = (
    "abs array asarray ceil cos e exp float16 float32 float64 floor inf int32 int64 log log10 log2 max mean min "
    "newaxis pi prod sin sqrt square sum uint8"
)
_NUMPY_MAKERS = ("arange", "eye", "linspace", "ones", "zeros")
_MATH = "ceil cos e exp fabs floor inf log log10 log2 pi pow sin sqrt tan tanh"
# These only compute, though they do not dispatch on tensors as the ops of `is_plain` do.
_ALSO_PLAIN = re.compile(
    r"tensorflow\.(compat\.v\d\.)?(constant|cond|map_fn|TensorShape|shape|stop_gradient|meshgrid|(math\.)?top_k)"
    r"|keras\.backend\.(int_shape|ndim|dtype|epsilon|floatx|constant|in_train_phase|in_test_phase|map_fn)"
)
# TensorFlow 1 and 2 take the same arguments for these, and give other numbers.
_CHANGED_IN_2 = ("image.resize", "nn.dropout", "where")
_MEMBERS: list[tuple[Any, str]] = [
    (tf.Tensor, "shape dtype get_shape set_shape ndim"),
    (tf.TensorShape, "as_list rank ndims"),
    (tf.DType, "name base_dtype min max"),
    (np.ndarray, "shape ndim T reshape tolist"),
    (list, "append extend insert pop"),
    (dict, "get items keys values update"),
]
_OPERATORS: dict[str, Callable[..., Any]] = {
    "in": lambda item, items: item in items,
    "not_in": lambda item, items: item not in items,
    "iter": iter,
    "tuple": tuple,
    "dict": dict,
}


class MissingNameError(UnreadableError):
    def __init__(self, name: str) -> None:
        super().__init__(f"uses the global name {name}, whose value is not in the file")


@dataclass(frozen=True)
class _Module:
    """Stands for a module or an own object, so that the code never holds the thing itself."""

    path: str
    alias: str
    own: Any = None


class PureWorld:
    """Serves one call of one function. `guessed` collects the global names that were taken for modules."""

    def __init__(self, keras: Any, writer: Writer, own: OwnCode, guessed: dict[str, str]) -> None:
        self._keras, self._writer, self._own, self._guessed, self._work = keras, writer, own, guessed, 0

    def load_global(self, name: str) -> Any:
        if name in self._own.names:
            return self._own_value(self._own.names[name], name)
        if name in _CUSTOMARY:
            self._guessed[name] = _CUSTOMARY[name]
            return _Module(_CUSTOMARY[name], name)
        if name in _BUILTINS.split():
            return self._builtin(name)
        special = {
            "range": _range,
            "xrange": _range,
            "sum": self._sum,
            "print": _silent,
            "round": lambda x, digits=None: round(float(x), digits),
            "True": True,
            "False": False,
        }
        if name in special:
            return special[name]
        if name in vars(importlib.import_module("builtins")):
            raise UnreadableError(f"calls {name}, which is not known to only compute")
        raise MissingNameError(name)

    def _builtin(self, name: str) -> Any:
        function = getattr(importlib.import_module("builtins"), name)
        return partial(self._listed, function) if name in ("enumerate", "reversed", "zip") else function

    def _listed(self, function: Any, *arguments: Any) -> list[Any]:
        """An iterator would hide its size."""
        return list(function(*arguments))

    def _sum(self, items: Any, total: Any = 0) -> Any:
        for item in self.operate("tuple", items):
            total = self.operate("add", total, item)
        return total

    def load_module(self, name: str) -> Any:
        path = _KERAS_PATH.sub("keras", name, count=1) if _KERAS_PATH.match(name) else name
        if path.partition(".")[0] not in ("tensorflow", "keras", "numpy", "math"):
            if name in self._own.modules:
                return _Module(name, name, self._own.modules[name])
            raise UnreadableError(f"imports {name}")
        return _Module(re.sub(r"^tensorflow\._api\.v2", "tensorflow", path), name)

    def _own_value(self, thing: Any, name: str) -> Any:
        if isinstance(thing, ModuleType):
            return self.load_module(thing.__name__)
        if self._own.defines(type(thing)) or (isinstance(thing, type) and self._own.defines(thing)):
            return _Module(name, name, thing)
        if not all(self._own.defines(x) or is_plain(x) for x in tf.nest.flatten(thing) if callable(x)):
            raise UnreadableError(f"calls {name}, which the imported code does not define")
        return thing

    def attribute(self, value: Any, name: str) -> Any:
        if isinstance(value, _Module) and not name.startswith("_"):
            if value.own is not None:
                return self._own_value(getattr(value.own, name), name)
            return self._member(self.load_module(f"{value.path}.{name}").path, value.alias)
        if name == "value" and (value is None or isinstance(value, int)):  # TensorFlow 1's Dimension
            return value
        if name == "_keras_shape" and isinstance(value, tf.Tensor):
            return tuple(value.shape)
        if not any(isinstance(value, kind) and name in names.split() for kind, names in _MEMBERS):
            raise UnreadableError(f"reads the attribute {name} of a {type(value).__name__}")
        return getattr(value, name)

    def _member(self, path: str, alias: str) -> Any:
        root, _, rest = path.partition(".")
        if root == "numpy" and rest in _NUMPY_MAKERS:
            return partial(_made_by_numpy, getattr(np, rest))
        if rest in {"numpy": _NUMPY, "math": _MATH}.get(root, "").split():
            return getattr(np if root == "numpy" else math, rest)
        if path in (special := self._backend_members()):
            return special[path]
        thing = next((x for x in self._candidates(root, rest) if x is not NULL), NULL)
        if isinstance(thing, ModuleType) or path == "keras":
            return _Module(path, alias)
        is_choice = isinstance(thing, type) and thing.__name__.startswith("ResizeMethod")
        if is_choice or isinstance(thing, tf.DType | str | int | None):
            return _Module(path, alias) if is_choice else thing
        if _ALSO_PLAIN.fullmatch(path) or (
            callable(thing) and not isinstance(thing, type) and is_plain(thing)
        ):
            return thing
        if thing is NULL and root in ("tensorflow", "keras"):
            raise UnreadableError(f"uses {path}, which no longer exists")
        raise UnreadableError(f"uses {path}, which is not known to only compute")

    def _backend_members(self) -> dict[str, Any]:
        members = {
            "tf": _Module("tensorflow", "K.tf"),
            "tensorflow_backend": _Module("keras.backend", "K"),
            "backend": lambda: self._writer.backend or "tensorflow",
            "learning_phase": lambda: 0,
            "variable": lambda value, dtype="float32", name=None: tf.constant(value, dtype),
        }
        if self._writer.is_standalone:
            members["resize_images"] = resize_as_keras_2_3
        return {f"keras.backend.{name}": member for name, member in members.items()}

    def _candidates(self, root: str, rest: str) -> Iterator[Any]:
        """What the path may mean, by the libraries of its writer's day first."""
        generation = self._writer.tensorflow
        if root == "tensorflow":
            if generation is None and rest in _CHANGED_IN_2:
                if rest != "where":
                    raise UnreadableError(
                        f"calls tf.{rest}, and the file does not say if of TensorFlow 1 or 2"
                    )
                yield _where_of_either
            yield from (
                _follow(x, rest) for x in ((tf.compat.v1, tf) if generation == 1 else (tf, tf.compat.v1))
            )
        elif root == "keras" and rest.startswith("backend"):
            if self._writer.is_theano and re.search("conv|pool", rest):
                raise UnreadableError(f"calls Theano's {rest}")
            yield _follow(keras_2(), rest)
            yield _follow(importlib.import_module("keras"), rest.replace("backend", "ops", 1))  # `ops as K`
        elif root == "keras":
            yield _follow(self._keras, rest)

    def operate(self, name: str, *operands: Any) -> Any:
        if name not in ("is_", "is_not"):
            self._charge(operands[name in ("getitem", "setitem") :])
        first, last = operands[0], operands[-1]
        if isinstance(first, _Module) and name not in ("is_", "is_not"):
            self._charge(first)
            raise UnreadableError(
                f"computes with {first.alias}, which the imported code defines as no plain value"
            )
        if name in ("truth", "not_", "iter", "tuple") and isinstance(first, tf.Tensor):
            if name in ("truth", "not_"):
                raise UnreadableError("branches on the value of a tensor")
            self._charge(range(first.shape[0]))
            return _OPERATORS[name](tf.unstack(first))
        if name == "iadd" and isinstance(first, list) and isinstance(last, list | tuple):
            first += last
            return first
        if name in ("add", "iadd") and isinstance(first, list | tuple) and isinstance(last, list | tuple):
            return type(first)([*first, *last])  # JSON has made lists of tuples
        if name == "div":
            return _divide_as_python_2(first, last)
        _require_small_result(name, first, last)
        return (_OPERATORS.get(name) or getattr(operator, name.replace("iadd", "add")))(*operands)

    def call(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(function, _Module) and callable(function.own):
            function = function.own
        self._charge([function, arguments, keywords])
        if isinstance(function, str):  # Keras 2 stores a function in a closure by its name alone
            function = self.load_global(function)
        if home(function) == "numpy" or isinstance(function, np.ufunc):
            # Other arguments could ask for any amount of memory.
            dtypes = [*arguments[1:], keywords.get("dtype")] if function in (np.array, np.asarray) else []
            if keywords.keys() - {"dtype", "axis"} or any(np.dtype(x).kind not in "biuf" for x in dtypes):
                raise UnreadableError("gives NumPy options that are not read")
            _require_numbers(*arguments[:1])
        result = function(*arguments, **keywords)
        return (
            list(result)
            if isinstance(result, type({}.items()) | type({}.keys()) | type({}.values()))
            else result
        )

    def expose(self, function: Callable[..., Any]) -> Any:
        return tf.autograph.experimental.do_not_convert(lambda *args, **kwargs: function(*args, **kwargs))

    def _charge(self, value: Any) -> None:
        """Bounds the time and memory that plain values take, however often one is nested within another."""
        pending = [value]
        while pending:
            item = pending.pop()
            if isinstance(item, _Module) and item.own is None:
                raise MissingNameError(item.alias)  # it is used as a value, so it was no module
            if isinstance(item, list | tuple | dict | slice):
                parts = (item.start, item.stop, item.step) if isinstance(item, slice) else item
                pending += [*parts.items()] if isinstance(parts, dict) else parts
                self._work += len(parts)
            elif isinstance(item, str | bytes | range | tf.TensorShape):
                self._work += len(item or ())
            elif isinstance(item, np.ndarray):
                self._work += item.size // _ELEMENTS_PER_WORK
            if self._work > MAX_WORK or (isinstance(item, int) and item.bit_length() > _MAX_BITS):
                raise UnreadableError("makes values that are too large")


def _follow(place: Any, path: str) -> Any:
    for name in filter(None, path.split(".")):
        place = NULL if name.startswith("_") else getattr(place, name, NULL)
    return place


def _require_small_result(name: str, first: Any, last: Any) -> None:
    size, sequences = 0, [x for x in (first, last) if isinstance(x, list | tuple | str | bytes)]
    counts = [abs(int(x)) for x in (first, last) if isinstance(x, int | np.integer)]
    if name == "mod" and isinstance(first, str | bytes):
        raise UnreadableError("formats text")
    if name in ("is_", "is_not"):
        return
    if name in ("pow", "lshift") and len(counts) == 2:
        size = counts[1] * MAX_ITEMS // _MAX_BITS
    elif name == "mul" and sequences and counts:
        size = len(sequences[0]) * counts[0]
    elif any(isinstance(x, np.ndarray | np.generic) for x in (first, last)) and not any(
        map(tf.is_tensor, (first, last))
    ):
        if name in ("getitem", "setitem"):
            parts = last if isinstance(last, tuple) else (last,)
            size = math.prod(np.size(x) for x in (first, *parts))
        else:
            _require_numbers(first, last)
            shapes = np.shape(first), np.shape(last)
            size = math.prod(shapes[0] + shapes[1] if name == "matmul" else np.broadcast_shapes(*shapes))
    if size > MAX_ITEMS:
        raise UnreadableError("makes values that are too large")


def _require_numbers(*values: Any) -> None:
    """On anything else NumPy falls back on Python's own operators, which have no bounds."""
    if any(np.asarray(value).dtype.kind not in "biufc" for value in values):
        raise UnreadableError("gives NumPy something other than numbers")


def _silent(*arguments: Any, **keywords: Any) -> None:
    """Stands for `print`."""


def _range(*arguments: int) -> list[int]:
    if len(numbers := range(*arguments)) > MAX_ITEMS:
        raise UnreadableError("makes values that are too large")
    return list(numbers)


def _made_by_numpy(make: Any, *arguments: Any, dtype: Any = None) -> Any:
    numbers = [abs(x) for x in tf.nest.flatten(arguments) if x]
    size = math.prod(max(x, 1 / x) for x in numbers) ** (2 if make is np.eye else 1)
    if not size <= MAX_ITEMS or np.dtype(dtype).kind not in "biuf":
        raise UnreadableError("makes values that are too large")
    return make(*arguments, **({} if dtype is None else {"dtype": dtype}))


def _divide_as_python_2(x: Any, y: Any) -> Any:
    """Its `/` rounds down between integers, be they numbers, arrays or tensors."""
    _require_small_result("div", x, y)
    tensors = [value for value in (x, y) if tf.is_tensor(value)]
    is_whole = (
        tensors[0].dtype.is_integer if tensors else all(np.asarray(v).dtype.kind in "biu" for v in (x, y))
    )
    return x // y if is_whole else x / y


def _where_of_either(condition: Any, x: Any = None, y: Any = None, name: Any = None) -> Any:
    if x is not None and len(condition.shape) == 1 < len(tf.convert_to_tensor(x).shape):
        raise UnreadableError("calls tf.where on rows, and the file does not say if of TensorFlow 1 or 2")
    return tf.where(condition, x, y)


def resize_as_keras_2_3(
    x: Any, height_factor: int, width_factor: int, data_format: str, interpolation: str = "nearest"
) -> Any:
    """Until it became part of TensorFlow, Keras resized without half-pixel centres."""
    is_first = data_format in ("channels_first", "th")
    x = tf.transpose(x, (0, 2, 3, 1)) if is_first else x
    factors = (height_factor, width_factor)
    size = [(x.shape[axis] or tf.shape(x)[axis]) * factor for axis, factor in enumerate(factors, 1)]
    x = tf.compat.v1.image.resize(x, size, interpolation)
    return tf.transpose(x, (0, 3, 1, 2)) if is_first else x
