"""An intrinsic that prefetches a matrix row, to hide the memory latency of random row accesses."""

from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic

from pohlang.runtime.jit import emit_prefetch

ROW_PREFETCH_DISTANCE = 24  # observations
CACHE_LINE_BYTES = 64


@intrinsic
def prefetch_row(_: Any, matrix: Any, row: Any) -> Any:
    """In a kernel, prefetch `row` of the C-contiguous `matrix`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, index = context.make_array(matrix)(context, builder, arguments[0]), arguments[1]
        row_bytes, line_bytes = builder.extract_value(array.strides, 0), index.type(CACHE_LINE_BYTES)
        start = builder.add(builder.ptrtoint(array.data, index.type), builder.mul(index, row_bytes))
        address_range = builder.and_(start, builder.neg(line_bytes)), builder.add(start, row_bytes), line_bytes
        with cgutils.for_range_slice(builder, *address_range) as (address, _):
            emit_prefetch(builder, builder.inttoptr(address, cgutils.voidptr_t))

    return types.void(matrix, types.intp), emit
