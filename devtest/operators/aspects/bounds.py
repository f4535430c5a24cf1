"""Each tensor against a page that is not its own, so that an access outside it shows even if nothing uses it."""

import dataclasses
import functools

import torch

from devtest.checker import diagnosis
from devtest.checker.call import Call
from devtest.checker.execution.executor import Invoke, Setup
from devtest.checker.execution.harness import Harness, Trial
from devtest.checker.memory.layouts import MISALIGNED
from devtest.checker.results import Bug, Finding
from devtest.checker.session import Found, Probe, Session
from devtest.hardware import sanitizers
from devtest.operators import wrapping
from devtest.operators.declaration import Declaration
from devtest.operators.memory import placing
from devtest.operators.memory.address_range import Unavailable
from devtest.operators.sizes.choices import describe
from devtest.operators.sizes.search import CHEAP
from devtest.operators.tester import Aspect, Tester

_SAVED = "a tensor that it saved for the backward pass"
_VECTOR = 16
_ALLOCATORS_ALIGNMENT = {"cpu": 64, "cuda": 256}
_ADVICE = "The value may go unused, but the access faults when the tensor lies at the edge of its memory. Mask it."


def _run(tester: Tester) -> None:
    __tracebackhide__ = True
    if sanitizers.checks_bounds(tester.device.type):
        tester.leave_out("all of it", f"{sanitizers.active()} checks the bounds of every tensor")
        return
    search = tester.sizes
    # At 33 a tile is cut short. At 40 and 384 the tensor also ends on an aligned address, with no padding after it.
    chosen = [search.small, *search.right_around(33), *search.right_around(40, 8), *search.quick_along_each(384)]
    if search.elements(tester.declaration.typical) <= 4 * CHEAP:
        chosen.append(tester.declaration.typical)
    try:
        for words, sizes in {describe(sizes): sizes for sizes in chosen}.items():
            tester.attempt(words, tester.check_at(sizes, Probe("bounds", _probe)))
    except Unavailable as error:
        tester.leave_out("all of it", str(error))


def _probe(session: Session) -> None:
    whole = _ALLOCATORS_ALIGNMENT[session.call.device.type]
    for name, spec in wrapping.tensors_of(session.call).items():
        # As tight as a vector load allows, unless the operator needs the alignment of a new tensor.
        may_be_a_view = spec.layouts is None or MISALIGNED in spec.layouts
        if not (may_be_a_view and _try(session, name, placing.AgainstPage(True, _VECTOR), may_refuse=True)):
            _try(session, name, placing.AgainstPage(True, whole))
        _try(session, name, placing.AgainstPage(False, whole))
    for at_end in (True, False) if session.call.upstream else ():
        _try(session, _SAVED, placing.AgainstPage(at_end, whole))


def _with_saved_tensors_moved(allocator: placing.AgainstPage, invoke: Invoke, _: object) -> dict[str, torch.Tensor]:
    """What the backward pass reads beside the arguments: a row's mean, a log of sums, the result."""

    def move(tensor: torch.Tensor) -> torch.Tensor:
        is_whole = type(tensor) is torch.Tensor and tensor.layout == torch.strided and tensor.is_contiguous()
        if not is_whole or not 0 < tensor.nbytes == tensor.untyped_storage().nbytes():
            return tensor.detach()
        memory, start = allocator(tensor.nbytes, tensor.device)
        return memory[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape).copy_(tensor.detach())

    # Only as it is read, since a kernel may fill a tensor after it has been saved.
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, move):
        return invoke()


def _try(session: Session, name: str, allocator: placing.AgainstPage, may_refuse: bool = False) -> bool:
    side = "past the end" if allocator.at_end else "before the start"
    setup = Setup(allocators={name: allocator}, note=f"nothing mapped {side} of {name}")
    if name == _SAVED:
        setup = Setup(wrapper=functools.partial(_with_saved_tensors_moved, allocator), note=setup.note)
    trial = session.harness.trial(session.first, setup)
    if where := allocator.stray_access():
        text = f"The operator touches memory {where} of {name}.\n{_ADVICE}"
        raise Found(Finding(Bug.OUT_OF_BOUNDS_READ, text), trial)
    # torch.func does not allow hooks on saved tensors.
    if (may_refuse and trial.is_refused) or (name == _SAVED and trial.outcome.error and not trial.outcome.is_fault):
        return False
    session.accept(trial, functools.partial(_diagnose, f"{side} of {name}"))
    return True


def _diagnose(where: str, harness: Harness, trial: Trial) -> Finding:
    found = diagnosis.diagnose(harness, trial)
    if not trial.outcome.is_fault:
        return found
    text = f"The operator touches memory {where}.\n{_ADVICE}\n{found.text.splitlines()[0]}"
    return dataclasses.replace(found, bug=Bug.OUT_OF_BOUNDS_READ, text=text)


def _why_not(declaration: Declaration, call: Call, device: str) -> str | None:
    return None if device in placing.DEVICES else f"devtest cannot map pages on {device}"


ASPECT = Aspect("bounds", _run, _why_not, may_break_device=True)
