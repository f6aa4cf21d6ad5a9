"""The user's own classes, functions and constants: `custom_objects`, and the modules that `--import` names."""

import builtins
import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import tensorflow as tf

from tfgraft.errors import RequestError, gist
from tfgraft.sources.keras.library import is_keras_3, keras_2
from tfgraft.sources.keras.names import KERAS, home


class OwnCode:
    """`names` is all that the modules hold. A model may call only what they define, or what was handed in."""

    def __init__(self, imports: Sequence[str], given: Mapping[str, Any], keras: Any) -> None:
        self._given, self._keras = given, keras
        self.modules: dict[str, ModuleType] = {}
        self.names: dict[str, Any] = {}
        named = [self._import(target) for target in imports]
        # A module within a package may take its functions from another one there.
        self._packages = {x.__name__.partition(".")[0] for x in named if "." in x.__name__}
        packages = tuple(f"{module.__name__}." for module in named if hasattr(module, "__path__"))
        self.modules |= {name: x for name, x in sys.modules.copy().items() if f"{name}.".startswith(packages)}
        for module in self.modules.values():
            # Of the modules within a package only classes are taken, and none of their helper functions.
            self.names |= {
                name: x for name, x in vars(module).items() if isinstance(x, type) and self.defines(x)
            }
        for module in named:
            self.names |= {name: x for name, x in vars(module).items() if not name.startswith("__")}
        self.names |= given

    def defines(self, thing: Any) -> bool:
        is_given = any(thing is other for other in self._given.values())
        is_ours = home(thing) in self.modules or home(thing).partition(".")[0] in self._packages
        return is_given or (callable(thing) and is_ours)

    def function(self, name: str) -> Any:
        """The own class or function that a file means by `name` or by `package>name`, or None."""
        for thing in (self.names.get(name), self.names.get(name.rpartition(">")[2])):
            is_layer = (
                isinstance(thing, type) and hasattr(thing, "from_config") and not KERAS.match(home(thing))
            )
            if callable(thing) and (is_layer or self.defines(thing)):
                self._require_same_keras(name, thing)
                return thing
        return None

    def _require_same_keras(self, name: str, thing: Any) -> None:
        roots = {home(base).partition(".")[0] for base in getattr(thing, "__mro__", ())} & {
            "keras",
            "tf_keras",
        }
        if roots - {self._keras.__name__}:
            needed = self._keras.__name__
            setting = ", or set TF_USE_LEGACY_KERAS=1 if it uses tf.keras" * (needed == "tf_keras")
            raise RequestError(
                f"{name} derives from {roots.pop()}, and this file needs {needed}, the generation of Keras that "
                f"wrote it. Have its module import {needed}{setting}."
            )

    def _import(self, target: str) -> ModuleType:
        path = Path(target)
        is_path = path.suffix == ".py" or len(path.parts) > 1
        if is_path and not path.exists():
            raise RequestError(f"--import: {target} does not exist. Check the path.")
        try:
            with _searching(path.parent):
                if path.suffix == ".py" or (path := Path(f"{target}.py")).is_file():
                    return self._run_file(path)
                return importlib.import_module(path.stem if is_path else target)
        except (Exception, SystemExit) as error:  # the user's code may raise anything
            raise RequestError(
                f"--import {target} failed with {type(error).__name__}: {gist(error)}. Install what it needs, and "
                "keep its training code under `if __name__ == '__main__'`."
            ) from error

    def _run_file(self, path: Path) -> ModuleType:
        """Code written for Keras 2 says `keras` or `tf.keras`, which now are Keras 3. It gets the file's Keras."""
        if path.stem in self.modules:
            return self.modules[path.stem]
        # Under a name of ours, it hides no installed module and is run afresh for the next model.
        spec: Any = importlib.util.spec_from_file_location(f"_own_{path.stem}", path)
        module = self.modules[path.stem] = self.modules[spec.name] = importlib.util.module_from_spec(spec)

        def import_for_file(name: str, *context: Any) -> Any:
            root, members = name.partition(".")[0], context[2] if len(context) > 2 else ()
            if (sibling := path.with_name(f"{name or '_'}.py")).is_file() and name not in sys.modules:
                return self._run_file(sibling)
            if is_keras_3(self._keras) or root not in ("keras", "tensorflow"):
                return builtins.__import__(name, *context)
            found = _as_keras_2(name)
            return found if members else _as_keras_2(root)

        vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_for_file}
        sys.modules[spec.name] = module
        spec.loader.exec_module(module)
        return module


@contextmanager
def _searching(folder: Path) -> Iterator[None]:
    sys.path.append(entry := str(folder.resolve()))
    try:
        yield
    finally:
        sys.path.remove(entry)


def _as_keras_2(name: str) -> ModuleType:
    keras = keras_2()
    if name == "tensorflow":
        view = ModuleType(name)
        vars(view).update(keras=keras, __getattr__=lambda member: getattr(tf, member))
        return view
    before, is_keras, rest = f".{name}".partition(".keras")
    if not is_keras or before not in ("", ".tensorflow", ".tensorflow.python"):
        return importlib.import_module(name)
    # Layer and InputSpec once lived in `keras.engine`, and much that is private now was public.
    for path in (f"{keras.__name__}{rest}", f"{keras.__name__}.src{rest}"):
        try:
            return importlib.import_module(
                f"{keras.__name__}.layers" if rest in (".engine", ".engine.topology") else path
            )
        except ModuleNotFoundError:
            continue
    raise ModuleNotFoundError(f"No module named {name!r}")
