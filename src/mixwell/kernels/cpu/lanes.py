"""Explicit SIMD vectors for Numba: sixteen int32 *lanes*, thirty-two int16 *shorts*, or sixteen shorts.

LLVM does not vectorise a loop over a row of 32 pixels well, nor a loop whose addresses depend on data. `Lanes` lets a
kernel state the vectors itself. It supports + - * >> & and comparisons, with other vectors or with integers. It is a
plain LLVM vector, so it compiles to whatever instructions the CPU has.

Offsets count elements from the start of an array's data, and are not checked. Callers keep padding around their
buffers, and may read and write a little past the pixels that they need.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Lanes = Any
"""The annotation for any type of vector inside a kernel."""

LANES = 16
SHORTS = 32
BLOCK = 64  # The bytes that `look_up` handles at once.

_I8, _I32 = ir.IntType(8), ir.IntType(32)
_VECTOR = ir.VectorType(_I32, LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, bits: int, count: int) -> None:
        super().__init__(f"Lanes{bits}x{count}")
        self.bits, self.count = bits, count

    @property
    def vector(self) -> Any:
        return ir.VectorType(ir.IntType(self.bits), self.count)


_lanes, _shorts, _half_shorts = _LanesType(32, LANES), _LanesType(16, SHORTS), _LanesType(16, LANES)
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


class Emitter:
    """A helper that emits LLVM code for one call, and gives access to the call's arguments."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.ir, self.kinds, self.values = context, builder, signature.args, values
        kinds = [kind for kind in (signature.return_type, *self.kinds) if isinstance(kind, _LanesType)]
        self.type = (kinds[0] if kinds else _lanes).vector

    def vector(self, position: int) -> Any:
        """Return an argument as a vector. An integer is broadcast to every lane."""
        if isinstance(self.kinds[position], _LanesType):
            return self.values[position]
        value = self.context.cast(self.ir, self.values[position], self.kinds[position], types.int64)
        first = self.ir.insert_element(self.type(ir.Undefined), self.ir.trunc(value, self.type.element), _I32(0))
        return self.ir.shuffle_vector(first, first, ir.VectorType(_I32, self.type.count)(None))

    def mask(self, position: int) -> Any:
        return self.ir.icmp_signed("!=", self.vector(position), self.type(None))

    def load(self) -> Any:
        widen = self.ir.sext if self.kinds[0].dtype.signed else self.ir.zext
        return widen(self.ir.load(self.address(0, self.type.count), align=1), self.type)

    def data(self, position: int) -> Any:
        return self.context.make_array(self.kinds[position])(self.context, self.ir, self.values[position]).data

    def address(self, position: int, count: int) -> Any:
        """Return a pointer to `count` elements, given the (array, offset) arguments that start at `position`."""
        offset = self.context.cast(self.ir, self.values[position + 1], self.kinds[position + 1], types.intp)
        element = self.context.get_data_type(self.kinds[position].dtype)
        return self.ir.bitcast(self.ir.gep(self.data(position), [offset]), ir.VectorType(element, count).as_pointer())

    def has_feature(self, name: str) -> bool:
        """Return whether the CPU that the code is compiled for has a feature, such as "avx2"."""
        return f"+{name}" in self.context.codegen().magic_tuple()[2].split(",")

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.ir.call(cgutils.get_or_insert_function(self.ir.module, kind, name), values)


def define(result: Any, arguments: tuple[Any, ...], emit: Callable[[Emitter], Any]) -> Any:
    """Return what an intrinsic gives Numba: its signature, and the function that emits its code."""
    return result(*arguments), lambda *call: emit(Emitter(*call))


