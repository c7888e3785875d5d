"""Where arrays live, and the few array functions that NumPy and CuPy lack."""

from . import ranks
from .arrays import (
    Array,
    ArrayModule,
    DeviceError,
    array_module,
    as_array,
    check_ids,
    check_index,
    cupy,
    default_device,
    device_of,
    freeze,
    is_array,
    to_device,
    using_device,
)
from .context import setting
from .memory import check_memory, keep_freed_memory, own_copy
from .operands import Floats, Mask, Numbers, complex_step, held_dtype, unify
from .random import generator, keep_mask, portable_masks, seed, seeded
from .rows import gather_dot, gather_sum, scatter_sum
from .special import log_sum_exp, normal_cdf
from .sums import Axis, add_at, column_sums, dot_over, itself, joint_norm, sum_over, total, wide
from .threads import parallel_map, pieces, thread_count
from .twins import kernel, tunable
