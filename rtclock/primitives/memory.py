"""Compiled access to blocks (see block.py): records, arrays, and words that threads share."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

_I64 = ir.IntType(64)
_BYTES = types.Array(types.uint8, 1, "C")


def _array_at(context: Any, builder: Any, kind: Any, pointer: Any, shape: list[Any]) -> Any:
    array = context.make_array(kind)(context, builder)
    strides = [_I64(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(pointer, array.data.type)
    populate_array(array, data, shape, strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


def _start_and_size(context: Any, builder: Any, kind: Any, value: Any) -> tuple[Any, Any]:
    if isinstance(kind, types.Record):
        return builder.bitcast(value, cgutils.voidptr_t), _I64(kind.size)
    array = context.make_array(kind)(context, builder, value)
    return builder.bitcast(array.data, cgutils.voidptr_t), builder.mul(array.nitems, array.itemsize)


def _is_contiguous(kind: Any) -> bool:
    return isinstance(kind, types.Record) or (isinstance(kind, types.Array) and kind.layout == "C")


@intrinsic
def header(_: Any, block: Any, layout: Any) -> Any:
    """header(block, LAYOUT): the record at the start of a block."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, _ = _start_and_size(context, builder, block, args[0])
        return builder.bitcast(start, context.get_value_type(signature.return_type))

    return layout.dtype(block, layout), generate


@intrinsic
def record_at(_: Any, address: Any, layout: Any) -> Any:
    """record_at(address, LAYOUT): the record there. Its owner must keep it alive."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return layout.dtype(types.int64, layout), generate


@intrinsic
def view(_: Any, span: Any) -> Any:
    """view(record.field): the array behind an `array(...)` field."""
    name = next(name for name in span.fields if name != "offset")
    kind = types.Array(from_dtype(np.dtype(name)), span.typeof(name).shape[0], "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = builder.bitcast(args[0], _I64.as_pointer())
        offset, *shape = (builder.load(builder.gep(words, [_I64(i)])) for i in range(kind.ndim + 1))
        start = builder.gep(builder.bitcast(args[0], cgutils.voidptr_t), [offset])
        return _array_at(context, builder, kind, start, shape)

    return kind(span), generate


@intrinsic
def stack_record(_: Any, layout: Any) -> Any:
    """stack_record(LAYOUT): a zeroed record that lives until the calling function returns."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count = -(-layout.dtype.size // 8)
        words = cgutils.alloca_once(builder, _I64, count)  # As one value, LLVM would take minutes.
        cgutils.memset(builder, words, _I64(8 * count), 0)
        return builder.bitcast(words, context.get_value_type(signature.return_type))

    return layout.dtype(layout), generate


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any) -> Any:
    """Copy between contiguous arrays or records, which may overlap, as many bytes as both hold."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        to, room = _start_and_size(context, builder, target, args[0])
        start, size = _start_and_size(context, builder, source, args[1])
        count = builder.select(builder.icmp_signed("<", size, room), size, room)
        cgutils.raw_memmove(builder, to, start, count, 1)

    if _is_contiguous(target) and _is_contiguous(source):
        return types.void(target, source), generate
    return None


@intrinsic
def as_bytes(_: Any, value: Any) -> Any:
    """The bytes of a contiguous array or a record."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, size = _start_and_size(context, builder, value, args[0])
        return _array_at(context, builder, _BYTES, start, [size])

    return (_BYTES(value), generate) if _is_contiguous(value) else None


@intrinsic
def address_of(_: Any, value: Any) -> Any:
    """The address of a contiguous array or a record, as an integer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(_start_and_size(context, builder, value, args[0])[0], _I64)

    return (types.int64(value), generate) if _is_contiguous(value) else None


@intrinsic
def bytes_at(_: Any, address: Any, size: Any) -> Any:
    """The bytes at an address. Their owner must keep them alive."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.inttoptr(args[0], cgutils.voidptr_t)
        return _array_at(context, builder, _BYTES, start, [args[1]])

    return _BYTES(types.int64, types.int64), generate


@intrinsic
def call_address(_: Any, function: Any, argument: Any) -> Any:
    """Call the C function `int64 (int64)` at an address. Unlike a function argument, it caches."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], ir.FunctionType(_I64, [_I64]).as_pointer())
        return builder.call(pointer, [args[1]])

    return types.int64(types.int64, types.int64), generate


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
