"""Work on a model's weights that need not be repeated, or can be shared among the cores."""

import weakref

from ..autograd import Tensor, is_recording
from ..backend import Array, ArrayModule, parallel_map
from ..backend.rehearsal import rehearsal
from ..backend.twins import plain, twin
from ..nn.layers import WeightNormed, normed_weight
from ..nn.optimizers import Optimizer, move_all
from .switches import sustained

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


@twin(of=move_all, device="cpu", when=lambda _, moving, __: sum(p.size for p in moving) > 1 << 19)
@sustained()
def move_on_all_cores(
    xp: ArrayModule, optimizer: Optimizer, moving: list[Tensor], scale: float
) -> None:
    parallel_map(lambda p: optimizer.move(p, scale), sorted(moving, key=lambda p: -p.size))
