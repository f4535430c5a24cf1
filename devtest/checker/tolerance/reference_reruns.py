"""Reruns of the reference, which measure how far rounding can move each output.

They are made only when an error is too large to accept without them.
"""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from devtest.checker.call import Call, Tensors
from devtest.checker.elements import take, wide, widened
from devtest.checker.inputs.draw import Draw
from devtest.checker.inputs.sampling import generator_for
from devtest.tensors import is_integral

# Small enough for a slope, yet visible to a reference that computes in float32.
_NUDGE = 2.0**-20
_STEEP = 2.0**8


def _finite_distance(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return (one - other).abs().nan_to_num_(0, 0, 0)


@contextlib.contextmanager
def _without_tf32(device: torch.device) -> Iterator[None]:
    """The reference's own errors widen the tolerance, so they must be those of float32. cuDNN's default is TF32."""
    backends: Any = torch.backends
    users = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn] if device.type == "cuda" else []
    users = [user for user in users if user.fp32_precision == "tf32"]
    for user in users:
        user.fp32_precision = "ieee"
    try:
        yield
    finally:
        for user in users:
            user.fp32_precision = "tf32"


class Reruns:
    def __init__(self, call: Call, draw: Draw, seed: int) -> None:
        self._call, self.draw, self._seed = call, draw, seed
        self.own: Tensors | None = None
        """The reference's answers in the working precision, once `measure_own` has been called."""
        self.terms: dict[str, int] | None = None
        self.nudges = 0
        self._changes: dict[str, torch.Tensor] = {}
        self.swings: dict[str, float] = {}

    @functools.cached_property
    def _generator(self) -> torch.Generator:
        return generator_for(self._call.data_device, self._seed, "reruns")

    def _answers(self, inputs: Tensors) -> dict[str, torch.Tensor]:
        """Empty if the reference cannot take these inputs: it owes us only the widened ones."""
        try:
            with warnings.catch_warnings(action="ignore"), _without_tf32(self._call.reference_device):
                answers = self._call.expected(inputs)
        except Exception:
            return {}
        shapes = {name: answer.shape for name, answer in self.draw.expected.items() if answer is not None}
        return {
            name: answer.reshape(shapes[name])
            for name, answer in answers.items()
            if answer is not None and name in shapes and answer.numel() == shapes[name].numel()
        }

    def _with_floats(self, change: Callable[[str, torch.Tensor], torch.Tensor]) -> dict[str, torch.Tensor]:
        inputs = self.draw.inputs.items()
        return self._answers({name: widened(x) if is_integral(x.dtype) else change(name, x) for name, x in inputs})

    def _expected(self, name: str) -> torch.Tensor:
        expected = self.draw.expected[name]
        assert expected is not None
        return wide(expected)

    @functools.cached_property
    def in_float32(self) -> Tensors:
        return self._with_floats(lambda _, x: x.to(torch.complex64 if x.is_complex() else torch.float32, copy=True))

    def measure_own(self) -> None:
        dtypes = {x.dtype for x in self.draw.inputs.values() if not is_integral(x.dtype)}
        if dtypes <= {torch.float32, torch.complex64}:
            self.own = self.in_float32
        else:  # torch has next to no operators for float8
            self.own = self._with_floats(lambda _, x: x.clone() if x.itemsize > 1 else x.float()) or self.in_float32

    def _noise(self, size: float) -> dict[str, torch.Tensor]:
        return {
            name: torch.empty(x.shape, dtype=torch.float32, device=x.device).uniform_(
                -size, size, generator=self._generator
            )
            for name, x in self.draw.inputs.items()
            if not is_integral(x.dtype)
        }

    def _moved(self, noise: Tensors, sign: int = 1) -> dict[str, torch.Tensor]:
        return self._with_floats(lambda name, x: widened(x).mul_(noise[name].double().mul_(sign).add_(1)))

    def nudge(self) -> None:
        """Takes one more sample of each element's slope: its change per relative change of all the inputs."""
        noise = self._noise(_NUDGE * math.sqrt(3))
        opposite = functools.cache(lambda: self._moved(noise, -1))
        for name, answer in self._moved(noise).items():
            expected = self._expected(name)
            change = _finite_distance(wide(answer), expected)
            size = expected.abs().nan_to_num_(0, 0, 0)
            size = size.clamp_min_(size.mean())
            if bool((change > _STEEP * _NUDGE * size).any()) and name in opposite():
                # A jump, as in floor or at a tie, is no slope. It shows on one side only, or is as large as the result.
                change = change.minimum(_finite_distance(wide(opposite()[name]), expected))
                change = change.masked_fill_(change > size / 4, 0)
            self._changes[name] = change.hypot_(self._changes[name]) if name in self._changes else change
        self.nudges += 1

    def slopes(self, name: str, index: torch.Tensor) -> torch.Tensor | None:
        changes = self._changes.get(name)
        return None if changes is None else changes.view(-1)[index] / (_NUDGE * math.sqrt(self.nudges))

    def shake(self, roundoff: float, limits: dict[str, float]) -> None:
        """Takes one more sample of the most that any element moves when the inputs are rounded a few times over."""
        for name, answer in self._moved(self._noise(4 * roundoff)).items():
            moved, expected = wide(answer), self._expected(name)
            held = (moved.abs() <= limits.get(name, math.inf)) & (expected.abs() <= limits.get(name, math.inf))
            if held.any():
                self.swings[name] = max(self.swings.get(name, 0), float(_finite_distance(moved, expected)[held].max()))

    def with_shifted_inputs(self, shift: float) -> Tensors:
        return self._with_floats(lambda _, x: widened(x).add_(shift))

    def with_short_inputs(self, fraction_bits: int, truncate: bool) -> Tensors:
        def shorten(_: str, x: torch.Tensor) -> torch.Tensor:
            wide = widened(x)
            parts = torch.view_as_real(wide) if wide.is_complex() else wide
            fraction, exponent = torch.frexp(parts)
            scaled = fraction * 2.0 ** (fraction_bits + 1)
            parts.copy_(torch.ldexp(scaled.trunc() if truncate else scaled.round(), exponent - fraction_bits - 1))
            return wide

        return self._with_floats(shorten)

    def count_terms(self) -> None:
        """Estimates how many input elements each output element depends on.

        One input element in `spacing` is changed, with `spacing` ever smaller, until many output elements change.
        """
        inputs = {
            name: x
            for name, x in self.draw.inputs.items()
            if not is_integral(x.dtype) or self._call.inputs[name].is_free
        }
        spacing = most = max((x.numel() for x in inputs.values()), default=0)
        terms: dict[str, int] = {}
        wanted = {name for name, answer in self.draw.expected.items() if answer is not None and answer.numel()}
        while spacing > 4 and wanted - terms.keys():
            changed = {name: widened(x) for name, x in self.draw.inputs.items()}
            for name, x in inputs.items():
                if x.numel() >= spacing:
                    self._change_some(changed[name].view(-1), round(x.numel() / spacing))
            for name, answer in self._answers(changed).items():
                share = float((_finite_distance(wide(answer), self._expected(name)) > 0).double().mean())
                if share > 1 / 16 and name not in terms:
                    terms[name] = min(most, math.ceil(spacing * -math.log(max(1 - share, math.exp(-4)))))
            spacing //= 4
        self.terms = terms

    def _change_some(self, flat: torch.Tensor, count: int) -> None:
        index = torch.randint(len(flat), (count,), generator=self._generator, device=flat.device)
        # An integer may be an index, so it takes the value of another.
        flat[index] = take(flat, index - 1) if is_integral(flat.dtype) else flat[index] / 2
