"""Work on a model's weights that need not be repeated, or can be shared among the cores."""

import contextlib
import weakref

from ..autograd import Tensor, is_recording
from ..backend import Array, ArrayModule, parallel_map
from ..backend.rehearsal import rehearsal
from ..backend.twins import plain, twin
from ..nn.layers import WeightNormed, normed_weight
from ..nn.optimizers import Optimizer, move_all
from .packing import move_packed, moves_as_one
from .switches import sustained

SMALL, THREADED = 1 << 11, 1 << 21  # elements of one parameter; of all
_normed: weakref.WeakKeyDictionary[WeightNormed, tuple[Array, ...]] = weakref.WeakKeyDictionary()


def needs_no_gradient(layer: WeightNormed) -> bool:
    return not is_recording() and not rehearsal.get()  # a replay's arrays do change


@twin(of=normed_weight, device="cpu", when=needs_no_gradient)
@twin(of=normed_weight, device="gpu", when=needs_no_gradient)
def remembered_weight(xp: ArrayModule, layer: WeightNormed) -> Tensor:
    """Decoding asks at every step. Arrays never change, so the same arrays mean the same weight."""
    v, gain = layer.weight_v.data, layer.weight_g.data
    known = _normed.get(layer, (None, None))
    if known[0] is not v or known[1] is not gain:
        known = _normed[layer] = v, gain, plain(normed_weight)(xp, layer).data
    return Tensor.wrap(known[2])


@twin(of=move_all, device="cpu", when=lambda _, moving, __: len(moving) > 2)
def move_by_size(xp: ArrayModule, optimizer: Optimizer, moving: list[Tensor], scale: float) -> None:
    """The small parameters as one array, and the others on all cores."""
    small = [p for p in moving if p.size <= SMALL]
    if moves_as_one(optimizer, small, scale):
        move_packed(xp, optimizer, small, scale)
        moving = [p for p in moving if p.size > SMALL]
    largest_first = sorted(moving, key=lambda p: -p.size)
    large = sum(p.size for p in moving) > THREADED
    with sustained() if large else contextlib.nullcontext():
        parallel_map(lambda p: optimizer.move(p, scale), largest_first, large)
