"""Guesses at what kind of operator it is, from the reference's answers. Some data is fair to one kind only."""

import torch

from devtest.checker.elements import bits_of, sampled
from devtest.checker.inputs.draw import Draw


def _floats(draw: Draw) -> list[torch.Tensor]:
    return [x for x in draw.inputs.values() if x.is_floating_point() and x.numel()]


def _answers(draw: Draw) -> list[torch.Tensor]:
    return list(draw.forward_answers.values())


def _holds_size(values: torch.Tensor, size: float) -> bool:
    stored = torch.tensor([size, -size], dtype=torch.float64, device="cpu").to(values.dtype)
    return float(stored[0]) == size and any(bool((bits_of(values) == bits).any()) for bits in bits_of(stored).tolist())


def only_selects(first: Draw) -> bool:
    """Whether it seems to move and choose values, with no arithmetic that could overflow."""
    floats, answers = _floats(first), _answers(first)

    def is_chosen(answer: torch.Tensor) -> bool:
        few = answer.view(-1)[:: 1 + answer.numel() // 31]
        if not answer.is_floating_point():  # positions
            is_position = answer.dtype == torch.int64 and 0 <= int(few.min()) <= int(few.max()) < floats[0].numel()
            return is_position and len(floats) == 1
        sizes = [abs(value) for value in few.double().tolist() if value][:8]
        return len(sizes) > 0 and all(any(_holds_size(x, size) for x in floats) for size in sizes)

    return bool(floats and answers) and all(map(is_chosen, answers))


def finds_one_position(first: Draw) -> bool:
    """Whether it seems to reduce an axis to a position, as argmax does. A sort or a top-k keeps its axes."""
    positions = [answer for answer in _answers(first) if answer.dtype == torch.int64]
    return bool(positions) and only_selects(first) and all(x.ndim < _floats(first)[0].ndim for x in positions)


def takes_the_first(zeros: Draw) -> bool:
    """Whether every position is 0 where all values are equal. A median takes another."""
    return not any(answer.any() for answer in _answers(zeros) if answer.dtype == torch.int64)


def rounds_to_nearest(first: Draw) -> bool:
    """Whether an answer is just an input, rounded. Once it is scaled, a half may fairly fall to either side."""

    def is_rounded(answer: torch.Tensor, values: torch.Tensor) -> bool:
        if answer.shape != values.shape or answer.is_complex():
            return False
        whole, given = sampled(answer).double(), sampled(values).double()
        return bool((whole.frac() == 0).all() and ((whole - given).abs() <= 0.5).all() and (whole != given).any())

    return any(is_rounded(answer, values) for answer in _answers(first) for values in _floats(first))
