"""Captures the operator and its backward pass in a CUDA graph, and replays that on new data."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import torch

from devtest.checker import diagnosis
from devtest.checker.call import Call
from devtest.checker.execution.executor import Invoke, Setup
from devtest.checker.execution.harness import Harness, Trial
from devtest.checker.inputs.patterns import ORDINARY
from devtest.checker.memory.guarded import Guarded
from devtest.checker.results import Bug, Finding
from devtest.checker.session import Probe, Session
from devtest.checker.specs import BACKWARD
from devtest.hardware import sanitizers
from devtest.operators import wrapping
from devtest.operators.declaration import Declaration
from devtest.operators.sizes.choices import describe
from devtest.operators.tester import Aspect, Tester

_REPLAYS = 4
# What torch and CUDA say of an operator that waits for the device, or allocates around torch.
_CANNOT_BE_CAPTURED = re.compile(
    r"synchronizing CUDA operation|not permitted when stream is capturing|during CUDA graph capture"
)

Outputs = dict[str, torch.Tensor]


@contextlib.contextmanager
def _without_waiting() -> Iterator[None]:
    """Makes a wait raise before the capture, which it would leave broken."""
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)


@dataclass
class CudaGraph:
    """All that this aspect asks of the device."""

    device: torch.device

    @functools.cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.device)

    def warm_up(self, invoke: Invoke) -> Outputs:
        """On the stream of the capture, for which libraries may set up a workspace."""
        with torch.cuda.stream(self._stream), _without_waiting():
            return invoke()

    def capture(self, invoke: Invoke) -> tuple[Outputs, Callable[[], None]]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self.device), torch.cuda.graph(graph, stream=self._stream):
            outputs = invoke()
        return outputs, graph.replay


@dataclass
class _Replay:
    """Captures at its first call. The Checker loads each run's data at the same addresses."""

    graph: CudaGraph
    captured: list[tuple[Outputs, Callable[[], None]]] = field(default_factory=list)

    def __call__(self, invoke: Invoke, buffers: Mapping[str, Guarded]) -> Outputs:
        if not self.captured:
            self.captured.append(self.graph.capture(invoke))
        ((outputs, replay),) = self.captured
        replay()
        return outputs


def _run(tester: Tester) -> None:
    __tracebackhide__ = True
    if not sanitizers.allows_cuda_graphs():
        tester.leave_out("all of it", f"torch cannot capture a graph under {sanitizers.active()}")
        return
    search = tester.sizes
    # A long axis may be split, with a workspace or a counter that a replay must reset.
    for sizes in (tester.declaration.typical, *search.right_around(33), *search.quick_along_each(4097)):
        check = tester.check_at(sizes, Probe("graph", _probe))
        # In a replay nothing tells a write by the forward pass from one by the backward.
        if check.options.overwrites_upstream or any(x.overwritten_in == BACKWARD for x in check.call.inputs.values()):
            tester.leave_out("the backward pass", "it overwrites its arguments")
            check = wrapping.frozen(check)
        try:
            tester.attempt(f"a graph at {describe(sizes)}", check)
        except _NotCapturable as error:
            tester.refuse("capture", str(error))
            return


class _NotCapturable(Exception):
    pass


def _probe(session: Session) -> None:
    graph = CudaGraph(session.call.device)
    warm_up = Setup(wrapper=lambda invoke, _: graph.warm_up(invoke), note="another stream", guards_allocations=False)
    replay = Setup(wrapper=_Replay(graph), note="a replayed graph", guards_allocations=False)
    _require(session, session.harness.trial(session.first, warm_up), diagnosis.diagnose)
    # The capture sees data too, so that a value which it takes to the host is stale in the replays.
    for draw in (session.first, *(session.harness.draw(ORDINARY) for _ in range(_REPLAYS))):
        _require(session, session.harness.trial(draw, replay), _diagnose)


def _require(session: Session, trial: Trial, diagnose: Callable[[Harness, Trial], Finding]) -> None:
    error: BaseException | None = trial.outcome.error
    # The error that ends a broken capture hides the one that broke it.
    while error is not None:
        if _CANNOT_BE_CAPTURED.search(str(error)):
            raise _NotCapturable(f"{type(error).__name__}: {error}")
        error = error.__context__
    session.accept(trial, diagnose)


def _diagnose(harness: Harness, trial: Trial) -> Finding:
    found = diagnosis.evident(trial)
    if found and not trial.outcome.is_fault:
        return found
    cause = (
        "It is right when it is called, and wrong when a graph of it is replayed. Look for work on another stream "
        "than the current one, a value that the host works out, or a counter or workspace that only the host resets."
    )
    symptom = found.text.splitlines()[0] if found else trial.mismatch.text if trial.mismatch else ""
    return Finding(Bug.GRAPH_REPLAY, f"{symptom}\n{cause}")


def _why_not(declaration: Declaration, call: Call, device: str) -> str | None:
    return None if device == "cuda" else f"{device} has no CUDA graphs"


ASPECT = Aspect("graph", _run, _why_not, may_break_device=True)
