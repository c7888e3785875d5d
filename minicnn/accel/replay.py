"""A training step's forward and backward pass as one CUDA graph, recorded once for each shape.

Python would need milliseconds to launch the hundreds of kernels one by one. A graph reads and
writes fixed places in memory. Those belong to this module: what it returns is a copy.
"""

import contextlib
import copy
import inspect
import logging
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from ..autograd import Tensor, is_recording, watchers
from ..backend import Array, ArrayModule, cupy, generator, setting
from ..backend.random import draw_keys, drawing_from
from ..backend.rehearsal import rehearsal
from ..backend.twins import plain, twin
from ..nn.module import Module, differentiate, members
from .cublas import capturable_products
from .packing import are_alike, pack, unpack

MAX_GRAPHS = 256  # for each model; the least recently used one makes room
MAX_KEYS = 512  # dropout masks in a step
MEMORY_SHARE = 0.3  # of the GPU's; no graph is added once they hold more
SIMPLE = int, float, str, type(None), np.generic


class Graph:
    """One recording, with its inputs. While it is made, it is the backend's `Rehearsal`."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        ends = np.cumsum([x.size for x in arrays]).tolist()
        self.feed = cupy().empty(ends[-1] + MAX_KEYS, np.int64)
        *parts, self.keys = cupy().split(self.feed, ends)
        self.inputs = [part.reshape(x.shape) for part, x in zip(parts, arrays)]
        self.key_count, self.has_gradient = 0, [True]
        self.constants: list[Array] = []
        self.tests: list[tuple[int, Callable[[Array], None]]] = []
        self.outside = cupy().cuda.get_current_stream(), cupy().cuda.get_allocator()
        self.recording: Any = None

    def upload(self, constant: Array) -> Array:
        with self.outside[0], cupy().cuda.using_allocator(self.outside[1]):
            self.constants.append(cupy().asarray(constant))
        return self.constants[-1]

    def key(self) -> Array:
        self.key_count += 1
        return self.keys[self.key_count - 1]

    def check(self, array: Array, test: Callable[[Array], None]) -> None:
        self.tests.append((list(map(id, self.inputs)).index(id(array)), test))

    def launch(self, arrays: Sequence[Array]) -> None:
        for i, test in self.tests:
            test(arrays[i])
        feed = np.concatenate([*(x.ravel() for x in arrays), draw_keys(self.key_count)])
        self.feed[: len(feed)].set(feed.astype(np.int64, copy=False))
        self.recording.launch(cupy().cuda.get_current_stream())


class Stage:
    """A model's graphs. They never run at once, so they share their memory."""

    def __init__(self, weights: list[Tensor], parameters: list[Tensor]) -> None:
        xp, self.weights, self.parameters = cupy(), weights, parameters
        self.shapes, self.dtype = tuple(p.shape for p in parameters), weights[0].dtype
        self.values = xp.empty(sum(x.size for x in weights), self.dtype)
        self.gradients = xp.zeros(sum(p.size for p in parameters), self.dtype)
        self.loss, self.stream = xp.empty((), self.dtype), xp.cuda.Stream(non_blocking=True)
        self.graphs: dict[Any, Graph | None] = {}  # None where recording failed
        self.last_miss = None
        blocks: list[Any] = []

        def lasting(size: int) -> Any:
            """A pool that runs short frees its idle blocks, which older graphs still use."""
            if not _fits(blocks, size):
                raise MemoryError("the graphs have used up their share of the GPU")
            blocks.append(xp.cuda.MemoryPointer(xp.cuda.Memory(size), 0))
            return blocks[-1]

        self.blocks, self.pool = blocks, xp.cuda.MemoryPool(lasting)

    def has_room(self, key: Any) -> bool:
        """When full, only a shape that comes twice running takes the place of another."""
        repeated, self.last_miss = key == self.last_miss, key
        if not _fits(self.blocks, 0):
            return False
        if len(self.graphs) >= MAX_GRAPHS and repeated:
            del self.graphs[next(iter(self.graphs))]
        return len(self.graphs) < MAX_GRAPHS

    @contextlib.contextmanager
    def capturing(self, graph: Graph) -> Iterator[None]:
        own = [x.data for x in self.weights]
        views = unpack(self.values, tuple(x.shape for x in own))
        with capturable_products(self.stream), self.stream, setting(rehearsal, graph):
            self.stream.begin_capture()
            try:
                for x, view in zip(self.weights, views):
                    x.adopt(view)
                with cupy().cuda.using_allocator(self.pool.malloc):
                    yield
            finally:
                for x, array in zip(self.weights, own):
                    x.adopt(array)
                graph.recording = self.stream.end_capture()

    def record(self, arrays: Sequence[Array], run: Callable[[list[Array]], list[Array]]) -> Graph:
        graph, state = Graph(arrays), generator().bit_generator.state
        with self.capturing(graph):
            graph.inputs = [x.astype(y.dtype, copy=False) for x, y in zip(graph.inputs, arrays)]
            results = run(graph.inputs)
            for place, x in zip([self.loss, *unpack(self.gradients, self.shapes)], results):
                if x is not None:
                    place[...] = x
        if generator().bit_generator.state != state:
            raise ValueError("the loss draws random numbers on the host")
        graph.has_gradient = [x is not None for x in results]
        return graph

    def replay(self, graph: Graph, arrays: Sequence[Array], count: int) -> list[Array]:
        self.values[...] = pack([x.data for x in self.weights])
        graph.launch(arrays)
        results = self.loss / count, *unpack(self.gradients / count, self.shapes)
        return [x if wanted else None for x, wanted in zip(results, graph.has_gradient)]


