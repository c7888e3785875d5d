import contextlib
import os

import pytest
from hypothesis import HealthCheck, Phase, settings
from threadpoolctl import threadpool_limits

import minicnn as mc

from .support import toy_pairs

# The workers that pytest starts next have a core each, where a BLAS's threads would only wait.
os.environ["OMP_NUM_THREADS"] = "1"

common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **common)
settings.register_profile("unshrunk", settings.get_profile("quick"), phases=[Phase.generate])
settings.register_profile("thorough", max_examples=500, **common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "gpu"], default="cpu", help="where tensors live")


def pytest_configure(config):
    os.environ["MINICNN_DEVICE"] = config.option.device


def pytest_runtest_setup(item):
    device = item.config.option.device
    if device != "cpu" and item.get_closest_marker("cpu_only"):
        pytest.skip("for the CPU only")
    if device == "cpu" and item.get_closest_marker("gpu_only"):
        pytest.skip("needs --device gpu")


@pytest.fixture(autouse=True)
def _seed():
    mc.seed(0)


@pytest.fixture
def two_threads():
    with threadpool_limits(2):
        yield


@pytest.fixture(params=["numba", "arrays"])
def kernels(request):
    """Runs a test with Numba's twins, and again with NumPy's."""
    if request.param == "numba":
        pytest.importorskip("numba")
    elif request.config.option.device != "cpu":
        pytest.skip("a GPU has one set of kernels")
    with mc.accel.without_numba() if request.param == "arrays" else contextlib.nullcontext():
        yield


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    """The folder of a model that has learned the toy language. Tests only read it."""
    folder = tmp_path_factory.mktemp("toy") / "model"
    mc.train(toy_pairs(2000), toy_pairs(50, seed=1), folder, "tiny", max_length=30, device="cpu")
    return folder
