"""Follows the steps of a stored function. All that it can reach or call comes from a `World`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from typing import Any, Protocol

from tfgraft.sources.keras.bytecode.decode import NULL, decode, release_of
from tfgraft.sources.keras.bytecode.unmarshal import Code, UnreadableError, unmarshal

# A Lambda takes tens of steps, and one that loops over a layer's channels some thousands.
MAX_STEPS = 200_000
_MAX_CALL_DEPTH = 16
_VARARGS, _VARKEYWORDS, _GENERATOR = 0x04, 0x08, 0x20
_TESTS: dict[str, tuple[str, tuple[None, ...]]] = {
    "TRUE": ("truth", ()),
    "FALSE": ("not_", ()),
    "NONE": ("is_", (None,)),
    "NOT_NONE": ("is_not", (None,)),
}


class World(Protocol):
    """The names, attributes and operators that stored code may use. Each refuses with `UnreadableError`."""

    def load_global(self, name: str) -> Any: ...

    def load_module(self, name: str) -> Any: ...

    def attribute(self, value: Any, name: str) -> Any: ...

    def operate(self, name: str, *operands: Any) -> Any: ...

    def call(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any: ...

    def expose(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A stored function in the form in which it may be handed to TensorFlow."""


class Program:
    """A stored function, parsed. `closure` holds the values of its free variables."""

    def __init__(self, data: bytes, defaults: Sequence[Any] = (), closure: Sequence[Any] = ()) -> None:
        dump = unmarshal(data)
        self.code, self.release = dump.code, release_of(dump)
        self.steps_of = cache(partial(decode, release=self.release, dump=dump))
        self._defaults, self._closure = defaults, closure

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.code.varnames[: self.code.argcount]

    def run(self, world: World, /, *arguments: Any, **keywords: Any) -> Any:
        if len(self._closure) != len(self.code.freevars):
            raise UnreadableError(f"needs {', '.join(self.code.freevars)}, which the file does not hold")
        cells = {name: [value] for name, value in zip(self.code.freevars, self._closure, strict=True)}
        return _Function(_Run(self, world), self.code, cells, self._defaults).call(*arguments, **keywords)


@dataclass
class _Run:
    program: Program
    world: World
    steps: int = 0
    depth: int = 0
    # The functions that the code has defined, by the identity of the form in which it holds them.
    functions: dict[int, _Function] = field(default_factory=dict)


