"""Gives an object of the async API a blocking twin, called a handle.

A handle makes every call on its object's event loop, whether or not the method is async, because
the store's connection belongs to that loop's thread. What a call returns becomes a handle too, if
it needs the loop: see `needs_handle`. So a new method or class has a twin with no code here.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator, MutableMapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from contextvars import Context, ContextVar, Token, copy_context
from functools import cache, partial, wraps
from types import FunctionType
from typing import Any, ClassVar, Self

from algochat.threads.portal import Portal, is_async, this_thread

_MAPPING_METHODS = ("__getitem__", "__setitem__", "__delitem__", "__iter__", "__len__")
_UNSET = object()

_twins: dict[type, type["Handle"]] = {}


class Handle:
    """The base of every blocking twin. `aio` is the async object."""

    kind: ClassVar[type]  # of that object
    aio: Any
    _find_portal: Callable[[], Portal]

    def __init_subclass__(cls, of: type | None = None) -> None:
        """Give the class each public method of `of` that it does not define itself."""
        if of is None:
            return
        cls.kind, _twins[of] = of, cls
        is_mapping = issubclass(of, MutableMapping)  # whose other methods are built on these five
        for name in _MAPPING_METHODS if is_mapping else filter(_is_public, dir(of)):
            if not hasattr(cls, name) or is_mapping:
                member = inspect.getattr_static(of, name)
                setattr(cls, name, _method(name, member) if callable(member) else _Attribute(name))
        if is_mapping:
            cls.__abstractmethods__ = frozenset()  # type: ignore[attr-defined]

    @classmethod
    def around(cls, target: object, find_portal: Callable[[], Portal]) -> Self:
        handle = object.__new__(cls)
        handle._bind(target, find_portal)
        return handle

    def _bind(self, target: Any, find_portal: Callable[[], Portal]) -> None:
        vars(self).update(aio=target, _find_portal=find_portal)

    def __getattr__(self, name: str) -> Any:
        if name == "aio" or not _is_public(name):
            raise AttributeError(name)
        return self._adapt(getattr(self.aio, name))

    def __setattr__(self, name: str, value: object) -> None:
        """Data is set on the object. A method is replaced on the handle alone, as for a mock."""
        is_own = not _is_public(name) or callable(getattr(type(self), name, None))
        object.__setattr__(self, name, value) if is_own else setattr(self.aio, name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *filter(_is_public, dir(self.aio))})

    def __repr__(self) -> str:
        return repr(self.aio)

    def __eq__(self, other: object) -> bool:
        return bool(self.aio == unwrap(other))

    def __hash__(self) -> int:
        return hash(self.aio)

    def _call(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        options = {name: unwrap(value) for name, value in options.items()}
        return self._adapt(self._cross(partial(function, *map(unwrap, args), **options)))

    def _cross(self, function: Callable[[], Any], context: Context | None = None) -> Any:
        context = copy_context() if context is None else context
        return self._find_portal().call(function, context, this_thread.stop)

    def _adapt(self, value: Any) -> Any:
        if value is self.aio:
            return self
        if type(value) is list:
            return list(map(self._adapt, value))
        if type(value) is FunctionType and _is_ours(value):  # a decorator, as from `Agent.task`
            return partial(self._call, value)
        kind: type = type(value)
        return twin(kind).around(value, self._find_portal) if needs_handle(kind) else value


class _Attribute:
    """A property, which is read on the loop unless its object is a frozen value."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, handle: Handle | None, owner: type[Handle]) -> Any:
        if handle is None:
            return inspect.getattr_static(owner.kind, self._name)
        read = partial(getattr, handle.aio, self._name)
        if getattr(getattr(owner.kind, "__dataclass_params__", None), "frozen", False):
            return handle._adapt(read())
        return handle._adapt(handle._find_portal().call(read, copy_context()))


class Block(Handle):
    """The twin of a context manager. The variables that it sets hold in the caller's block."""

    _context: Context
    _tokens: list[Token[Any]]

    def __enter__(self) -> Any:
        target, context = self.aio, copy_context()
        value = self._cross(getattr(target, "__aenter__", None) or target.__enter__, context)
        self._context = context
        self._tokens = [var.set(new) for var, new in context.items() if _differs(var, new)]
        return self._adapt(value)

    def __exit__(self, *error: Any) -> Any:
        leave = getattr(self.aio, "__aexit__", None) or self.aio.__exit__
        for token in self._tokens:
            with suppress(ValueError):  # another thread is closing it
                token.var.reset(token)
        self._tokens = []
        return self._find_portal().call(partial(leave, *error), self._context)


class _Iterator(Handle):
    """The twin of an iterator, async or not."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        async def step() -> Any:
            if isinstance(self.aio, Iterator):
                return next(self.aio, _UNSET)
            return await anext(self.aio, _UNSET)

        if (item := self._call(step)) is _UNSET:
            raise StopIteration
        return item


@cache
def needs_handle(kind: type) -> bool:
    """Whether an object of this class may use the loop or the store."""
    if issubclass(kind, AsyncIterator | Iterator):
        return True
    if issubclass(kind, AbstractContextManager | AbstractAsyncContextManager):
        return kind.__module__ == "contextlib" or _is_ours(kind)
    members = (inspect.getattr_static(kind, name) for name in filter(_is_public, dir(kind)))
    return _is_ours(kind) and (issubclass(kind, MutableMapping) or any(map(_may_wait, members)))


def twin(kind: type) -> type[Handle]:
    """The class of the handles for objects of this class."""
    if kind not in _twins:
        bases: list[type] = [twin(base) for base in kind.__bases__ if _is_ours(base)]
        if issubclass(kind, MutableMapping):
            bases.append(MutableMapping)
        if issubclass(kind, AsyncIterator | Iterator):
            bases.append(_Iterator)
        if issubclass(kind, AbstractContextManager | AbstractAsyncContextManager):
            bases.append(Block)
        bases += [] if any(issubclass(base, Handle) for base in bases) else [Handle]
        about = {"__doc__": kind.__doc__, "__module__": "algochat.sync"}
        type(kind.__name__, tuple(bases), about, of=kind)
    return _twins[kind]


def unwrap(value: Any) -> Any:
    return value.aio if isinstance(value, Handle) else value


def _method(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def method(self: Handle, /, *args: Any, **options: Any) -> Any:
        return self._call(getattr(self.aio, name), *args, **options)

    return method


def _may_wait(member: object) -> bool:
    return is_async(member) or inspect.isasyncgenfunction(member)


def _differs(variable: ContextVar[Any], value: object) -> bool:
    return variable.get(_UNSET) is not value


def _is_ours(value: object) -> bool:
    return value.__module__.startswith("algochat.")


def _is_public(name: str) -> bool:
    return not name.startswith("_")
