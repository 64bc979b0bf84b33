"""The processor operations that numba lacks, chiefly on a grid of 8 rows x 16 float32 lanes.

A grid is one numba value that lives in vector registers. LLVM maps it to whatever the processor
has: eight registers of AVX-512, or more of AVX2 or NEON. Arrays are C-ordered and addressed by flat
position, and nothing here checks bounds.
"""

import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

ROWS, LANES = 8, 16  # eight independent sums keep the multipliers busy
FAR = 1e30  # float32 values are clipped here, so that a difference can overflow but never be NaN
TINY = 1e-17  # a length whose square underflows in float32
ROUNDING = 2.0**-21  # eight float32 roundings: a safe relative error for any one step
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_I32, LANES)
_GRID = ir.ArrayType(_FLOATS, ROWS)


class _GridType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="kmeans_spark.Grid")


@register_model(_GridType)
class _GridModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _GRID)


_grid = _GridType()


def _operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a function that emits LLVM code callable from kernels, without its first parameter.

    It gets an array as a pointer, an integer as 64 bits, and a grid as a list of vectors.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def opened(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Array):
                    return context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Integer):
                    return context.cast(builder, value, kind, types.int64)
                return cgutils.unpack_tuple(builder, value, ROWS) if kind == _grid else value

            made = emit(builder, *map(opened, signature.args, values))
            if result is types.void:
                return context.get_dummy_value()
            return cgutils.pack_array(builder, made) if result is _grid else made

        def typer(_: Any, *kinds: Any, **named: Any) -> Any:
            return result(*kinds), generate

        typer.__name__, typer.__signature__ = emit.__name__, inspect.signature(emit)  # type: ignore[attr-defined]
        return intrinsic(typer)

    return define


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _item(builder: Any, array: Any, position: Any) -> Any:
    return builder.load(builder.gep(array, [position]))


def _vector_at(builder: Any, array: Any, position: Any) -> Any:
    return builder.bitcast(builder.gep(array, [position]), _FLOATS.as_pointer())


def _load(builder: Any, array: Any, position: Any) -> Any:
    return builder.load(_vector_at(builder, array, position), align=4)


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, value, _I32(0))
    return builder.shuffle_vector(first, empty, _INTS([0] * LANES))


def _cells(builder: Any, table: Any, starts: Any, at: Any, column: Any) -> list[Any]:
    """One column of eight rows of a table; `starts[at:]` holds the rows' positions."""
    starts = builder.gep(starts, [at])
    rows = [builder.gep(table, [_item(builder, starts, _I64(row))]) for row in range(ROWS)]
    return [_item(builder, row, column) for row in rows]


def _pick(builder: Any, which: str, a: Any, b: Any) -> Any:
    """Floats that are not negative sort like their bits, and so do tagged ones."""
    bits = builder.bitcast(a, _INTS), builder.bitcast(b, _INTS)
    return builder.bitcast(_call(builder, f"llvm.s{which}.v16i32", _INTS, *bits), _FLOATS)


@_operation(_grid)
def repeated(builder: Any, array: Any, position: Any) -> Any:
    """The same sixteen values in every row."""
    return [_load(builder, array, position)] * ROWS


@_operation(_grid)
def spread(builder: Any, table: Any, starts: Any, at: Any, column: Any) -> Any:
    """Each row's cell in all its lanes."""
    return [_splat(builder, cell) for cell in _cells(builder, table, starts, at, column)]


@_operation(_grid)
def looked_up(builder: Any, array: Any, table: Any, starts: Any, at: Any, column: Any) -> Any:
    """For each row, the sixteen values of `array` at the position that its cell holds."""
    return [_load(builder, array, cell) for cell in _cells(builder, table, starts, at, column)]


@_operation(_grid)
def add(builder: Any, a: Any, b: Any) -> Any:
    return list(map(builder.fadd, a, b))


@_operation(_grid)
def add_squared_gap(builder: Any, totals: Any, a: Any, b: Any) -> Any:
    pairs = zip(totals, map(builder.fsub, a, b), strict=True)
    return [_call(builder, "llvm.fmuladd.v16f32", _FLOATS, gap, gap, to) for to, gap in pairs]


@_operation(_grid)
def add_gap(builder: Any, totals: Any, a: Any, b: Any) -> Any:
    gaps = [_call(builder, "llvm.fabs.v16f32", _FLOATS, gap) for gap in map(builder.fsub, a, b)]
    return list(map(builder.fadd, totals, gaps))


