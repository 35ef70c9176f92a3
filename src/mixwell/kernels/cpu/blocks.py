"""Explicit SIMD for filters and layouts: weighted sums of 64 values, transposes and reversals.

They work on uint8 and float32 arrays alike. As in `lanes`, offsets count elements and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from mixwell.kernels.cpu.lanes import BLOCK, LANES, Emitter, define
from mixwell.kernels.windows import WEIGHT_BITS

_I8, _I16, _I32, _FLOAT = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()


class _SumType(types.Type):  # type: ignore[misc]
    """Sixty-four running sums: int32 in fixed point for bytes, and float32 for floats."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(f"Sum({dtype})")
        self.is_bytes = dtype == types.uint8

    @property
    def vector(self) -> Any:
        return ir.VectorType(_I32 if self.is_bytes else _FLOAT, BLOCK)


register_model(_SumType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _shuffle(e: Emitter, first: Any, second: Any, order: Any) -> Any:
    order = list(order)
    return e.ir.shuffle_vector(first, second, ir.VectorType(_I32, len(order))(order))


def _broadcast(e: Emitter, value: Any, count: int) -> Any:
    vector = e.ir.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, _I32(0))
    return _shuffle(e, vector, vector, [0] * count)


def _split(e: Emitter, vector: Any, count: int) -> list[Any]:
    return [_shuffle(e, vector, vector, range(i, i + count)) for i in range(0, vector.type.count, count)]


