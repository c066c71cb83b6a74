"""Ordered access to int64 words that two threads share. Numba has none of its own for CPUs."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_I64 = ir.IntType(64)


def _word(builder: Any, record_type: Any, record: Any, field: Any) -> Any:
    index = record_type.offset(field.literal_value) // 8
    return builder.gep(builder.bitcast(record, _I64.as_pointer()), [_I64(index)])


def _names_a_word(record: Any, field: Any) -> bool:
    return (
        isinstance(field, types.StringLiteral) and record.typeof(field.literal_value) == types.int64
    )


@intrinsic(prefer_literal=True)
def load_acquire(_: Any, record: Any, field: Any) -> Any:
    """load_acquire(record, "field")"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_word(builder, record, args[0], field), "acquire", 8)

    return (types.int64(record, field), generate) if _names_a_word(record, field) else None


@intrinsic(prefer_literal=True)
def store_release(_: Any, record: Any, field: Any, value: Any) -> Any:
    """store_release(record, "field", value)"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[2], _word(builder, record, args[0], field), "release", 8)

    signature = types.void(record, field, types.int64)
    return (signature, generate) if _names_a_word(record, field) else None


@intrinsic
def fence(_: Any) -> Any:
    """Keep earlier loads before later loads, and earlier stores before later stores."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("acq_rel")

    return types.void(), generate
