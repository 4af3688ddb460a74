"""Converts state to and from builtins, NumPy and pandas. An object of a registered type becomes a tagged dict."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

TAG_KEY = "skstructzero_type"


class Codec(NamedTuple):
    """`get_fields` returns None for an object that is stored unchanged. `build` takes the fields as keywords."""

    tag: str
    get_fields: Callable[[Any], dict[str, Any] | None]
    build: Callable[..., Any]


CODEC_BY_TYPE: dict[type, Codec] = {}
CODEC_BY_TAG: dict[str, Codec] = {}


def register_codec(stored_type: type, codec: Codec) -> None:
    """Store objects of exactly `stored_type` through `codec`."""
    CODEC_BY_TYPE[stored_type] = CODEC_BY_TAG[codec.tag] = codec


def register_stored_type[T: type](tag: str) -> Callable[[T], T]:
    """Return a class decorator. The tag and the field names are the stored format; the class can move freely."""

    def register(stored_type: T) -> T:
        register_codec(stored_type, Codec(tag, get_constructor_fields, stored_type))
        return stored_type

    return register


def get_constructor_fields(value: Any) -> dict[str, Any] | None:
    """Return the fields of a dataclass or named tuple, without caches. An estimator pickles its own state."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    return dict(zip(value.__match_args__, value, strict=True)) if isinstance(value, tuple) else None  # type: ignore[attr-defined]


def map_state(state: Any, convert: Callable[[Any, Callable[[Any], Any]], Any]) -> Any:
    """Apply `convert(value, visit)` once to each distinct object in nested lists, tuples and dicts.

    `convert` calls `visit` on any parts of `value`, or returns `value` itself to have a container traversed.
    """
    results: dict[int, tuple[Any, Any]] = {}  # Holding each input prevents the reuse of its id.

    def visit(value: Any) -> Any:
        if id(value) not in results:
            result = convert(value, visit)
            if result is value and type(value) is dict:
                result = {key: visit(item) for key, item in value.items()}
            elif result is value and type(value) in (list, tuple):
                result = type(value)(map(visit, value))
            results[id(value)] = value, result
        return results[id(value)][1]

    return visit(state)


def encode_state(state: Any) -> Any:
    """Return `state` with each object of a registered type replaced by a record."""

    def encode(value: Any, visit: Callable[[Any], Any]) -> Any:
        codec = CODEC_BY_TYPE.get(type(value))
        if codec is None or (fields := codec.get_fields(value)) is None:
            return value
        return {TAG_KEY: codec.tag, **visit(fields)}

    return map_state(state, encode)


def decode_state(state: Any) -> Any:
    """Invert `encode_state`."""

    def decode(value: Any, visit: Callable[[Any], Any]) -> Any:
        if type(value) is not dict or TAG_KEY not in value:
            return value
        fields = {name: visit(field) for name, field in value.items() if name != TAG_KEY}
        return CODEC_BY_TAG[value[TAG_KEY]].build(**fields)

    return map_state(state, decode)
