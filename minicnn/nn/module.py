"""Module: an object whose attributes hold parameters and other modules."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from ..autograd import Tensor
from ..backend import Array, to_device


class Module:
    """Subclass it, assign tensors and modules (or lists or dicts of them), and write `forward`."""

    training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module, named "", and all inside it."""
        return [(name, x) for name, x in _members("", self, set()) if isinstance(x, Module)]

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Every leaf tensor, frozen ones too, under the first dotted path that reaches it."""
        return [(name, x) for name, x in _members("", self, set()) if isinstance(x, Tensor)]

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
                array = array.astype(dtype, copy=False)
            p.adopt(array)
            p.grad = None
        return self

    def state_dict(self) -> dict[str, Array]:
        """The parameters by name, as read-only NumPy arrays."""
        return {name: parameter.numpy() for name, parameter in self.named_parameters()}

    def load_state_dict(self, weights: Mapping[str, Array], keep_dtype: bool = False) -> Self:
        """Take a copy of `weights`, converted to the model's dtype unless `keep_dtype`.

        If any name or shape does not fit, nothing changes.
        """
        own = dict(self.named_parameters())
        for name in [*own, *weights]:
            if name not in own or name not in weights:
                raise ValueError(f"the weight {name} is {'missing' if name in own else 'unknown'}")
            if weights[name].shape != own[name].shape:
                raise ValueError(f"{name} has shape {weights[name].shape}, not {own[name].shape}")
        for name, parameter in own.items():
            dtype = None if keep_dtype else parameter.dtype
            parameter.adopt(Tensor(weights[name], dtype=dtype, device=parameter.device).data)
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


def _members(name: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Module) or (isinstance(value, Tensor) and value.node is None):
        yield name, value
    if isinstance(value, Module):
        value = vars(value)
    if isinstance(value, (dict, list, tuple)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _members(f"{name}.{key}" if name else str(key), item, seen)
