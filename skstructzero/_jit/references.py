"""Passes a named tuple to kernels as one pointer.

numba passes a tuple by value, about eight words for each array in it. The household kernels share
dozens of arrays, and copying them at every call would take longer than the kernels' computation.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, models, register_model


class _Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(name=f"Reference({target.instance_class.__qualname__})")

    @property
    def key(self) -> Any:
        return self.target


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.target).get_value_type().as_pointer())


def _get_field_type(reference: _Reference, name: str) -> Any:
    field = reference.target[reference.target.fields.index(name)]
    return _Reference(field) if isinstance(field, types.BaseNamedTuple) else field


@infer_getattr
class _ReferenceAttributes(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:
        return _get_field_type(reference, name) if name in reference.target.fields else None


@lower_getattr_generic(_Reference)
def _read_field(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    address = cgutils.gep_inbounds(builder, pointer, 0, reference.target.fields.index(name))
    return address if isinstance(_get_field_type(reference, name), _Reference) else builder.load(address)


@intrinsic
def pass_by_reference(_: Any, named_tuple: Any) -> Any:
    """Return a reference to `named_tuple` with the same fields, valid until the calling function returns.

    It is not reference-counted, so only a `kernel` may read its fields, and `named_tuple` must be an
    argument of the calling `entry`.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _Reference(named_tuple)(named_tuple), generate_code
