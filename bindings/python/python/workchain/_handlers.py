"""A job's function, and how its parameters become an input and back."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._errors import InvalidInput
from ._values import check, decode, function_in, hint_of

_Parameter = inspect.Parameter


class Handler:
    def __init__(self, kind: str, function: Callable[..., Any]) -> None:
        self.kind, self.function = kind, function
        self.is_async = any(map(inspect.iscoroutinefunction, (function, function_in(function))))
        self._hints: dict[str, Any] = {}
        parameters = list(inspect.signature(function).parameters.values())
        if not parameters or parameters[0].kind > _Parameter.POSITIONAL_OR_KEYWORD:
            raise InvalidInput(
                f"the handler of {kind!r} must take its context first; a decorator around it needs `functools.wraps`"
            )
        own = parameters[1:]
        if any(it.kind in (_Parameter.POSITIONAL_ONLY, _Parameter.VAR_POSITIONAL) for it in own):
            raise InvalidInput(
                f"the handler of {kind!r} gets its input by name, so it cannot have `/` or `*args`"
            )
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput(f"the handler of {kind!r} is a generator, whose code would never run")
        self._takes_any_name = any(it.kind is _Parameter.VAR_KEYWORD for it in own)
        self._names = [it.name for it in own if it.kind is not _Parameter.VAR_KEYWORD]
        self._in_order = [it.name for it in own if it.kind is _Parameter.POSITIONAL_OR_KEYWORD]
        self._required = [it.name for it in own if it.name in self._names and it.default is it.empty]

    def _hint(self, name: str) -> Any:
        # It is read late, since an annotation can name a class that is defined further down.
        if name not in self._names and name != "return":
            return Any
        if name not in self._hints:
            self._hints[name] = hint_of(self.function, name)
        return self._hints[name]

    def fields(
        self, args: Sequence[object], kwargs: Mapping[str, object], *, is_whole: bool
    ) -> dict[str, object]:
        """The input for these arguments. Unless it `is_whole`, parents can fill in the rest."""
        fields = dict(zip(self._in_order, args, strict=False))
        if len(args) > len(fields) or not fields.keys().isdisjoint(kwargs):
            raise InvalidInput(f"{self.kind!r} is given too many arguments, or one of them twice")
        fields.update(kwargs)
        for name, value in fields.items():
            if name not in self._names and not self._takes_any_name:
                raise InvalidInput(f"{self.kind!r} has no parameter {name!r}")
            if is_whole or value is not None:
                check(value, self._hint(name), name)
        if is_whole:
            self._require(fields)
        return fields

    def arguments(self, input: object) -> dict[str, object]:
        """The arguments for a stored input, which can have more fields than the function takes."""
        if not isinstance(input, dict):
            # Another language can store a single value.
            input = {} if input is None else dict.fromkeys(self._names[:1], input)
        self._require(input)
        return {
            name: decode(value, self._hint(name), name)
            for name, value in input.items()
            if self._takes_any_name or name in self._names
        }

    def _require(self, fields: Mapping[str, object]) -> None:
        for name in self._required:
            if name not in fields:
                raise InvalidInput(f"the input of {self.kind!r} has no {name!r}")

    def output(self, value: object) -> Any:
        return decode(value, self._hint("return"), "output")

    def check_output(self, value: object) -> None:
        check(value, self._hint("return"), "output")
