"""Short machine code for what kernels do most: float arithmetic, indexing and counted loops.

Numba spells these out in dozens of instructions each, which LLVM then spends its time taking away.
"""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.ir_utils import get_definition, guard
from numba.core.lowering import Lower

_ON_FLOATS = {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul"}
_DATA, _SHAPE = 4, 5  # The places of these members in one of Numba's arrays.


class ShortLower(Lower):
    def _load_as(self, variable: Any, kind: Any) -> Any:
        value = self.loadvar(variable.name)
        return self.context.cast(self.builder, value, self.typeof(variable.name), kind)

    def lower_binop(self, result: Any, expr: Any, op: Any) -> Any:
        kinds = self.fndesc.calltypes[expr].args
        if op in _ON_FLOATS and isinstance(result, types.Float) and kinds == (result, result):
            a, b = self._load_as(expr.lhs, result), self._load_as(expr.rhs, result)
            return getattr(self.builder, _ON_FLOATS[op])(a, b)
        return super().lower_binop(result, expr, op)

    def _number_at(self, array: Any, index: Any) -> Any:
        """A pointer to one number in a contiguous array, or None for any other indexing."""
        b, kind, at = self.builder, self.typeof(array.name), self.typeof(index.name)
        several = isinstance(at, types.BaseTuple)
        axes = at.types if several else [at]
        if self.context.enable_boundscheck or not (
            isinstance(kind, types.Array)
            and isinstance(kind.dtype, types.Integer | types.Float)
            and (kind.layout, kind.aligned, kind.ndim) == ("C", True, len(axes))
            and all(isinstance(each, types.Integer) for each in axes)
        ):
            return None
        value, indices, flat = self.loadvar(array.name), self.loadvar(index.name), None
        for axis, each in enumerate(axes):
            i = b.extract_value(indices, axis) if several else indices
            i = self.context.cast(b, i, each, types.intp)
            size = b.extract_value(value, [_SHAPE, axis])
            if each.signed:
                i = b.select(b.icmp_signed("<", i, i.type(0)), b.add(i, size), i)
            flat = b.add(b.mul(flat, size), i) if axis else i
        return b.gep(b.extract_value(value, _DATA), [flat])

    def lower_getitem(self, result: Any, expr: Any, array: Any, index: Any, signature: Any) -> Any:
        if (pointer := self._number_at(array, index)) is None:
            return super().lower_getitem(result, expr, array, index, signature)
        number = self.builder.load(pointer)
        return self.context.cast(self.builder, number, signature.return_type, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if (pointer := self._number_at(array, index)) is None:
            return super().lower_setitem(array, index, value, signature)
        return self.builder.store(self._load_as(value, self.typeof(array.name).dtype), pointer)

    def _is_plain_range(self, call: Any) -> bool:
        if getattr(call, "op", None) != "call" or call.vararg or len(call.args) > 2:
            return False
        return getattr(self.typeof(call.func.name), "typing_key", None) is range

    def _count_up(self, span: Any) -> Any:
        """The iterator of a range that has no step."""
        b = self.builder
        start, stop, step = cgutils.unpack_tuple(b, span, 3)
        place, left = (cgutils.alloca_once_value(b, each) for each in (start, b.sub(stop, start)))
        return cgutils.pack_struct(b, (place, stop, step, left))

    def lower_expr(self, result: Any, expr: Any) -> Any:
        if expr.op == "getiter" and result == types.range_iter64_type:
            call = guard(get_definition, self.func_ir, expr.value)
            if self._is_plain_range(call):
                return self._count_up(self.loadvar(expr.value.name))
        if expr.op == "getattr" and isinstance(result, types.NestedArray):
            owner, array = self.typeof(expr.value.name), self.context.get_value_type(result)
            if isinstance(owner, types.Record) and owner.aligned:
                record, item = self.loadvar(expr.value.name), array.elements[_DATA].pointee
                data = cgutils.get_record_member(
                    self.builder, record, owner.offset(expr.attr), item
                )
                sizes = math.prod(result.shape), result.size, None, result.shape, result.strides
                return self.builder.insert_value(
                    ir.Constant(array, (None, None, *sizes)), data, _DATA
                )
        return super().lower_expr(result, expr)
