"""Eight float32 values that numba keeps in one SIMD register.

numba vectorises long loops only, and the fan engine's innermost loop is over a few beams. In a kernel,
`load` gives Lanes, which add and multiply with each other and with scalars, and `store` writes them.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

WIDTH = 8

# These rewrite the signatures of what they decorate.
_intrinsic: Callable[[Any], Any] = extending.intrinsic
_overload: Callable[..., Callable[[Any], Any]] = extending.overload

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("Lanes")


@extending.register_model(_Lanes)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Any) -> None:
        super().__init__(manager, lanes, _VECTOR)  # type: ignore[no-untyped-call]


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


def _vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _LANES:
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


@_intrinsic
def load(typing_context: Any, array: Any, start: Any) -> Any:
    """`array[start : start + WIDTH]` of a contiguous float32 array, indexed flat and unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments), align=4)

    return _LANES(array, types.intp), generate


@_intrinsic
def store(typing_context: Any, array: Any, start: Any, value: Any) -> Any:
    """The reverse of `load`. A scalar `value` fills all lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _vector(context, builder, arguments[2], value)
        builder.store(vector, _pointer(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, value), generate


def _define(operation: Any, instruction: str) -> None:
    @_intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vectors = (
                _vector(context, builder, *pair) for pair in zip(arguments, (left, right), strict=True)
            )
            return getattr(builder, instruction)(*vectors, flags=("contract",))

        return _LANES(left, right), generate

    @_overload(operation, jit_options={"forceinline": True})
    def implementation(left, right):  # type: ignore[no-untyped-def]
        return (lambda left, right: apply(left, right)) if _LANES in (left, right) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