_stages: weakref.WeakKeyDictionary[Module, Stage] = weakref.WeakKeyDictionary()


def may_replay(model: Module, parameters: list[Tensor], loss: Any, *job: Any) -> bool:
    are_ids = [type(x) is np.ndarray and x.dtype.kind in "biu" for x in job[0]]
    return bool(are_ids) and all(are_ids) and is_recording() and not watchers()


@twin(of=differentiate, device="gpu", when=may_replay)
def differentiate_by_replay(
    xp: ArrayModule, model: Module, parameters: list[Tensor], loss: Any, *job: Any
) -> list[Array]:
    def eagerly(arrays: Sequence[Array], count: int = 1) -> list[Array]:
        return plain(differentiate)(xp, model, parameters, loss, arrays, settings, count)

    (arrays, settings, count), found = job, [x for _, x, *_ in members(model, set())]
    weights = list(dict.fromkeys([*parameters, *(x for x in found if isinstance(x, Tensor))]))
    try:  # a graph holds the shapes and every setting, such as a dropout rate, as constants
        modules = tuple((type(x), _frozen(vars(x))) for x in found if isinstance(x, Module))
        key = loss, _frozen(settings), tuple((x.shape, x.dtype) for x in arrays), modules
        hash(key)
    except TypeError:
        return eagerly(arrays, count)
    if not are_alike([x.data for x in weights]):
        return eagerly(arrays, count)
    stage = _stages.get(model)
    cast = [*map(id, weights), len(parameters), weights[0].dtype]
    if not stage or cast != [*map(id, stage.weights), len(stage.parameters), stage.dtype]:
        stage = _stages[model] = Stage(weights, parameters)

    if key in stage.graphs:
        graph = stage.graphs[key] = stage.graphs.pop(key)
        return stage.replay(graph, arrays, count) if graph else eagerly(arrays, count)

    before = copy.deepcopy(generator())
    expected = eagerly(arrays, count)
    if stage.has_room(key):
        stage.graphs[key] = None
        try:
            with drawing_from(before):
                graph = stage.record(arrays, eagerly)
                if not _agree(stage.replay(graph, arrays, count), expected):
                    raise ValueError("its results differ")
            stage.graphs[key] = graph
        except Exception as error:
            if not any(stage.graphs.values()):
                stage.pool.free_all_blocks()
                stage.blocks.clear()
            logging.getLogger("minicnn").debug(f"this step cannot be replayed: {error!r}")
    return expected


def _fits(blocks: list[Any], more: int) -> bool:
    return sum(x.mem.size for x in blocks) + more <= MEMORY_SHARE * cupy().cuda.Device().mem_info[1]


def _frozen(x: Any) -> Any:
    """A key for a setting's value. Modules and tensors are keyed elsewhere."""
    if isinstance(x, (Module, Tensor)):
        return id(x)
    if isinstance(x, (dict, list, tuple, deque)):
        return tuple(
            (key, _frozen(y)) for key, y in (x.items() if isinstance(x, dict) else enumerate(x))
        )
    is_fixed = is_dataclass(x) and isinstance(x, Hashable) or inspect.isroutine(x)
    if is_fixed or isinstance(x, SIMPLE):
        return x
    raise TypeError(f"a {type(x).__name__} could change unnoticed")


def _agree(replayed: list[Array], expected: list[Array]) -> bool:
    """But for the order of atomic sums. The loss comes first, and has a scale of its own."""
    if [x is None for x in replayed] != [x is None for x in expected]:
        return False
    pairs = [(a, b) for a, b in zip(replayed, expected) if b is not None]
    packed = (map(pack, zip(*part)) for part in (pairs[:1], pairs[1:]))
    return all(abs(a - b).max() <= 1e-4 * abs(b).max() for a, b in packed)
