"""Turning values into JSON, and JSON into the types that annotations name.

Pydantic does both for all but plain values. It is imported only then, since that takes a while.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from ._errors import InvalidInput

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_PLAIN = (str, int, float, bool, type(None), list, dict)


def _simpler(value: object) -> object:
    # Pydantic would write NaN as null, and a secret as stars. So it is given no containers.
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {it.name: getattr(value, it.name) for it in dataclasses.fields(value) if it.init}
    if isinstance(value, set | frozenset):
        return list(value)
    import pydantic
    import pydantic_core

    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(by_alias=True, round_trip=True)
    if hasattr(value, "get_secret_value"):
        raise TypeError("a secret would be stored in plain text; pass its name, and read it in the handler")
    return pydantic_core.to_jsonable_python(value)


def _refuse(value: object) -> NoReturn:
    raise TypeError(f"it has a {type(value).__name__}, so name its type with `returns=`")


def _encoder(default: Callable[[object], object]) -> Callable[[object], str]:
    encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=default)

    def encode(value: object) -> str:
        try:
            text = encoder.encode(value)
            if not text.isascii():
                # This fails for a lone surrogate.
                text.encode()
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
    """Gives the value, or what its JSON has become, as the type that `hint` names."""
    if hint is Any or hint is object or (type(value) is hint and hint in _PLAIN):
        return value
    import pydantic

    try:
        return _adapter(hint).validate_json(encode(value))
    except pydantic.ValidationError as error:
        places = ((".".join(map(str, (what, *it["loc"]))), it["msg"]) for it in error.errors()[:3])
        raise InvalidInput("; ".join(f"invalid {place}: {reason}" for place, reason in places)) from None
    except pydantic.PydanticUserError:
        raise InvalidInput(f"the type of {what}, {hint!r}, cannot be read from JSON") from None


def hints_of(function: Callable[..., object]) -> dict[str, Any]:
    """The annotations of a function. Those of any other callable are unknown."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return {}
    try:
        return typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        reason = "define or import it at the top level of its module"
        raise InvalidInput(f"an annotation of {function.__name__} is unknown: {error}; {reason}") from None
