"""The base class of objects that users pickle."""

import dataclasses
from typing import Any, Self

from .format_1 import migrate_state
from .records import CODEC_BY_TAG, CODEC_BY_TYPE, decode_state, encode_state, get_constructor_fields

FORMAT_VERSION = 2

_VERSION_KEY = "skstructzero_format"


def create_instance(format_version: int, tag: str | type) -> Any:
    """Return an object with no state. Pickle calls this before it reads the state. `tag` may be a user's subclass."""
    if format_version > FORMAT_VERSION:
        raise ValueError(
            f"This pickle has format {format_version}, and this release reads up to format {FORMAT_VERSION}: "
            "upgrade skstructzero."
        )
    stored_type: Any = CODEC_BY_TAG[tag].build if isinstance(tag, str) else tag
    return object.__new__(stored_type)


class Stored:
    """Pickles as builtins, NumPy and pandas objects under a format version. Subclasses are registered types."""

    def __reduce__(self) -> tuple[Any, ...]:
        codec = CODEC_BY_TYPE.get(type(self))
        return create_instance, (FORMAT_VERSION, codec.tag if codec else type(self)), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        state = get_constructor_fields(self) or super().__getstate__()
        return {**encode_state(state), _VERSION_KEY: FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        state = migrate_state(self, state) if state.pop(_VERSION_KEY, 1) == 1 else decode_state(state)
        if dataclasses.is_dataclass(self):
            type(self).__init__(self, **state)
        else:
            vars(self).update(state)

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate
