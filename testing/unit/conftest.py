import os

import pytest

from devtest import settings, this_process
from devtest.hardware import registry
from devtest.hardware.cuda import CudaBackend
from testing import pretend_gpu as pretend

# These tests run Triton kernels on the CPU. Triton reads this when it is first imported.
os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def use_settings(monkeypatch):
    """Gives each test default settings, whatever this run's are, and a function that sets others."""
    monkeypatch.setattr(settings, "_current", settings.Settings())
    monkeypatch.setattr(this_process, "runner", this_process.Runner())
    return lambda **fields: settings.use(settings.Settings(**fields))


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    for table in ("_backends", "_terms", "_probes"):
        monkeypatch.setattr(registry, table, dict(getattr(registry, table)))
    yield
    registry.fact.cache_clear()
    registry.problem.cache_clear()


@pytest.fixture
def pretend_gpu():
    return pretend.install


@pytest.fixture
def no_gpu():
    class NoGpu(CudaBackend):
        def is_present(self):
            return False

        def problem(self):
            return "there is none"

    registry.register_backend(NoGpu)
