"""Sixteen float32 values as one numba value, and the few processor operations numba lacks.

LLVM maps these vectors to whatever the processor has: one AVX-512 register, two of AVX2, or four
of NEON. Nothing here checks bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_I32 = ir.IntType(32)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="kmeans_spark.Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _LanesType()


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_I32, LANES), order))


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), value, _I32(0))
    return _shuffle(builder, first, [0] * LANES)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _at(name: str, result: Any, emit: Callable[..., Any], stores: bool = False) -> Any:
    """An operation on the memory at a flat position of a C-ordered array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        outcome = emit(builder, builder.gep(data, [values[1]]), *values[2:])
        return context.get_dummy_value() if result is types.void else outcome

    def reading(_: Any, array: Any, position: Any) -> Any:
        return result(array, types.intp), generate

    def storing(_: Any, array: Any, position: Any, value: Any) -> Any:
        return result(array, types.intp, _lanes), generate

    typer = storing if stores else reading
    typer.__name__ = name
    return intrinsic(typer)


def _of(name: str, signature: Any, emit: Callable[..., Any]) -> Any:
    """An operation on one, two or three values."""
    typed = signature, lambda _context, builder, _signature, values: emit(builder, *values)
    typers: list[Any] = [lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed]
    typer = typers[len(signature.args) - 1]
    typer.__name__ = name
    return intrinsic(typer)


def _least(builder: Any, vector: Any) -> Any:
    for step in (8, 4, 2, 1):
        swapped = _shuffle(builder, vector, [lane ^ step for lane in range(LANES)])
        vector = _smaller(builder, vector, swapped)
    return builder.extract_element(vector, _I32(0))


def _first_equal(builder: Any, vector: Any, value: Any) -> Any:
    equal = builder.fcmp_ordered("==", vector, _splat(builder, value))
    bits = builder.bitcast(equal, ir.IntType(LANES))
    return builder.zext(builder.cttz(bits, ir.IntType(1)(0)), ir.IntType(64))


def _prefetch(builder: Any, pointer: Any) -> Any:
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    return _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))


def _vector_at(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _without(builder: Any, vector: Any, lane: Any) -> Any:
    numbers = ir.Constant(_VECTOR, [float(i) for i in range(LANES)])
    chosen = builder.fcmp_ordered(
        "==", numbers, _splat(builder, builder.sitofp(lane, ir.FloatType()))
    )
    return builder.select(chosen, ir.Constant(_VECTOR, [float("inf")] * LANES), vector)


_binary = _lanes(_lanes, _lanes)
_f64 = types.float64

load = _at("load", _lanes, lambda b, p: b.load(_vector_at(b, p), align=4))
spread = _at("spread", _lanes, lambda b, p: _splat(b, b.load(p)))  # one value in every lane
store = _at("store", types.void, lambda b, p, v: b.store(v, _vector_at(b, p), align=4), stores=True)
prefetch = _at("prefetch", types.void, _prefetch)
splat = _of("splat", _lanes(types.float32), _splat)
add = _of("add", _binary, lambda b, x, y: b.fadd(x, y))
subtract = _of("subtract", _binary, lambda b, x, y: b.fsub(x, y))
smaller = _of("smaller", _binary, _smaller)
add_square = _of(
    "add_square", _binary, lambda b, t, x: _call(b, "llvm.fmuladd.v16f32", _VECTOR, x, x, t)
)
add_size = _of(
    "add_size", _binary, lambda b, t, x: b.fadd(t, _call(b, "llvm.fabs.v16f32", _VECTOR, x))
)
least = _of("least", types.float32(_lanes), _least)
# The first lane that holds a value; LANES if none does.
first_equal = _of("first_equal", types.int64(_lanes, types.float32), _first_equal)
# The vector with infinity in one lane; unchanged if there is no such lane.
without = _of("without", _lanes(_lanes, types.int64), _without)
# a * b + c with a single rounding.
fma = _of("fma", _f64(_f64, _f64, _f64), lambda b, x, y, z: b.fma(x, y, z))
bits_of = _of("bits_of", types.uint64(_f64), lambda b, x: b.bitcast(x, ir.IntType(64)))