def _join(e: Emitter, parts: list[Any]) -> Any:
    while len(parts) > 1:
        parts = [_shuffle(e, a, b, range(2 * a.type.count)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _x86_bytes(e: Emitter) -> int:
    """Return the size in bytes of the registers with which this CPU multiplies and adds pairs of int16, or 0."""
    return 64 if e.has_feature("avx512bw") else 32 if e.has_feature("avx2") else 0


def _x86(e: Emitter, instruction: str, element: Any, a: Any, b: Any) -> Any:
    """Call an instruction that exists in AVX2 and in AVX-512, on two whole registers."""
    size = _x86_bytes(e)
    name = f"llvm.x86.avx2.{instruction}"
    if size == 64:
        name = f"llvm.x86.avx512.{instruction.replace('pmadd.wd', 'pmaddw.d')}.512"
    return e.call(name, ir.VectorType(element, 8 * size // element.width), a, b)


def _unpack(e: Emitter, a: Any, b: Any) -> list[Any]:
    """Interleave the low halves, and then the high halves, of each 16 bytes of two vectors, as x86 does."""
    count = a.type.count
    return [
        _shuffle(e, a, b, [i // 16 * 16 + half + i % 16 // 2 + i % 2 * count for i in range(count)]) for half in (0, 8)
    ]


@intrinsic
def start_sum(_: Any, array: Any) -> Any:
    """Return sums for the values of `array`, at 0. For bytes they start at ½, so that storing them rounds."""
    kind = _SumType(array.dtype)
    return define(kind, (array,), lambda e: kind.vector([1 << WEIGHT_BITS - 1 if kind.is_bytes else 0.0] * BLOCK))


@intrinsic
def add_pair(_: Any, total: Any, array: Any, offset: Any, other_offset: Any, weights: Any, entry: Any) -> Any:
    """Add two blocks of an array to the sums, times the two int16 weights that start at `entry`.

    One x86 instruction multiplies and adds pairs, which makes bytes twice as fast. It leaves the sums in an order that
    `store_sum` undoes.
    """

    def emit(e: Emitter) -> Any:
        pointer = ir.VectorType(_I8 if total.is_bytes else _FLOAT, BLOCK).as_pointer()
        blocks = [e.ir.load(e.ir.bitcast(e.ir.gep(e.data(1), [e.values[k]]), pointer), align=1) for k in (2, 3)]
        result, pair = e.values[0], e.ir.load(e.address(4, 2), align=1)
        factors = [e.ir.sext(e.ir.extract_element(pair, _I32(index)), _I32) for index in (0, 1)]
        if not total.is_bytes:
            for block, factor in zip(blocks, factors, strict=True):
                weight = e.ir.fmul(e.ir.sitofp(factor, _FLOAT), _FLOAT(2**-WEIGHT_BITS))
                result = e.ir.fadd(result, e.ir.fmul(block, _broadcast(e, weight, BLOCK)))
            return result
        size = _x86_bytes(e)
        if not size:
            for block, factor in zip(blocks, factors, strict=True):
                result = e.ir.add(result, e.ir.mul(e.ir.zext(block, total.vector), _broadcast(e, factor, BLOCK)))
            return result
        shorts = ir.VectorType(_I16, size // 2)
        pairs, products = e.ir.bitcast(_broadcast(e, e.ir.bitcast(pair, _I32), size // 4), shorts), []
        for a, b in zip(*(_split(e, block, size) for block in blocks), strict=True):
            for interleaved in _unpack(e, a, b):
                for widened in _unpack(e, interleaved, a.type(None)):
                    products.append(_x86(e, "pmadd.wd", _I32, e.ir.bitcast(widened, shorts), pairs))
        return e.ir.add(result, _join(e, products))

    return define(total, (total, array, types.intp, types.intp, weights, entry), emit)


@intrinsic
def store_sum(_: Any, array: Any, offset: Any, total: Any) -> Any:
    """Store the sums as a block of values. Bytes are clamped to [0, 255]."""

    def emit(e: Emitter) -> None:
        values, size = e.values[2], _x86_bytes(e)
        if total.is_bytes:
            values = e.ir.ashr(values, total.vector([WEIGHT_BITS] * BLOCK))
        if total.is_bytes and size:
            parts = _split(e, values, size // 4)
            for instruction, element in ("packssdw", _I16), ("packuswb", _I8):
                parts = [_x86(e, instruction, element, a, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
            values = _join(e, parts)
        elif total.is_bytes:
            values = e.call(f"llvm.smax.v{BLOCK}i32", total.vector, values, total.vector(None))
            values = e.call(f"llvm.smin.v{BLOCK}i32", total.vector, values, total.vector([255] * BLOCK))
            values = e.ir.trunc(values, ir.VectorType(_I8, BLOCK))
        e.ir.store(values, e.address(0, BLOCK), align=1)

    return define(types.void, (array, offset, total), emit)


@intrinsic
def transpose(
    _: Any, target: Any, target_offset: Any, target_stride: Any, source: Any, offset: Any, stride: Any
) -> Any:
    """Transpose a tile of 16 × 16 values. Four rounds that interleave rows i and i + 8 do that."""

    def emit(e: Emitter) -> None:
        def row_address(position: int, row: int) -> Any:
            first = e.address(position, LANES)
            element = e.ir.bitcast(first, first.type.pointee.element.as_pointer())
            step = e.ir.mul(e.values[position + 2], e.values[position + 2].type(row))
            return e.ir.bitcast(e.ir.gep(element, [step]), first.type)

        rows = [e.ir.load(row_address(3, row), align=1) for row in range(LANES)]
        for _ in range(4):
            rows = [part for row in range(8) for part in _unpack(e, rows[row], rows[row + 8])]
        for row, values in enumerate(rows):
            e.ir.store(values, row_address(0, row), align=1)

    return define(types.void, (target, target_offset, types.intp, source, offset, types.intp), emit)


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask for a block to be brought into the cache. Any offset is safe."""

    def emit(e: Emitter) -> None:
        first = e.ir.bitcast(e.address(0, 1), _I8.as_pointer())
        for line in range(array.dtype.bitwidth // 8):
            e.call("llvm.prefetch.p0", ir.VoidType(), e.ir.gep(first, [_I32(64 * line)]), _I32(0), _I32(3), _I32(1))

    return define(types.void, (array, offset), emit)


@intrinsic
def flat(_: Any, array: Any) -> Any:
    """Return a contiguous array as a vector. Numba's `reshape` needs the reference counts that kernels go without."""
    kind = array.copy(ndim=1)

    def emit(e: Emitter) -> Any:
        source = e.context.make_array(array)(e.context, e.ir, e.values[0])
        vector = e.context.make_array(kind)(e.context, e.ir)
        layout = {"shape": [source.nitems], "strides": [source.itemsize], "itemsize": source.itemsize}
        e.context.populate_array(vector, data=source.data, meminfo=None, **layout)
        return vector._getvalue()

    return define(kind, (array,), emit)


def _pixel_reverser(values_per_pixel: int) -> Any:
    @intrinsic
    def reverse(_: Any, target: Any, target_offset: Any, source: Any, source_offset: Any) -> Any:
        """Copy sixteen pixels in reverse order."""

        def emit(e: Emitter) -> None:
            count = LANES * values_per_pixel
            values = e.ir.load(e.address(2, count), align=1)
            order = [pixel * values_per_pixel + k for pixel in reversed(range(LANES)) for k in range(values_per_pixel)]
            e.ir.store(_shuffle(e, values, values, order), e.address(0, count), align=1)

        return define(types.void, (target, target_offset, source, source_offset), emit)

    return reverse


reverse_values, reverse_triples, reverse_quadruples = map(_pixel_reverser, (1, 3, 4))
