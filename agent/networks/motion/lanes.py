"""Rows of 32 floats as single values in compiled loops.

Written as plain loops, such short rows go through memory, with a check for overlap at every use.
As LLVM vectors they stay in registers, on any processor.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

WIDTH = 32
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_TABLE = types.Array(types.float32, 2, "C")  # of WIDTH columns. Rows are not bounds-checked


class _Lanes(types.Type):  # type: ignore[misc]
    pass


_LANES = _Lanes("lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, table: Any, row: Any) -> Any:
    start = context.make_array(_TABLE)(context, builder, table).data
    return builder.gep(builder.bitcast(start, _VECTOR.as_pointer()), [row])


def _load(_: Any, table: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, *arguments), align=4)

    return _LANES(_TABLE, types.intp), emit


def _store(_: Any, table: Any, row: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, *arguments[:2]), align=4)
        return context.get_dummy_value()

    return types.none(_TABLE, types.intp, _LANES), emit


def _add_scaled(_: Any, total: Any, scale: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        total, scale, lanes = arguments
        first = builder.insert_element(_VECTOR(None), scale, ir.IntType(32)(0))
        spread = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))
        return builder.fadd(total, builder.fmul(spread, lanes, flags=["fast"]), flags=["fast"])

    return _LANES(_LANES, types.float32, _LANES), emit


load: Any = intrinsic(_load)  # (table, row) -> lanes
store: Any = intrinsic(_store)  # (table, row, lanes)
add_scaled: Any = intrinsic(_add_scaled)  # (total, scale, lanes) -> total + scale * lanes
