"""Runs of floats as single values in compiled loops.

Written as plain loops, short runs go through memory, with a check for overlap at every use. As
LLVM vectors they stay in registers, on any processor. Offsets count entries from an array's start,
and are not checked.
"""

import functools
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from agent.core.jit import inlined, vectorized

# The most floats that fit in half of the vector registers. Results do not depend on it.
WIDE = 128 if binding.get_host_cpu_features().get("avx512f") else 64
COMPARED = 64  # bytes at a time
BAND = 16  # the shortest run. Channels come in multiples of it
LINE = 16  # floats in a cache line
TESTED = 8  # floats at a time, in the search for those that are not zero
# By the bits of such a test: the places of those that are set, and then any others.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little")
_SET_PLACES = np.argsort(1 - _BITS, axis=1, kind="stable").astype(np.uint8).reshape(-1)


class _Run(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__(f"run of {width}")
        self.width = width


def _vector(run: _Run) -> Any:
    return ir.VectorType(ir.FloatType(), run.width)


@register_model(_Run)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, run: _Run) -> None:
        super().__init__(manager, run, _vector(run))


def _address(context: Any, builder: Any, kind: Any, run: Any, array: Any, offset: Any) -> Any:
    start = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(start, [offset]), run.as_pointer())


@functools.cache
def loader(width: int) -> Any:
    """(array, offset) -> a run of `width` floats."""

    def load(_: Any, array: Any, offset: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            run = _vector(_Run(width))
            return builder.load(_address(context, builder, array, run, *arguments), align=4)

        return _Run(width)(array, types.intp), emit

    return intrinsic(load)


def _unequal(_: Any, one: Any, other: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        run = ir.VectorType(ir.IntType(8), COMPARED)
        runs = (
            builder.load(_address(context, builder, kind, run, array, arguments[2]), align=1)
            for kind, array in zip((one, other), arguments, strict=False)
        )
        return builder.bitcast(builder.icmp_unsigned("!=", *runs), ir.IntType(COMPARED))

    return types.uint64(one, other, types.intp), emit


def _store(_: Any, array: Any, offset: Any, run: _Run) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, _vector(run), *arguments[:2])
        builder.store(arguments[2], address, align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, run), emit


def _add_scaled(_: Any, total: _Run, scale: Any, run: _Run) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        first = builder.insert_element(_vector(run)(None), arguments[1], ir.IntType(32)(0))
        zeros = ir.VectorType(ir.IntType(32), run.width)(None)
        product = builder.fmul(
            builder.shuffle_vector(first, first, zeros), arguments[2], flags=["contract"]
        )
        return builder.fadd(arguments[0], product, flags=["contract"])

    return total(total, types.float32, run), emit


def _load_like(_: Any, like: _Run, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(
            _address(context, builder, array, _vector(like), *arguments[1:]), align=4
        )

    return like(like, array, types.intp), emit


def _add_into(_: Any, array: Any, offset: Any, run: _Run) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, _vector(run), *arguments[:2])
        builder.store(builder.fadd(builder.load(address, align=4), arguments[2]), address, align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, run), emit


def _where_positive(_: Any, test: _Run, run: _Run) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        zeros = _vector(run)(None)
        return builder.select(builder.fcmp_unordered(">", arguments[0], zeros), arguments[1], zeros)

    return run(test, run), emit


def _append_nonzero(_: Any, places: Any, count: Any, values: Any, offset: Any, table: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        out, held, given, start, rows = arguments
        floats, small, large = (
            ir.VectorType(kind, TESTED) for kind in (ir.FloatType(), ir.IntType(8), ir.IntType(32))
        )
        run = builder.load(_address(context, builder, values, floats, given, start), align=4)
        tested = builder.bitcast(
            builder.fcmp_unordered("!=", run, floats(None)), ir.IntType(TESTED)
        )
        bits = builder.zext(tested, held.type)
        row = _address(context, builder, table, small, rows, builder.mul(bits, held.type(TESTED)))
        first = builder.insert_element(
            large(None), builder.trunc(start, large.element), large.element(0)
        )
        found = builder.add(
            builder.zext(builder.load(row, align=1), large),
            builder.shuffle_vector(first, first, large(None)),
        )
        builder.store(found, _address(context, builder, places, large, out, held), align=4)
        return builder.add(held, builder.ctpop(bits))

    return types.intp(places, types.intp, values, types.intp, table), emit


def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, ir.IntType(8), *arguments)
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, into_second_cache, of_data = number(0), number(2), number(1)
        builder.call(hint, [address, for_reading, into_second_cache, of_data])
        return context.get_dummy_value()

    return types.none(array, types.intp), emit


prefetch: Any = intrinsic(_prefetch)  # (array, offset). It may lie past the array's end
append_nonzero: Any = intrinsic(_append_nonzero)
where_positive: Any = intrinsic(_where_positive)  # (test, run) -> the run, or 0 where test <= 0
load_like: Any = intrinsic(_load_like)  # (run, array, offset) -> a run as wide
unequal: Any = intrinsic(_unequal)  # (bytes, bytes, offset) -> a bit for each that differs
add_into: Any = intrinsic(_add_into)  # (array, offset, run)
store: Any = intrinsic(_store)  # (array, offset, run)
add_scaled: Any = intrinsic(_add_scaled)  # (total, scale, run) -> total + scale * run


@vectorized
def aligned_empty(count: int) -> np.ndarray:
    """A run that straddles two cache lines takes twice as long to load."""
    room = np.empty(count + 16, np.float32)
    start = -(np.int64(room.ctypes.data) // 4) % 16
    return room[start : start + count]


@inlined
def list_nonzeros(places: np.ndarray, count: int, values: np.ndarray, start: int, stop: int) -> int:
    """Append the places from `start` to `stop` where `values` is not zero. Returns the new count.

    It has no branch to mispredict. `places` is uint32, and needs `TESTED` entries to spare.
    """
    whole = stop - (stop - start) % TESTED
    for at in range(start, whole, TESTED):
        count = append_nonzero(places, count, values, at, _SET_PLACES)
    for at in range(whole, stop):
        places[np.uint64(count)] = at
        count += values[np.uint64(at)] != 0
    return count
