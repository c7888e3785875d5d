"""A strict imitation of CuPy on NumPy, so that the GPU paths run without a GPU.

It has only names that CuPy has, refuses host arrays and `where=` as CuPy does, refuses silent
copies to the host, wraps indices that are out of range, and counts the waits for the device.
It cannot show the order of atomic additions, waits inside CuPy, or speed.
"""

import sys
import types

import numpy as np
import scipy.special

FUNCTIONS = """add arange ascontiguousarray broadcast_to concatenate copyto divide empty empty_like
    exp full isinf isnan log may_share_memory ones ones_like sign split sqrt square stack subtract
    tanh where zeros zeros_like""".split()  # noqa: SIM905
METHODS = """argmax astype copy dot fill max mean ravel reshape squeeze sum swapaxes take transpose
    view __abs__ __neg__ __invert__ __dlpack__ __dlpack_device__""".split()  # noqa: SIM905
METHODS += [f"__{name}__" for name in ("lt", "le", "gt", "ge", "eq", "ne", "matmul")]
METHODS += [
    f"__{form}{name}__"
    for name in ("add", "sub", "mul", "truediv", "pow")
    for form in ("", "r", "i")
]
PROPERTIES = ["T", "mT", "dtype", "flags", "itemsize", "nbytes", "ndim", "real", "shape", "size"]
WAITING = ["item", "__bool__", "__float__", "__int__"]
waits = []


class DeviceArray:
    __cuda_array_interface__ = __array_ufunc__ = __hash__ = None

    def __init__(self, array):
        self.values = np.asarray(array)

    def __array__(self, *_, **__):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def get(self):
        waits.append("get")
        return self.values.copy()

    def __len__(self):
        return len(self.values)

    def __iter__(self):
        return map(DeviceArray, self.values)

    def __getitem__(self, key):
        return DeviceArray(self.values[self._key(key)])

    def __setitem__(self, key, value):
        self.values[self._key(key)] = unwrap(value)

    def _key(self, key):
        parts = [getattr(part, "values", part) for part in (key if type(key) is tuple else [key])]
        kinds = [np.asarray(part).dtype.kind if np.ndim(part) else None for part in parts]
        if "b" in kinds:
            waits.append("a boolean index")
        elif kinds[:1] == ["i"] and len(self):
            parts[0] = np.mod(parts[0], len(self))
        return tuple(parts)


def unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a NumPy array met a device array")
    if isinstance(value, (list, tuple)):
        return type(value)(map(unwrap, value))
    return value.values if isinstance(value, DeviceArray) else value


def wrap(value):
    if isinstance(value, list):
        return list(map(wrap, value))
    return DeviceArray(value) if isinstance(value, (np.ndarray, np.generic)) else value


def on_device(function, waiting=False):
    def call(*arguments, **options):
        if {"where", "initial"} & options.keys() and function is not np.copyto:
            raise TypeError("CuPy has no where= or initial=")
        waits.extend([function.__name__] * waiting)
        return wrap(function(*unwrap(arguments), **{k: unwrap(v) for k, v in options.items()}))

    return call


for name in METHODS + WAITING:
    setattr(DeviceArray, name, on_device(getattr(np.ndarray, name), name in WAITING))
for name in PROPERTIES:
    setattr(DeviceArray, name, property(lambda self, name=name: wrap(getattr(self.values, name))))


def module(name, **members):
    made = types.ModuleType(name)
    vars(made).update(members)
    return made


def default_rng(seed):
    return types.SimpleNamespace(random=on_device(np.random.default_rng(seed).random))


cupy = module(
    "cupy",
    **{name: on_device(getattr(np, name)) for name in FUNCTIONS},
    array=lambda x: DeviceArray(np.array(getattr(x, "values", x))),
    asarray=lambda x, *dtype: x if isinstance(x, DeviceArray) else DeviceArray(np.array(x, *dtype)),
    finfo=np.finfo,
    int64=np.int64,
    is_available=lambda: True,
    random=module("random", default_rng=default_rng),
)
cupy.add.at = lambda array, key, values: np.add.at(array.values, array._key(key), unwrap(values))


@on_device
def gather_dot(x, table, ids, out):
    out[...] = np.einsum("th,tjh->tj", x, table[ids])


@on_device
def gather_sum(weights, table, ids, out):
    out[...] = np.einsum("tj,tjh->th", weights, table[ids])


@on_device
def scatter_sum(weights, x, ids, out, *_share):
    np.add.at(out, ids, weights[:, :, None] * x[:, None])


def install():
    """The real kernels are too slow to simulate here: test_gpu_kernels.py runs them."""
    sys.modules["cupy"] = cupy
    sys.modules["cupyx.scipy.special"] = module("special", ndtr=on_device(scipy.special.ndtr))
    sys.modules["minicnn.backend.rows_cupy"] = sys.modules[__name__]
