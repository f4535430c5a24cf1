"""One set of inputs, and what the reference makes of them."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from devtest.checker.call import GRAD, Call, Tensors
from devtest.checker.elements import widened
from devtest.checker.inputs import patterns
from devtest.checker.inputs.patterns import Pattern
from devtest.checker.inputs.sampling import Sampler
from devtest.settings import UsageError

_MOST_KEPT_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class Draw:
    pattern: Pattern
    number: int
    """Its place among the draws of its check."""
    inputs: Tensors
    """On the call's `data_device`, as `expected` is, in their own dtypes. The upstream gradients are among them."""
    expected: Mapping[str, torch.Tensor | None]
    host_inputs: Tensors | None
    """The inputs on the CPU, if that costs little. After a fault, nothing more can be read from a GPU."""

    @property
    def forward_answers(self) -> dict[str, torch.Tensor]:
        """The expected outputs that have elements, without the gradients."""
        return {name: x for name, x in self.expected.items() if x is not None and x.numel() and not name.endswith(GRAD)}

    def all_nan(self, call: Call) -> list[str]:
        """The outputs for which the reference gives no number where they are defined."""
        answers = {name: answer for name, answer in self.expected.items() if answer is not None and answer.numel()}
        values = {name: call.defined(name, answer).view(-1) for name, answer in answers.items()}
        return [name for name, flat in values.items() if (not len(flat) or flat[0].isnan()) and flat.isnan().all()]


def make_draw(call: Call, sampler: Sampler, pattern: Pattern, number: int) -> Draw:
    """Raises `ReferenceFailed` if the reference does."""
    inputs = sampler.inputs(pattern, number)
    inputs |= {name: sampler.one(name, spec, patterns.ORDINARY, number) for name, spec in call.upstream.items()}
    is_on_host = call.reference_device.type == "cpu"
    is_kept = is_on_host or sum(x.nbytes for x in inputs.values()) <= _MOST_KEPT_BYTES
    host = {name: x.to("cpu", non_blocking=not is_on_host) for name, x in inputs.items()} if is_kept else None
    given = host if is_on_host and host else inputs
    try:
        expected = call.expected({name: widened(tensor, call.reference_device) for name, tensor in given.items()})
    except UsageError:
        raise
    except Exception as error:
        raise ReferenceFailed(
            f"the reference raised {type(error).__name__} on {pattern.description}: {error}\n"
            f"It gets {', '.join([*call.inputs, *call.plain]) or 'nothing'} by keyword, with tensors on "
            f"{call.reference_device} in float64 or int64. Say which inputs"
            " are valid with low=, high=, dist= or constraint=."
        ) from error
    for name, spec in call.written.items():
        if (answer := expected.get(name)) is not None and answer.shape != spec.shape:
            if answer.numel() != 1 or any(size != 1 for size in spec.shape):
                raise UsageError(f"the reference gives {name} the shape {tuple(answer.shape)}, but it is {spec!r}.")
            expected[name] = answer.reshape(spec.shape)
    return Draw(pattern, number, inputs, expected, host)


class ReferenceFailed(UsageError):
    """The reference raised an exception."""
