"""Guesses at what kind of operator it is, from the reference's answers. Some data is fair to one kind only."""

import torch

from devtest.checker.call import GRAD
from devtest.checker.case import Case
from devtest.checker.distances import sample_of, wide
from devtest.checker.poison import bits_of
from devtest.checker.reference_reruns import Reruns

# Enough to carry ordinary values past the bend of an activation, and toward the values that show a mask.
_SHIFT = -4.3


def _floats(case: Case) -> list[torch.Tensor]:
    return [x for x in case.inputs.values() if x.is_floating_point() and x.numel()]


def _named_answers(case: Case) -> dict[str, torch.Tensor]:
    return {name: x for name, x in case.expected.items() if x is not None and x.numel() and not name.endswith(GRAD)}


def _answers(case: Case) -> list[torch.Tensor]:
    return list(_named_answers(case).values())


def _holds_size(values: torch.Tensor, size: torch.Tensor) -> bool:
    if (stored := size.to(values.dtype)).double() != size:
        return False
    cells = bits_of(values).numpy()
    return any((cells == bits_of(signed.to(stored.dtype)).item()).any() for signed in (size, -size))


def only_selects(first: Case) -> bool:
    """Whether it seems to move and choose values, with no arithmetic that could overflow."""
    floats, answers = _floats(first), _answers(first)

    def is_chosen(answer: torch.Tensor) -> bool:
        few = answer.view(-1)[:: 1 + answer.numel() // 31]
        if not answer.is_floating_point():  # positions
            is_position = answer.dtype == torch.int64 and 0 <= int(few.min()) <= int(few.max()) < floats[0].numel()
            return is_position and len(floats) == 1
        sizes = few[few != 0][:8].double().abs()
        return len(sizes) > 0 and all(any(_holds_size(x, size) for x in floats) for size in sizes)

    return bool(floats and answers) and all(map(is_chosen, answers))


def finds_one_position(first: Case) -> bool:
    """Whether it seems to reduce an axis to a position, as argmax does. A sort or a top-k keeps its axes."""
    positions = [answer for answer in _answers(first) if answer.dtype == torch.int64]
    return bool(positions) and only_selects(first) and all(x.ndim < _floats(first)[0].ndim for x in positions)


def takes_the_first(zeros: Case) -> bool:
    """Whether every position is 0 where all values are equal. A median takes another."""
    return not any(answer.any() for answer in _answers(zeros) if answer.dtype == torch.int64)


def ignores_a_shift(first: Reruns) -> bool:
    """Whether a constant added to the inputs cancels, as in softmax, or passes straight through, as in logsumexp."""
    once, twice = (first.with_shifted_inputs(steps * _SHIFT) for steps in (1, 2))

    def is_straight(name: str, answer: torch.Tensor) -> bool:
        if name not in once or name not in twice:
            return False
        start, middle, end = (wide(x).nan_to_num(0, 0, 0) for x in (answer, once[name], twice[name]))
        # The reference may compute in float32.
        return bool((start - 2 * middle + end).abs().max() <= 1e-4 * (start.abs() + end.abs()).max())

    return all(is_straight(name, answer) for name, answer in _named_answers(first.case).items())


def rounds_to_nearest(first: Case) -> bool:
    """Whether an answer is just an input, rounded. Once it is scaled, a half may fairly fall to either side."""

    def is_rounded(answer: torch.Tensor, values: torch.Tensor) -> bool:
        if answer.shape != values.shape or answer.is_complex():
            return False
        sample = sample_of(values.numel())
        whole, given = answer.view(-1)[sample].double(), values.reshape(-1)[sample].double()
        return bool((whole.frac() == 0).all() and ((whole - given).abs() <= 0.5).all() and (whole != given).any())

    return any(is_rounded(answer, values) for answer in _answers(first) for values in _floats(first))
