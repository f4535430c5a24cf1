"""torch's lazy tensors, for `instantiate_device_type_tests(..., include_lazy=True)`."""

import contextlib
import functools

from devtest.hardware.backend import Backend, Policy


class LazyBackend(Backend):
    name = "lazy"
    opt_in = True

    def around_case(self, policy: Policy) -> contextlib.AbstractContextManager[object]:
        _start()
        return contextlib.nullcontext()


@functools.cache
def _start() -> None:
    """torch refuses a second call."""
    import torch._lazy.ts_backend

    torch._lazy.ts_backend.init()
