import os

import pytest
from hypothesis import HealthCheck, settings

import minicnn as mc
from minicnn.backend import rows

from .backend import stand_in
from .support import toy_pairs

common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **common)
settings.register_profile("unshrunk", settings.get_profile("quick"), phases=["generate"])
settings.register_profile("thorough", max_examples=500, **common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_addoption(parser):
    about = "where tensors live; stand-in is a strict imitation of CuPy that needs no GPU"
    parser.addoption("--device", choices=["cpu", "gpu", "stand-in"], default="cpu", help=about)


def pytest_configure(config):
    os.environ["MINICNN_DEVICE"] = "cpu" if config.option.device == "cpu" else "gpu"
    if config.option.device == "stand-in":
        stand_in.install()


def pytest_runtest_setup(item):
    device = item.config.option.device
    if device != "cpu" and item.get_closest_marker("cpu_only"):
        pytest.skip("for the CPU only")
    if device == "cpu" and item.get_closest_marker("gpu_only"):
        pytest.skip("needs --device gpu or --device stand-in")


@pytest.fixture(autouse=True)
def _seed():
    mc.seed(0)


@pytest.fixture(params=["numba", "arrays"])
def kernels(request, monkeypatch):
    """Runs a test on the compiled kernels, and again on their array definitions."""
    if request.param == "numba":
        pytest.importorskip("numba")
    else:
        monkeypatch.setattr(rows, "_numba_twins", lambda: None)


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    """The folder of a model that has learned the toy language. Tests only read it."""
    folder = tmp_path_factory.mktemp("toy") / "model"
    mc.train(toy_pairs(2000), toy_pairs(50, seed=1), folder, "tiny", max_length=30)
    return folder
