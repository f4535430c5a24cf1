"""A NaN input reaches the outputs that truly depend on it, and no others. An index stays in range."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import torch

from devtest.checker import diagnosis
from devtest.checker.call import Call, Tensors
from devtest.checker.elements import wide, widened
from devtest.checker.execution.executor import Setup
from devtest.checker.execution.harness import Trial
from devtest.checker.memory.poison import Fill
from devtest.checker.reference import expected_for
from devtest.checker.results import Bug, Finding
from devtest.checker.session import Found, Probe, Session
from devtest.checker.specs import Input
from devtest.operators import wrapping
from devtest.operators.declaration import Declaration
from devtest.operators.sizes.choices import describe
from devtest.operators.tester import Aspect, Tester
from devtest.tensors import is_integral
from devtest.tensors.formats import FLOAT_FORMATS

_INDEX_DTYPES = (torch.int32, torch.int64, torch.uint32)
# These take the NaN's place, to see which outputs move: enough to win or lose any comparison, and a nudge.
_STAND_INS = (30.0, -30.0, 0.375)


def _inputs(call: Call) -> list[str]:
    """Data that was given, such as a table of sines, is a part of the operator."""
    return [name for name, spec in call.inputs.items() if not is_integral(spec.dtype) and spec.data is None]


def _run(tester: Tester) -> None:
    __tracebackhide__ = True
    # A long axis has a second block, whose partial result is merged by other code.
    for sizes in (*tester.sizes.right_around(33), *tester.sizes.quick_along_each(1025)):
        for name in _inputs(tester.check_at(sizes).call):
            check = tester.check_at(sizes, Probe("nan", functools.partial(_probe, name)))
            tester.attempt(f"NaN in {name} at {describe(sizes)}", wrapping.frozen(check))


def _probe(name: str, session: Session) -> None:
    inputs = session.first.inputs
    if not inputs[name].numel() or (ordinary := _answers(session, inputs)) is None:
        return
    places = dict(_places(inputs[name]))
    moved: dict[str, list[Tensors]] = {}
    for words, where in places.items():
        answers = (
            _answers(session, _with(inputs, name, where, value)) for value in _stand_ins(session.call.inputs[name])
        )
        moved[words] = [each for each in answers if each and _have_same_shapes(each, ordinary)]
    without_nan = [ordinary, *(each for answers in moved.values() for each in answers)]
    for words, where in places.items():
        draw = dataclasses.replace(session.first, inputs=_with(inputs, name, where, math.nan))
        if not moved[words] or (expected := _reference(session, draw.inputs)) is None:
            continue
        setup = Setup(Fill.MODEST, note=f"NaN in {words} of {name}")
        trial = Trial(draw, setup, session.harness.run(draw, setup), None)
        if found := diagnosis.evident(trial):
            raise Found(found, trial)
        if not _have_same_shapes(trial.outcome.outputs, ordinary):
            continue
        for text in _objections(session.call, trial.outcome.outputs, expected, [ordinary, *moved[words]], without_nan):
            raise Found(Finding(Bug.SPECIAL_VALUES, f"With NaN in {words} of {name}, {text}"), trial)


def _places(values: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    flat = torch.arange(values.numel(), device=values.device).view(values.shape)
    yield "the last element", flat == values.numel() - 1
    if values.numel() > 1:
        yield "the first element", flat == 0
        yield "one element", flat == values.numel() * 3 // 7
        yield "every element", flat >= 0
    if values.ndim > 1:
        yield "the first row", flat < values.shape[-1]


def _stand_ins(spec: Input) -> set[float]:
    least, greatest = FLOAT_FORMATS[spec.dtype].held_between(*spec.range)
    return {min(max(value, least), greatest) for value in _STAND_INS}


def _with(inputs: Tensors, name: str, where: torch.Tensor, value: float) -> Tensors:
    return {**inputs, name: wide(inputs[name]).masked_fill(where, value).to(inputs[name].dtype)}


def _reference(session: Session, inputs: Tensors) -> Tensors | None:
    """Its answers, without those that it leaves to `verify`. None if it rejects these inputs."""
    call = session.call
    try:
        answers = expected_for(call, {name: widened(tensor, call.reference_device) for name, tensor in inputs.items()})
    except (ArithmeticError, AssertionError, LookupError, RuntimeError, ValueError):
        return None
    return {name: answer for name, answer in answers.items() if answer is not None}


def _answers(session: Session, inputs: Tensors) -> Tensors | None:
    """The reference's, and where it has none the operator's own."""
    assert session.harness.baseline is not None
    answers = _reference(session, inputs)
    if answers is None or answers.keys() >= session.harness.baseline.outcome.outputs.keys():
        return answers
    outcome = session.harness.run(dataclasses.replace(session.first, inputs=inputs), Setup(Fill.MODEST))
    return None if outcome.error else {**outcome.outputs, **answers}


def _have_same_shapes(one: Tensors, other: Tensors) -> bool:
    return all(name in other and other[name].shape == tensor.shape for name, tensor in one.items())


def _objections(
    call: Call, outputs: Tensors, expected: Tensors, nearby: Sequence[Tensors], without_nan: Sequence[Tensors]
) -> Iterator[str]:
    """`nearby` has the answers on ordinary values, then with each stand-in where the NaN is."""
    chooses = False
    for name, actual in outputs.items():
        right = [each[name] for each in (*without_nan, expected) if name in each and each[name].shape == actual.shape]
        if actual.numel() and actual.dtype in _INDEX_DTYPES and (length := _indexed_length(call, right)):
            chooses = True
            yield from _bad_indices(call, name, actual, right, length)
    for name, actual in outputs.items():
        if is_integral(actual.dtype) or name not in expected or expected[name].shape != actual.shape:
            continue
        ordinary, *others = (wide(each[name]) for each in nearby)
        depends = torch.stack([~torch.isclose(x, ordinary, 1e-5, 1e-9, equal_nan=True) for x in others]).any(0)
        is_number, answer = wide(actual).isfinite(), wide(expected[name])
        # Where a NaN ranks among numbers is the kernel's choice, so one that chooses may pass it over.
        if not chooses and (place := _first(call, name, depends & answer.isnan() & is_number)):
            hint = "fmaxf, fminf, tl.maximum and a comparison that picks a branch all drop a NaN."
            yield f"{place} is a number, although it depends on that input and the reference gives NaN.\n{hint}"
        if place := _first(call, name, ~depends & answer.isfinite() & wide(actual).isnan()):
            hint = "Look for a mask that is multiplied or added, where it should select: 0 times NaN is NaN."
            yield f"{place} is NaN, although it does not depend on that input.\n{hint}"


def _indexed_length(call: Call, right: Sequence[torch.Tensor]) -> int | None:
    """The length of the shortest axis, or whole input, that all the right answers could be places in."""
    values = torch.stack([each.long() for each in right])
    lengths = (length for spec in call.inputs.values() for length in (*spec.shape, math.prod(spec.shape)))
    greatest = int(values.max())
    return min((length for length in lengths if length > greatest), default=None) if values.min() >= -1 else None


def _bad_indices(
    call: Call, name: str, actual: torch.Tensor, right: Sequence[torch.Tensor], length: int
) -> Iterator[str]:
    def repeats(indices: torch.Tensor) -> torch.Tensor:
        ordered, order = indices.long().sort()
        return torch.zeros_like(ordered, dtype=torch.bool).scatter(-1, order[..., 1:], ordered.diff() == 0)

    hint = "No comparison with a NaN is true, so a search may end on the index that it started with."
    outside = (actual.long() < min(0, *(int(each.min()) for each in right))) | (actual.long() >= length)
    if place := _first(call, name, outside):
        yield f"the index {place} is {int(actual.long()[outside][0])}, outside 0 to {length - 1}.\n{hint}"
    if (
        actual.ndim
        and not any(repeats(each).any() for each in right)
        and (place := _first(call, name, repeats(actual)))
    ):
        yield f"the index {place} is chosen twice in its row.\n{hint}"


def _first(call: Call, name: str, wrong: torch.Tensor) -> str | None:
    """Names the first of the elements that are marked, and defined."""
    if name in call.masks:
        wrong = wrong & call.masks[name].view(wrong.shape)
    if not wrong.any():
        return None
    return f"{name}{wrong.nonzero()[0].tolist() or ''}"


def _why_not(declaration: Declaration, call: Call, device: str) -> str | None:
    return None if _inputs(call) else "devtest draws no floating input"


ASPECT = Aspect("nan", _run, _why_not)
