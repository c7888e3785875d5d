"""Everything that depends on where arrays live. Only this package imports CuPy or Numba."""

from . import ranks
from .arrays import (
    Array,
    ArrayModule,
    DeviceError,
    array_module,
    check_ids,
    check_index,
    cupy,
    default_device,
    device_of,
    freeze,
    is_array,
    sum_of_products,
    to_device,
    using_device,
    zero_outside,
)
from .context import setting
from .memory import aligned_copy, aligned_empty, keep_freed_memory
from .random import generator, keep_mask, portable_masks, seed, seeded
from .rows import by_tokens, dense_advantage, gather_dot, gather_sum, scatter_sum
from .special import normal_cdf
from .threads import parallel_map, pieces, thread_count