@_operation(_grid)
def tagged(builder: Any, grid: Any, mask: Any, first: Any) -> Any:
    """The values with their lowest bits, those of `mask`, replaced by `first` + the lane."""
    kept = _splat(builder, builder.not_(builder.trunc(mask, _I32)))
    tags = builder.add(_splat(builder, builder.trunc(first, _I32)), _INTS(list(range(LANES))))
    cleared = [builder.and_(builder.bitcast(vector, _INTS), kept) for vector in grid]
    return [builder.bitcast(builder.or_(vector, tags), _FLOATS) for vector in cleared]


@_operation(_grid)
def smaller(builder: Any, a: Any, b: Any) -> Any:
    return [_pick(builder, "min", x, y) for x, y in zip(a, b, strict=True)]


@_operation(_grid)
def larger(builder: Any, a: Any, b: Any) -> Any:
    return [_pick(builder, "max", x, y) for x, y in zip(a, b, strict=True)]


@_operation(types.void)
def store_two_least(
    builder: Any, firsts: Any, seconds: Any, out: Any, at_1: Any, at_2: Any
) -> None:
    """From each lane's least and second least, store each row's. Writes 16 values in two places.

    Every round joins two vectors into one that has half as many lanes per row.
    """

    def halves(vectors: list[Any], start: int) -> list[Any]:
        lanes, pairs = _INTS(list(range(start, 2 * LANES, 2))), vectors[1::2] or vectors
        return [
            builder.shuffle_vector(a, b, lanes) for a, b in zip(vectors[::2], pairs, strict=True)
        ]

    for _ in range(4):
        parts = [halves(vectors, start) for vectors in (firsts, seconds) for start in (0, 1)]
        firsts, seconds = [], []
        for a, b, after_a, after_b in zip(*parts, strict=True):
            firsts.append(_pick(builder, "min", a, b))
            after = _pick(builder, "min", after_a, after_b)
            seconds.append(_pick(builder, "min", _pick(builder, "max", a, b), after))
    builder.store(firsts[0], _vector_at(builder, out, at_1), align=4)
    builder.store(seconds[0], _vector_at(builder, out, at_2), align=4)


@_operation(types.uint64)
def at_most(builder: Any, a: Any, b: Any) -> Any:
    """A bit for each lane of the first row in which a <= b."""
    return builder.zext(
        builder.bitcast(builder.fcmp_ordered("<=", a[0], b[0]), ir.IntType(LANES)), _I64
    )


@_operation(_grid)
def filled(builder: Any, value: Any) -> Any:
    return [_splat(builder, value)] * ROWS


@_operation(types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, ir.IntType(1)(1))


@_operation(types.void)
def prefetch(builder: Any, array: Any, position: Any) -> None:
    address = builder.bitcast(builder.gep(array, [position]), cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))


@_operation(types.void)
def count_in_bin(builder: Any, bins: Any, position: Any, weight: Any, value: Any) -> None:
    """Update four float64 at once: a weight, a count, the least value and the greatest."""
    four = ir.VectorType(ir.DoubleType(), 4)
    address = builder.bitcast(builder.gep(bins, [position]), four.as_pointer())
    old, new = builder.load(address, align=8), four([0.0, 1.0, 0.0, 0.0])
    for lane, item in ((0, weight), (2, value), (3, value)):
        new = builder.insert_element(new, item, _I32(lane))
    low, high = (builder.select(builder.fcmp_ordered(order, new, old), new, old) for order in "<>")
    lanes = ir.VectorType(_I32, 4)
    ends = builder.shuffle_vector(low, high, lanes([0, 1, 2, 7]))
    builder.store(
        builder.shuffle_vector(builder.fadd(old, new), ends, lanes([0, 1, 6, 7])), address, align=8
    )


@_operation(types.float64)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c with a single rounding, for float64."""
    return builder.fma(a, b, c)


@_operation(types.uint64)
def bits_of(builder: Any, value: Any) -> Any:
    """Of a float64."""
    return builder.bitcast(value, _I64)


@_operation(types.float32)
def float_of(builder: Any, bits: Any) -> Any:
    return builder.bitcast(builder.trunc(bits, _I32), ir.FloatType())
