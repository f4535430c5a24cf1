"""Each configuration of a Triton autotuner in turn. Which is the fastest depends on the GPU, and on chance."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from devtest.checker.call import Call
from devtest.checker.results import CheckFailure
from devtest.operators import reachable
from devtest.operators.declaration import Declaration
from devtest.operators.sizes.choices import describe
from devtest.operators.tester import Aspect, Tester

_MODULE = "triton.runtime.autotuner"
# Each is compiled.
_MOST_CONFIGURATIONS = 64


@dataclass
class _Choice:
    """Makes every autotuner take the same place in its list, or its last."""

    place: int
    longest: int = 0
    taken: dict[str, Any] = field(default_factory=dict)

    @contextlib.contextmanager
    def forced(self) -> Iterator[None]:
        autotuner = sys.modules[_MODULE].Autotuner
        run = autotuner.run

        def run_with_one(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            kernel.nargs = dict(zip(kernel.arg_names, args, strict=False))
            offered = list(kernel.prune_configs(kwargs))
            self.longest = max(self.longest, len(offered))
            chosen = self.taken[kernel.base_fn.__name__] = offered[min(self.place, len(offered) - 1)]
            with mock.patch.object(kernel, "configs", [chosen]):
                return run(kernel, *args, **kwargs)

        with mock.patch.object(autotuner, "run", run_with_one):
            yield


def _run(tester: Tester) -> None:
    __tracebackhide__ = True
    # Past the largest usual tile, and no multiple of any.
    chosen = [tester.declaration.typical, *tester.sizes.right_around(264, step=16)]
    for place in range(_MOST_CONFIGURATIONS):
        choice = _Choice(place)
        try:
            with choice.forced():
                for sizes in chosen:
                    # One that needs more shared memory than this GPU has raises, and would never be picked.
                    what = f"configuration {place} at {describe(sizes)}"
                    tester.attempt(what, tester.check_at(sizes), any_error_refuses=True)
        except CheckFailure as failure:
            lines = (f"\n  config:  {name} with {config}" for name, config in choice.taken.items())
            failure.args = (str(failure) + "".join(lines),)
            raise
        if place + 1 >= choice.longest:
            return
    tester.leave_out(f"configurations past the first {_MOST_CONFIGURATIONS}", "compiling them takes too long")


def _why_not(declaration: Declaration, call: Call, device: str) -> str | None:
    if _MODULE in sys.modules and reachable.reaches(declaration.op, sys.modules[_MODULE].Autotuner):
        return None
    return "it launches no kernel through triton.autotune"


ASPECT = Aspect("autotuning", _run, _why_not)
