"""Module: an object whose attributes hold parameters and other modules."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from ..autograd import Tensor, grad
from ..backend import Array, ArrayModule, device_of, held_dtype, is_array, to_device, tunable


class Module:
    """Subclass it, assign tensors and modules (or lists or dicts of them), and write `forward`."""

    training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module, named "", and all inside it."""
        return [(name, x) for name, x, *_ in members(self, set()) if isinstance(x, Module)]

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Every leaf tensor, frozen ones too, under the first dotted path that reaches it."""
        return [(name, x) for name, x, *_ in members(self, set()) if isinstance(x, Tensor)]

    def parameters(self) -> list[Tensor]:
        return [parameter for _, parameter in self.named_parameters()]

    @property
    def device(self) -> str:
        return self.parameters()[0].device

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, training: bool = True) -> Self:
        """Switch dropout on."""
        for _, module in self.named_modules():
            module.training = training
        return self

    def eval(self) -> Self:
        """Switch dropout off."""
        return self.train(False)

    def to(self, device: str | None = None, dtype: Any = None) -> Self:
        """Move the parameters to "cpu" or "gpu", or convert their floats. Clears the gradients."""
        for p in self.parameters():
            array = to_device(p.data, device or p.device)
            if dtype is not None and array.dtype.kind == "f":
                array = array.astype(held_dtype(array.dtype, dtype), copy=False)
            p.adopt(array)
            p.grad = None
        return self

    def state_dict(self) -> dict[str, Array]:
        """The parameters, and any plain arrays, by name, as read-only NumPy arrays."""
        kept = [(name, x) for name, x, *_ in members(self, set()) if not isinstance(x, Module)]
        return {name: (Tensor(x) if is_array(x) else x).numpy() for name, x in kept}

    def load_state_dict(self, weights: Mapping[str, Array], keep_dtype: bool = False) -> Self:
        """Take a copy of `weights`, converted to the model's dtype unless `keep_dtype`.

        If any name or shape does not fit, nothing changes.
        """
        own = {name: x for name, *x in members(self, set()) if not isinstance(x[0], Module)}
        for name in [*own, *weights]:
            if name not in own or name not in weights:
                raise ValueError(f"the weight {name} is {'missing' if name in own else 'unknown'}")
            if weights[name].shape != (shape := own[name][0].shape):
                raise ValueError(f"{name} has shape {weights[name].shape}, not {shape}")
        for name, (x, holder, key) in own.items():
            if isinstance(x, Tensor):
                x.adopt(
                    Tensor(weights[name], False, None if keep_dtype else x.dtype, x.device).data
                )
            elif getattr(x.flags, "writeable", True):
                x[...] = to_device(weights[name], device_of(x))
            else:
                holder[key] = weights[name].astype(x.dtype)
        return self

    def __repr__(self) -> str:
        """One line for each module inside, with its own shapes and its count of parameters."""
        lines, outer = [], [""]
        for name, module in self.named_modules():
            while not name.startswith(outer[-1]):
                outer.pop()
            own = [f"{key} {x.shape}" for key, x in vars(module).items() if isinstance(x, Tensor)]
            label = "  " * (len(outer) - 1) + f"{name.removeprefix(outer[-1])}: " if name else ""
            count = sum(parameter.size for parameter in module.parameters())
            lines.append(f"{'  ' * bool(name)}{label}{type(module).__name__}({', '.join(own)})")
            lines[-1] += f"  {count:,} parameters" if count else ""
            outer += [name + "."] if name else []
        return "\n".join(lines)


def members(x: Any, seen: set[int], name: str = "", *place: Any) -> Iterator[tuple[Any, ...]]:
    """(name, member, what holds it, its key there) for each module, leaf tensor and array."""
    if id(x) in seen:
        return
    seen.add(id(x))
    is_numbers = is_array(x) and x.dtype.kind in "biuf"
    if isinstance(x, Module) or is_numbers or (isinstance(x, Tensor) and x.node is None):
        yield name, x, *place
    if isinstance(x, (set, frozenset)) and any(isinstance(y, (Module, Tensor)) for y in x):
        raise TypeError(f"{name} is a set, whose members have no names to be saved by: use a list")
    holder = vars(x) if isinstance(x, Module) else x
    if isinstance(holder, (dict, list, tuple, deque)):
        for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
            yield from members(item, seen, f"{name}.{key}" if name else str(key), holder, key)


@tunable
def differentiate(
    xp: ArrayModule, model: Module, parameters: list[Tensor], loss: Callable[..., Tensor], *job: Any
) -> list[Array]:
    """`loss(model, *arrays, **settings) / count`, and then its gradient for each parameter."""
    arrays, settings, count = job
    mean = loss(model, *arrays, **settings) / count
    return [mean.data, *grad(mean, parameters)]
