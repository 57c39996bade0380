"""Turning values into JSON, and JSON into the types that annotations name.

Pydantic does both for all but plain values. It is imported only then, since that takes a while.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import math
import re
import typing
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

from ._errors import InvalidInput

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_PLAIN = (str, int, float, bool, type(None), list, dict)
# The end of a key that may not have been a string. Only then is it worth going through the value.
_CONVERTED_KEY = re.compile(r'":(?:(?<=\d":)|(?<="null":)|(?<="true":)|(?<="false":))')


def _simpler(value: object) -> object:
    # Pydantic would write NaN as null, and a secret as stars. So it is given no containers.
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {it.name: getattr(value, it.name) for it in dataclasses.fields(value) if it.init}
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, Iterator):
        raise TypeError("an iterator can be read only once; make a list of it")
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("it is a coroutine, which only an `async` handler can await")
    if refusal := getattr(type(value), "_workchain_refusal", None):
        raise TypeError(refusal)
    import pydantic
    import pydantic_core

    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(by_alias=False, round_trip=True)
    if hasattr(value, "get_secret_value"):
        raise TypeError("a secret would be stored in plain text; pass its name, and read it in the handler")
    return pydantic_core.to_jsonable_python(value)


def _refuse(value: object) -> NoReturn:
    _simpler(value)
    raise TypeError(f"it has a {type(value).__name__}, so name its type with `returns=`")


def _check_keys(value: object) -> None:
    """Refuses the keys that JSON would write as another type's, or as one."""
    if isinstance(value, dict):
        for key in value:
            if isinstance(key, bool) or not isinstance(key, str | int):
                raise TypeError(f"the key {key!r} is neither a string nor an integer")
            if isinstance(key, int) and int.__repr__(key) in value:
                raise ValueError(f"it has the key {key!r} both as an integer and as a string")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _check_keys(item)
    elif not isinstance(value, _PLAIN):
        _check_keys(_simpler(value))


def _encoder(default: Callable[[object], object]) -> Callable[[object], str]:
    encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=default)

    def encode(value: object) -> str:
        try:
            text = encoder.encode(value)
            if not text.isascii():
                # This fails for a lone surrogate.
                text.encode()
            if _CONVERTED_KEY.search(text):
                _check_keys(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InvalidInput(f"the value cannot be written as JSON: {error}") from None
        return text

    return encode


encode = _encoder(_simpler)
encode_plain = _encoder(_refuse)


def printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


@functools.lru_cache(maxsize=1024)
def _adapter(hint: Any) -> TypeAdapter[Any]:
    import pydantic

    return pydantic.TypeAdapter(hint)


def decode(value: object, hint: Any, what: str) -> Any:
    """Converts a value, by way of its JSON, to the type that `hint` names."""
    if hint is Any or hint is object or (type(value) is hint and hint in _PLAIN):
        return value
    import pydantic

    try:
        return _adapter(hint).validate_json(encode(value), by_name=True)
    except pydantic.ValidationError as error:
        places = ((".".join(map(str, (what, *it["loc"]))), it["msg"]) for it in error.errors()[:3])
        raise InvalidInput("; ".join(f"invalid {place}: {reason}" for place, reason in places)) from None
    except pydantic.PydanticUserError:
        raise InvalidInput(f"the type of {what}, {hint!r}, cannot be read from JSON") from None


def check(value: object, hint: Any, what: str) -> None:
    """Refuses a value that does not fit its type, or that would not arrive as it is."""
    arrived = decode(value, hint, what)
    if arrived is not value and not _is_same(value, arrived):
        raise InvalidInput(f"invalid {what}: {value!r:.200} would arrive as {arrived!r:.200}")


def _is_same(sent: object, arrived: object, is_field: bool = False) -> bool:
    """Compares a value with its copy. A plain value may be converted, but a field must keep its value."""
    if dataclasses.is_dataclass(sent) or hasattr(type(sent), "model_fields"):
        return type(sent) is type(arrived) and _is_same(_fields(sent), _fields(arrived), True)
    if isinstance(sent, Mapping) and isinstance(arrived, Mapping):
        pairs = [(value, arrived.get(key, value)) for key, value in sent.items()]
    elif isinstance(sent, list | tuple) and isinstance(arrived, list | tuple):
        pairs = list(zip(sent, arrived, strict=False))
    elif isinstance(arrived, float) and isinstance(sent, int | str) and not is_field:
        return math.isfinite(arrived) if isinstance(sent, str) else sent == arrived
    else:
        is_converted = isinstance(sent, (*_PLAIN, tuple)) and not (is_field and type(arrived) in _PLAIN)
        return is_converted or sent == arrived
    return len(sent) == len(arrived) and all(_is_same(one, other, is_field) for one, other in pairs)


def _fields(value: Any) -> dict[str, object]:
    if dataclasses.is_dataclass(value):
        return {it.name: getattr(value, it.name, None) for it in dataclasses.fields(value)}
    return dict(iter(value))


def function_in(callable: Callable[..., object]) -> Any:
    """The function behind decorators, `functools.partial` and `__call__`."""
    callable = inspect.unwrap(callable)
    if isinstance(callable, functools.partial):
        return function_in(callable.func)
    own = inspect.getattr_static(type(callable), "__call__", None)
    return function_in(own) if inspect.isfunction(own) and not isinstance(callable, type) else callable


def hint_of(callable: Callable[..., object], name: str) -> Any:
    """Evaluates one annotation only, since others may name what only a type checker imports."""
    function = function_in(callable)
    if isinstance(function, type) or name not in getattr(function, "__annotations__", ()):
        return Any
    only = SimpleNamespace(__annotations__={name: function.__annotations__[name]})
    try:
        return typing.get_type_hints(only, getattr(function, "__globals__", {}), include_extras=True)[name]
    except NameError as error:
        advice = "define or import it at the top level of its module"
        raise InvalidInput(f"an annotation of {function.__name__} is unknown: {error}; {advice}") from None
