"""Which answers are right where an input holds a NaN, an infinity or a signed zero.

The reference's answer there is often an accident of how it is written: it multiplies a masked NaN by zero, or picks
one of several. Rerunning it with ordinary numbers in that place shows what the special value really decides.
"""

import dataclasses
import functools
import math

import torch

from devtest.checker.call import GRAD
from devtest.checker.elements import wide
from devtest.checker.inputs.patterns import Planted
from devtest.checker.tolerance.distances import rounded
from devtest.checker.tolerance.judged_output import JudgedOutput, Mismatch, describe_elements
from devtest.checker.tolerance.reference_reruns import Reruns
from devtest.tensors import is_integral

_HUGE, _TINY = 500.0, 2.0**-20


def _places(values: torch.Tensor, special: float) -> torch.Tensor:
    return values.isnan() if math.isnan(special) else values == special


def _answer_with(size: float, name: str, planted: Planted, reruns: Reruns, rising: bool = True) -> torch.Tensor | None:
    """The reference's, with distinct numbers of about `size` in place of the special ones."""

    def replace(values: torch.Tensor) -> torch.Tensor:
        ends = (size, 1.2 * size) if rising else (1.2 * size, size)
        ramp = torch.linspace(*ends, values.numel(), dtype=values.dtype, device=values.device).view(values.shape)
        return ramp.where(_places(values, planted.value), values)

    answer = reruns.with_changed_input(planted.input, replace).get(name)
    return None if answer is None else wide(answer)


def without_open_elements(output: JudgedOutput, planted: Planted, reruns: Reruns) -> JudgedOutput:
    """`output` with the reference's answer wherever its own is as good."""
    name, actual, expected = output.name, wide(output.actual), wide(output.expected)
    is_nan = math.isnan(planted.value)
    near = math.copysign(_HUGE if planted.value else _TINY, planted.value)
    sizes = (near, -near, 1, -1) if is_nan else (near, near if planted.value else -near)
    answers = [_answer_with(size, name, planted, reruns, rising=not place) for place, size in enumerate(sizes)]
    if not (others := [answer for answer in answers if answer is not None]):
        return output
    depends = functools.reduce(torch.logical_or, (answer != others[0] for answer in others))
    if output.expected.dtype == torch.int64 and planted.value != 0:
        # Of several positions that hold a NaN, or equal values, any will do.
        is_open = _is_a_pick(output, planted, reruns, others)
        if math.isinf(planted.value):
            is_open |= depends
        is_open &= (actual >= 0) & (actual < max(x.numel() for x in reruns.draw.inputs.values()))
    elif not is_nan:
        is_open = expected.isnan()  # inf - inf, 0 * inf or 0 / 0 in one way of writing it, and a limit in another
    else:
        room = 0 if is_integral(output.actual.dtype) else 2**-3
        usual = float(others[0].abs().nan_to_num(0, 0).mean())
        is_open = expected.isnan() & ~depends & ((actual - others[0]).abs() <= room * (others[0].abs() + usual))
        if name.endswith(GRAD):  # which branch a NaN takes, and how far it spreads on the way back
            is_open |= actual.isnan() | (depends & ~expected.isnan())
    return dataclasses.replace(
        output,
        defined=~is_open.view(-1) if output.defined is None else output.defined & ~is_open.view(-1),
        sample=output.sample[~is_open.view(-1)[output.sample]],
    )


def _is_a_pick(output: JudgedOutput, planted: Planted, reruns: Reruns, others: list[torch.Tensor]) -> torch.Tensor:
    """Where no number in that place gives the reference's answer, or it answers as if all were NaN."""
    expected = wide(output.expected)
    is_open = functools.reduce(torch.logical_and, (answer != expected for answer in others))
    all_nan = reruns.with_changed_input(planted.input, lambda x: x.fill_(math.nan)).get(output.name)
    return is_open if all_nan is None else is_open | (wide(all_nan) == expected)


def wrong_sign_of_zero(output: JudgedOutput, planted: Planted, reruns: Reruns) -> Mismatch | None:
    """A zero must have the reference's sign if that is also the sign of the results next to it, unlike in relu."""
    name, dtype = output.name, output.actual.dtype
    if is_integral(dtype) or dtype.is_complex or not output.expected.is_floating_point():
        return None
    actual, expected = wide(output.actual), wide(output.expected)
    wrong = (actual == 0) & (expected == 0) & (actual.signbit() != wide(rounded(expected, dtype)).signbit())
    if not wrong.any() or (near := _answer_with(math.copysign(_TINY, planted.value), name, planted, reruns)) is None:
        return None
    wrong &= (near.abs() > 0) & (near.signbit() == expected.signbit())
    index = output.with_suspects(wrong.view(-1).nonzero().view(-1))[len(output.sample) :]
    if not len(index):
        return None
    return Mismatch(name, describe_elements(name, actual, expected, index, int(index[0]), 0), wrong=index)
