"""Functions of PyTorch's tensors, Modules and custom Functions included."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode

from ...backend import Array
from ..nests import leaves
from ..subject import FLOAT32, Gradients, Point, Subject, Unfit, named_by, source_of

NARROW = torch.float32, torch.float16, torch.bfloat16
CASTS = torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16


class Float64(TorchFunctionMode):  # type: ignore[misc]
    """A block in which PyTorch takes every float for a float64, even in `x.float()`."""

    def __init__(self, meet: Callable[[Any], Any], saw: Callable[..., None] | None = None) -> None:
        super().__init__()
        self.meet, self.saw = meet, saw

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        func = torch.Tensor.double if func in CASTS else func
        args, kwargs = self.widen(args), {k: self.widen(x) for k, x in (kwargs or {}).items()}
        if func is torch.nn.functional.embedding:  # it holds back that row's gradient on purpose
            kwargs["padding_idx"] = None
        result = func(*args, **kwargs)
        if self.saw:
            self.saw(func, args, kwargs, result)
        return result

    def widen(self, x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(self.widen, x))
        if isinstance(x, torch.Tensor):
            return x.double() if (x := self.meet(x)).dtype in NARROW else x
        if x is torch.FloatTensor:
            return torch.DoubleTensor
        return torch.float64 if type(x) is torch.dtype and x in NARROW else x


class Adapter(Subject):
    """If any input requires a gradient, those that do not are constants, as PyTorch has it."""

    part_kind = "Function"

    def __init__(self, f: Callable[..., Any], inputs: Sequence[Any], seed: int) -> None:
        super().__init__(f, inputs, seed)
        floats = self.float_inputs(torch.is_tensor)
        marked = {k: x for k, x in floats.items() if getattr(x, "requires_grad", False)}
        for name, x in floats.items():
            if name in (marked or floats):
                self.vary(name, _numpy(torch.as_tensor(x).detach().double()))
            else:
                self.notes.append(f"{name} does not require a gradient, so it was held constant")
        if len(floats) > 1 and not marked:
            self.advice = ("to hold an input constant, set requires_grad on the others",)
        self.held: dict[int, tuple[Any, Any]] = {}  # by id: a tensor in reach, its float64 values
        self.parameters: dict[str, Any] = {}
        self.modules: set[Any] = set()
        outputs = self._explore()
        dtypes = [torch.as_tensor(x).dtype for x in (*floats.values(), *self.parameters.values())]
        self.rounding = FLOAT32 * any(dtype in NARROW for dtype in dtypes)
        if any(y.requires_grad for y in outputs):
            self.ignored = {i for i in self.compared(outputs) if not outputs[i].requires_grad}
            self.notes += [f"output {i} has no gradient, so it was left out" for i in self.ignored]

    def float_numbers(self) -> dict[str, Array]:
        return {} if _tensors(self.inputs) else super().float_numbers()

    def outputs(self, point: Point) -> list[Array]:
        with self._at(point):
            return [_numpy(y) for y in self._run(point)[0]]

    def backward(self, point: Point, upstream: Array) -> Gradients:
        with self._at(point):
            outputs, own = self._run(point)
            parts = {i: g for i, g in self.cut(upstream, outputs).items() if outputs[i].grad_fn}
            if not parts:
                return []
            if any(node.name() == "CheckpointFunctionBackward" for node in _graph(outputs)):
                raise Unfit("give torch.utils.checkpoint the option use_reentrant=False")
            # Given edges and not tensors, PyTorch leaves Float64 on during the backward pass.
            gradients = torch.autograd.grad(
                [get_gradient_edge(outputs[i]) for i in parts],
                [get_gradient_edge((own | self.parameters)[name]) for name in self.names],
                [torch.tensor(g, device=outputs[i].device) for i, g in parts.items()],
                allow_unused=True,
            )
            return [None if dx is None else _numpy(dx) for dx in gradients]

    def parts(self, point: Point) -> Sequence[Subject]:
        """`Function.apply` hands each call on to its base class, where it can be overheard."""
        calls: list[tuple[Any, list[Any], Any]] = []
        base = torch.autograd.Function.__base__

        def overhear(kind: Any, *args: Any, **kwargs: Any) -> Any:
            given = [_copy(x) for x in args]
            result = super(base, kind).apply(*args, **kwargs)  # type: ignore[misc]
            if not kind.__module__.startswith("torch."):
                nodes = [y.grad_fn for y in _tensors(result) if y.grad_fn]
                calls.extend((kind, given, node) for node in nodes[:1])
            return result

        with self._at(point), mock.patch.object(base, "apply", classmethod(overhear)):
            used = _graph(self._run(point)[0])
        return [self._part(kind, given, used[node]) for kind, given, node in calls if node in used]

    def _part(self, kind: Any, given: list[Any], used: set[int]) -> Subject:
        def apply(*args: Any) -> Any:  # an output that f drops needs no gradient
            result = kind.apply(*args)
            return [result[i] for i in sorted(used)] if isinstance(result, tuple) else result

        part = Adapter(apply, given, self.seed)
        part.is_one_op, part.rounding, part.advice = True, self.rounding, self.advice
        part.op_name, part.source = kind.__name__, source_of(kind.backward)
        return part

    def scores(self) -> list[Array]:
        found = super().scores()

        def saw(func: Any, args: Any, kwargs: Any, result: Any) -> None:
            name, axis = getattr(func, "__name__", ""), kwargs.get("dim")
            if "softmax" in name and (axis := args[-1] if axis is None else axis) is not args[0]:
                found.append(_numpy(args[0].movedim(axis, -1)))
            elif any(word in name for word in ("add", "sub", "attention")):
                tensors = _tensors([result, kwargs.get("attn_mask"), args[3:]])
                found.extend(map(_numpy, tensors))

        with self._at(self.point, saw=saw):
            self._run(self.point)
        return found

    def like(self, array: Array, given: Any) -> Any:
        if not torch.is_tensor(given):
            return super().like(array, given)
        return torch.tensor(array, device=given.device)

    def _run(self, point: Point) -> tuple[list[Any], dict[str, Any]]:
        """f's outputs, and the leaves behind its inputs. f may write to what it is given."""
        arrays, own = self.arrays(point), {}

        def argument(name: str, x: Any) -> Any:
            if name not in arrays:
                return x.detach().clone() if torch.is_tensor(x) else x
            layout = x if torch.is_tensor(x) else torch.as_tensor(arrays[name])
            leaf = torch.empty_like(layout).copy_(torch.from_numpy(arrays[name]))
            own[name] = leaf.requires_grad_()
            return leaf.clone()

        outputs = _tensors(self.f(*self.arguments(argument)))
        return [(torch.view_as_real(y) if y.is_complex() else y).clone() for y in outputs], own

    def _explore(self) -> list[Any]:
        """Run f once to find the tensors and modules that it reads. Returns its outputs."""
        made = {id(x): x for x in self.given().values() if not isinstance(x, torch.nn.Parameter)}
        found: dict[int, tuple[str, Any]] = {}

        def meet(x: Any, name: str = "a closed-over tensor") -> Any:
            if id(x) not in made and id(x) not in found and torch.func.debug_unwrap(x) is x:
                found[id(x)] = name, x
                self.held[id(x)] = x, x.detach().double() if x.dtype in NARROW else x.detach()
                self._swap(x, self.held[id(x)][1], undo)
            return x

        def enter(module: Any, *_: Any) -> None:
            for inner in set(module.modules()) - self.modules:
                self.modules.add(inner)
                self._protect(inner, undo)

        def saw(func: Any, args: Any, kwargs: Any, result: Any) -> None:
            made.update({id(y): y for y in _tensors(result)})

        with self._settings() as undo:
            for owner, x in (named_by(self.f) | self.given()).items():
                if isinstance(x, torch.nn.Module):
                    enter(x)
                    for name, y in [*x.named_parameters(owner), *x.named_buffers(owner)]:
                        meet(y, f"parameter {name}")
                elif isinstance(x, torch.nn.Parameter) or getattr(x, "requires_grad", 0) is True:
                    meet(x, f"parameter {owner}")
            undo.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(enter))
            with Float64(meet, saw):
                outputs = self._run(self.point)[0]
        for name, x in found.values():
            if x.requires_grad and x.is_leaf and x.is_floating_point():
                name += f" ({len(self.names)})" * (name in self.names)
                self.parameters[name] = x
                self.vary(name, _numpy(self.held.pop(id(x))[1]))
        return outputs

    @contextlib.contextmanager
    def _at(self, point: Point, saw: Callable[..., None] | None = None) -> Iterator[None]:
        def meet(x: Any) -> Any:  # the graph behind a closed-over tensor is not f's
            return x.detach() if id(x) in self.held and not x.is_leaf else x

        arrays = self.arrays(point)
        with self._settings() as undo:
            for module in self.modules:
                self._protect(module, undo)
            for x, values in self.held.values():
                self._swap(x, values, undo)
            for name, x in self.parameters.items():
                self._swap(x, torch.from_numpy(arrays[name]).to(x.device), undo)
            with Float64(meet, saw):
                yield

    @contextlib.contextmanager
    def _settings(self) -> Iterator[contextlib.ExitStack]:
        with contextlib.ExitStack() as undo:
            undo.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float64)
            for generator in torch.default_generator, *torch.cuda.default_generators:
                undo.callback(generator.set_state, generator.get_state())
                generator.manual_seed(self.seed)
            if "torch._dynamo" in sys.modules:
                undo.enter_context(torch.compiler.set_stance("force_eager"))
            with self.global_generators_held(), torch.inference_mode(False), torch.enable_grad():
                yield undo

    def _swap(self, x: Any, values: Any, undo: contextlib.ExitStack) -> None:
        """Let x hold these values for now. f may write to them, as to running statistics."""
        if x.is_leaf:
            undo.callback(setattr, x, "data", x.data)
            large = isinstance(x, torch.nn.Parameter) and values.data_ptr() != x.data_ptr()
            x.data = values if large else values.clone()

    def _protect(self, module: Any, undo: contextlib.ExitStack) -> None:
        """Forward may assign to attributes and buffers: let it do that in copies of their dicts."""
        own = vars(module)
        undo.callback(object.__setattr__, module, "__dict__", own)
        copies = {k: x.copy() if type(x) in (dict, list) else x for k, x in own.items()}
        object.__setattr__(module, "__dict__", copies | self.mode)


def _graph(outputs: list[Any]) -> dict[Any, set[int]]:
    """The nodes behind these outputs, each with the numbers of its own outputs that are used."""
    used: dict[Any, set[int]] = {}
    stack = [(y.grad_fn, y.output_nr) for y in outputs]
    while stack:
        node, number = stack.pop()
        if node is not None:
            stack += () if node in used else node.next_functions
            used.setdefault(node, set()).add(number)
    return used


def _tensors(x: Any) -> list[Any]:
    return [y for y in leaves(x).values() if torch.is_tensor(y)]


def _copy(x: Any) -> Any:
    return x.detach().clone().requires_grad_(x.requires_grad) if torch.is_tensor(x) else x


def _numpy(x: Any) -> Array:
    return (x.double() if x.dtype in NARROW else x).to_dense().numpy(force=True)