@dataclass
class _Function:
    run: _Run
    code: Code
    cells: dict[str, list[Any]]
    defaults: Sequence[Any] = ()

    def call(self, /, *arguments: Any, **keywords: Any) -> Any:
        run = self.run
        if run.depth >= _MAX_CALL_DEPTH:
            raise UnreadableError(f"nests calls more than {_MAX_CALL_DEPTH} deep")
        cells = self.cells | {name: [value] for name, value in self._bound(arguments, keywords).items()}
        run.depth += 1
        try:
            return _Frame(run, self.code, cells).result()
        finally:
            run.depth -= 1

    def _bound(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        code, count = self.code, self.code.argcount
        names, rest = code.varnames[: count + code.kwonly], iter(code.varnames[count + code.kwonly :])
        values = dict(zip(reversed(names[:count]), reversed(self.defaults), strict=False))
        values |= zip(names[:count], arguments, strict=False)
        values |= {
            name: keywords.pop(name) for name in names[min(count, len(arguments)) :] if name in keywords
        }
        if missing := [name for name in names if name not in values]:
            raise UnreadableError(f"needs the argument {missing[0]}, which the file does not hold")
        for flag, surplus in ((_VARARGS, tuple(arguments[count:])), (_VARKEYWORDS, keywords)):
            if code.flags & flag:
                values[next(rest)] = surplus
            elif surplus:
                raise UnreadableError("is given more arguments than it takes")
        return values


class _Frame:
    """One call. Each public method but `result` is a step, and acts on the stack as Python's own would."""

    def __init__(self, run: _Run, code: Code, cells: dict[str, list[Any]]) -> None:
        self._run, self._world, self._code, self._cells = run, run.world, code, cells
        self._stack: list[Any] = []
        self._given: list[Any] = []
        self._keywords: Sequence[str] = ()
        self._next: int | None = 0

    def result(self) -> Any:
        program = self._run.program.steps_of(self._code)
        while self._next is not None:
            steps, self._next = program[self._next]
            self._run.steps += 1
            if self._run.steps > MAX_STEPS:
                raise UnreadableError(f"takes more than {MAX_STEPS:,} steps")
            for name, *arguments in steps:
                getattr(self, name)(*arguments)
        # Nothing here has effects, so a generator can run to its end at once.
        return iter(self._given) if self._code.flags & _GENERATOR else self._stack.pop()

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _items(self, value: Any) -> tuple[Any, ...]:
        return tuple(self._world.operate("tuple", value))

    def _dict(self, keys: Iterable[Any], values: Iterable[Any]) -> Any:
        return self._world.operate("dict", list(zip(keys, values, strict=True)))

    def _cell(self, name: str) -> list[Any]:
        return self._cells.setdefault(name, [NULL])

    def push(self, value: Any) -> None:
        self._stack.append(value)

    def drop(self) -> None:
        self._stack.pop()

    def copy(self, depth: int) -> None:
        self.push(self._stack[-depth])

    def swap(self, depth: int) -> None:
        self._stack[-1], self._stack[-depth] = self._stack[-depth], self._stack[-1]

    def load(self, name: str) -> None:
        self.push(self._cell(name)[0])

    def store(self, name: str) -> None:
        self._cell(name)[0] = self._stack.pop()

    def load_global(self, name: str) -> None:
        self.push(self._world.load_global(name))

    def load_module(self, name: str) -> None:
        _, members = self._pop(2)
        self.push(self._world.load_module(name if members else name.partition(".")[0]))

    def attribute(self, name: str) -> None:
        self.push(self._world.attribute(self._stack.pop(), name))

    def operate(self, operator: str, count: int) -> None:
        self.push(self._world.operate(operator, *self._pop(count)))

    def store_item(self) -> None:
        value, container, key = self._pop(3)
        self._world.operate("setitem", container, key, value)

    def build(self, kind: Any, count: int) -> None:
        items = self._pop(count)
        if kind is dict:
            self.push(self._dict(items[::2], items[1::2]))
        else:
            self.push(slice(*items) if kind is slice else kind(items))

    def build_keyed(self, count: int) -> None:
        *values, keys = self._pop(count + 1)
        self.push(self._dict(keys, values))

    def join(self, kind: Callable[[Iterable[Any]], Any], count: int) -> None:
        self.push(kind(chain.from_iterable(map(self._items, self._pop(count)))))

    def add_to(self, depth: int, method: str) -> None:
        value = self._stack.pop()
        self._world.call(self._world.attribute(self._stack[-depth], method), [value], {})

    def unpack(self, count: int) -> None:
        if len(items := self._items(self._stack.pop())) != count:
            raise ValueError(f"expected {count} values to unpack, and got {len(items)}")
        self._stack += items[::-1]

    def jump(self, target: int) -> None:
        self._next = target

    def jump_if(self, target: int, test: str, keeps_value: bool) -> None:
        value, (operator, others) = self._stack.pop(), _TESTS[test]
        if self._world.operate(operator, value, *others):
            self._stack += [value] * keeps_value
            self.jump(target)

    def advance(self, end: int, end_cleans_up: bool) -> None:
        self.push(item := next(self._stack[-1], NULL))
        if item is NULL:
            self._pop(0 if end_cleans_up else 2)
            self.jump(end)

    def name_keywords(self, names: Sequence[str] | None = None) -> None:
        self._keywords = names or self._stack.pop()

    def call(self, count: int, slots: int) -> None:
        values, split = self._pop(count), count - len(self._keywords)
        keywords, self._keywords = self._dict(self._keywords, values[split:]), ()
        self._call(slots, values[:split], keywords)

    def call_unpacked(self, slots: int) -> None:
        arguments, keywords = self._pop(2)
        self._call(
            slots, self._items(arguments), {} if keywords is NULL else self._world.operate("dict", keywords)
        )

    def call_with_pairs(self, count: int, pairs: int, has_list: bool, has_dict: bool) -> None:
        keywords = self._world.operate("dict", self._stack.pop()) if has_dict else {}
        more, named = self._items(self._stack.pop()) if has_list else (), self._pop(2 * pairs)
        self._call(1, [*self._pop(count), *more], self._dict(named[::2], named[1::2]) | keywords)

    def _call(self, slots: int, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        function, *first = (value for value in self._pop(slots) if value is not NULL)
        self.push(self._world.call(function, [*first, *arguments], keywords))

    def make_function(self) -> None:
        code = self._stack.pop()
        function = _Function(self._run, code, {name: self._cell(name) for name in code.freevars})
        self.push(exposed := self._world.expose(function.call))
        self._run.functions[id(exposed)] = function

    def set_defaults(self, count: int | None) -> None:
        """`count` values lie below the function, or else a tuple of them."""
        exposed = self._stack.pop()
        self._run.functions[id(exposed)].defaults = self._stack.pop() if count is None else self._pop(count)
        self.push(exposed)

    def give(self) -> None:
        self._given.append(self._stack.pop())
        self.push(None)

    def finish(self) -> None:
        self._next = None

    def fail(self, error: UnreadableError) -> None:
        raise error
