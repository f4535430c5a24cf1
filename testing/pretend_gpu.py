"""A backend that stands in for CUDA on the CPU. It tests devtest's logic, never a kernel.

As a plugin, it takes its facts from the JSON in PRETEND_GPU, and does nothing without that.
"""

import contextlib
import json
import os

from devtest.hardware import registry
from devtest.hardware.cuda import CudaBackend
from devtest.hardware.gpus import VisibleGpu


def install(**facts):
    class PretendGpu(CudaBackend):
        policies = []  # noqa: RUF012
        broken = False

        def is_present(self):
            return True

        def problem(self):
            return facts.get("problem")

        def facts(self):
            return {"gpus": 1, "sm": 90, "gpu_memory": "80GB", "cudnn": 90100, "magma": True, **facts}

        def devices(self):
            return ["cpu"] * self.facts()["gpus"]

        def visible_gpus(self):
            return [VisibleGpu(str(index), name) for index, name in enumerate(facts.get("names", ()))]

        started_gpus = visible_gpus

        def keep_to(self, indices):
            self.leased = indices

        def free_memory(self):
            return 2**30

        def around_case(self, policy):
            self.policies.append(policy)
            return contextlib.nullcontext()

        def is_broken(self):
            return self.broken

    registry.register_backend(PretendGpu)
    return registry.backends()["cuda"]


if "PRETEND_GPU" in os.environ:
    install(**json.loads(os.environ["PRETEND_GPU"]))