def _operator(function: Callable[..., Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    def typer(a: Any, b: Any) -> Any:
        vectors = {kind for kind in (a, b) if not isinstance(kind, types.Integer)}
        return vectors.pop() if vectors in ({_lanes}, {_shorts}, {_half_shorts}) else None

    def lower(*call: Any) -> Any:
        e = Emitter(*call)
        return emit(e.ir, e.vector(0), e.vector(1))

    type_callable(function)(lambda _: typer)
    for pair in (_LanesType, _LanesType), (_LanesType, types.Integer), (types.Integer, _LanesType):
        lower_builtin(function, *pair)(lower)


def _comparison(symbol: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: builder.sext(builder.icmp_signed(symbol, a, b), a.type)


_operator(operator.add, ir.IRBuilder.add)
_operator(operator.sub, ir.IRBuilder.sub)
_operator(operator.mul, ir.IRBuilder.mul)
_operator(operator.rshift, ir.IRBuilder.ashr)
_operator(operator.and_, ir.IRBuilder.and_)
_operator(operator.lt, _comparison("<"))
_operator(operator.ge, _comparison(">="))
_operator(operator.eq, _comparison("=="))


@intrinsic
def iota_shorts(_: Any) -> Any:
    """Return the shorts 0, 1, ..., 31."""
    return define(_shorts, (), lambda e: e.type(list(range(SHORTS))))


@intrinsic
def iota(_: Any) -> Any:
    """Return the lanes 0, 1, ..., 15."""
    return define(_lanes, (), lambda e: e.type(list(range(LANES))))


@intrinsic
def float_bits(_: Any, value: Any) -> Any:
    """Convert each lane to float32, and return its bits as an int32."""
    floats = ir.VectorType(ir.FloatType(), LANES)
    return define(_lanes, (value,), lambda e: e.ir.bitcast(e.ir.sitofp(e.vector(0), floats), _VECTOR))


@intrinsic
def repeat(_: Any, value: Any) -> Any:
    """Broadcast one integer to every lane."""
    return define(_lanes, (value,), lambda e: e.vector(0))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Load sixteen consecutive elements of a uint8, int16 or int32 array as lanes."""
    return define(_lanes, (array, offset), Emitter.load)


@intrinsic
def load_shorts(_: Any, array: Any, offset: Any) -> Any:
    """Load thirty-two consecutive elements of a uint8 or int16 array as shorts."""
    return define(_shorts, (array, offset), Emitter.load)


@intrinsic
def load_16_shorts(_: Any, array: Any, offset: Any) -> Any:
    """Load sixteen consecutive elements of a uint8 or int16 array as shorts."""
    return define(_half_shorts, (array, offset), Emitter.load)


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Store a vector in consecutive elements of an array, truncating each lane to the array's dtype."""

    def emit(e: Emitter) -> None:
        element = ir.VectorType(ir.IntType(array.dtype.bitwidth), e.type.count)
        e.ir.store(e.ir.trunc(e.vector(2), element), e.address(0, e.type.count), align=1)

    return define(types.void, (array, offset, value), emit)


@intrinsic
def gather(_: Any, array: Any, offsets: Any) -> Any:
    """Load two bytes at each of sixteen offsets in a uint8 array. Each lane is the first plus 256 times the second."""

    def emit(e: Emitter) -> Any:
        pairs = ir.VectorType(ir.IntType(16), LANES)(ir.Undefined)
        for lane in map(_I32, range(LANES)):
            byte = e.ir.gep(e.data(0), [e.ir.extract_element(e.vector(1), lane)])
            pair = e.ir.load(e.ir.bitcast(byte, ir.IntType(16).as_pointer()), align=1)
            pairs = e.ir.insert_element(pairs, pair, lane)
        return e.ir.zext(pairs, _VECTOR)

    return define(_lanes, (array, offsets), emit)


@intrinsic
def where(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes where `mask` is not zero, and `if_false` elsewhere."""
    return define(mask, (mask, if_true, if_false), lambda e: e.ir.select(e.mask(0), e.vector(1), e.vector(2)))


@intrinsic
def clip(_: Any, value: Any, low: Any, high: Any) -> Any:
    """Limit each lane to [low, high]."""

    def emit(e: Emitter) -> Any:
        raised = e.call(f"llvm.smax.v{LANES}i32", _VECTOR, e.vector(0), e.vector(1))
        return e.call(f"llvm.smin.v{LANES}i32", _VECTOR, raised, e.vector(2))

    return define(_lanes, (value, low, high), emit)


@intrinsic
def multiply_high(_: Any, a: Any, b: Any) -> Any:
    """Return a·b >> 16 for shorts, without overflow."""

    def emit(e: Emitter) -> Any:
        wide = ir.VectorType(_I32, SHORTS)
        product = e.ir.mul(e.ir.sext(e.vector(0), wide), e.ir.sext(e.vector(1), wide))
        return e.ir.trunc(e.ir.lshr(product, wide([16] * SHORTS)), e.type)

    return define(_shorts, (a, b), emit)


@intrinsic
def running_sum(_: Any, value: Any, before: Any) -> Any:
    """Return the cumulative sum of the lanes, starting from the last lane of `before`."""

    def emit(e: Emitter) -> Any:
        total = e.vector(0)
        for shift in 1, 2, 4, 8:
            lanes = _VECTOR([lane - shift if lane >= shift else LANES for lane in range(LANES)])
            total = e.ir.add(total, e.ir.shuffle_vector(total, _VECTOR(None), lanes))
        return e.ir.add(total, e.ir.shuffle_vector(e.vector(1), _VECTOR(None), _VECTOR([LANES - 1] * LANES)))

    return define(_lanes, (value, before), emit)


@intrinsic
def divide(_: Any, value: Any, divisor: Any) -> Any:
    """Return ⌊value / divisor⌋ for value ≥ 0, as (value + ½)·(1 / divisor), which is never close to an integer."""

    def emit(e: Emitter) -> Any:
        doubles = ir.VectorType(ir.DoubleType(), LANES)
        inverse = e.ir.fdiv(doubles([1.0] * LANES), e.ir.sitofp(e.vector(1), doubles))
        middle = e.ir.fadd(e.ir.sitofp(e.vector(0), doubles), doubles([0.5] * LANES))
        return e.ir.fptosi(e.ir.fmul(middle, inverse), _VECTOR)

    return define(_lanes, (value, divisor), emit)


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """Pack a mask into an integer, with lane 0 in the lowest bit."""
    return define(
        types.int64, (mask,), lambda e: e.ir.zext(e.ir.bitcast(e.mask(0), ir.IntType(e.type.count)), ir.IntType(64))
    )


@intrinsic
def trailing_ones(_: Any, value: Any) -> Any:
    """Count the consecutive set bits at the low end of an integer."""
    return define(types.int64, (types.int64,), lambda e: e.ir.cttz(e.ir.not_(e.values[0]), cgutils.false_bit))


@intrinsic
def copy(_: Any, target: Any, target_offset: Any, source: Any, source_offset: Any, count: Any) -> Any:
    """Copy exactly `count` elements between arrays of one dtype, with memcpy."""

    def emit(e: Emitter) -> None:
        cgutils.raw_memcpy(e.ir, e.address(0, 1), e.address(2, 1), e.values[4], target.dtype.bitwidth // 8)

    return define(types.void, (target, target_offset, source, source_offset, types.int64), emit)


@intrinsic
def saturate(_: Any, value: Any, array: Any) -> Any:
    """Convert one float32 to a pixel of `array`: clamp it to [0, 1], or for bytes to [0, 255] and round it down."""

    def emit(e: Emitter) -> Any:
        clamped = e.values[0]
        if array.dtype == types.uint8:  # Clamping integers leaves the CPU's float units free.
            clamped = e.call("llvm.smax.i32", _I32, e.ir.fptosi(clamped, _I32), _I32(0))
            return e.ir.trunc(e.call("llvm.smin.i32", _I32, clamped, _I32(255)), _I8)
        for symbol, limit in (">", clamped.type(0)), ("<", clamped.type(1)):
            clamped = e.ir.select(e.ir.fcmp_ordered(symbol, clamped, limit), clamped, limit)
        return clamped

    return define(array.dtype, (types.float32, array), emit)


@intrinsic
def look_up(_: Any, target: Any, target_offset: Any, source: Any, source_offset: Any, table: Any) -> Any:
    """Map BLOCK bytes through a table of 256, with two permutes on AVX-512 VBMI and byte by byte otherwise."""
    block = ir.VectorType(_I8, BLOCK)

    def emit(e: Emitter) -> None:
        if not e.has_feature("avx512vbmi"):
            target_bytes, source_bytes = (e.ir.bitcast(e.address(p, 1), _I8.as_pointer()) for p in (0, 2))
            for i in map(_I32, range(BLOCK)):
                index = e.ir.zext(e.ir.load(e.ir.gep(source_bytes, [i])), _I32)
                e.ir.store(e.ir.load(e.ir.gep(e.data(4), [index])), e.ir.gep(target_bytes, [i]))
            return
        values = e.ir.load(e.address(2, BLOCK), align=1)
        entries = e.ir.bitcast(e.data(4), block.as_pointer())
        a, b, c, d = (e.ir.load(e.ir.gep(entries, [_I32(i)]), align=1) for i in range(4))
        permute = "llvm.x86.avx512.vpermi2var.qi.512"
        low_half, high_half = e.call(permute, block, a, values, b), e.call(permute, block, c, values, d)
        is_high = e.ir.icmp_signed("<", values, block([0] * BLOCK))
        e.ir.store(e.ir.select(is_high, high_half, low_half), e.address(0, BLOCK), align=1)

    return define(types.void, (target, target_offset, source, source_offset, table), emit)
