"""One set of inputs, and what the reference makes of them."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from devtest.checker import data_patterns
from devtest.checker.call import Call, Tensors, widened
from devtest.checker.data_patterns import Pattern
from devtest.checker.drawing import Drawer
from devtest.settings import UsageError


@dataclass(frozen=True, eq=False)
class Case:
    pattern: Pattern
    draw: int
    """Its place among the cases of its check."""
    inputs: Tensors
    """On the CPU, in their own dtypes. The upstream gradients are among them."""
    expected: Mapping[str, torch.Tensor | None]

    @property
    def may_leave_domain(self) -> bool:
        """Whether a NaN or inf from the reference only means that these inputs are not the operator's business."""
        return self.pattern is not data_patterns.NORMAL and not self.pattern.special

    @property
    def may_overflow(self) -> bool:
        """Whether a result near the end of its dtype's range may come out as an infinity or NaN."""
        return self.may_leave_domain and self.pattern not in data_patterns.LIMITS


def draw_case(call: Call, drawer: Drawer, pattern: Pattern, draw: int) -> Case:
    """Raises `ReferenceFailed` if the reference does."""
    inputs = drawer.inputs(call.inputs, pattern, draw)
    inputs |= {name: drawer.one(name, spec, data_patterns.NORMAL, draw) for name, spec in call.upstream.items()}
    try:
        expected = call.expected({name: widened(tensor) for name, tensor in inputs.items()})
    except UsageError:
        raise
    except Exception as error:
        raise ReferenceFailed(
            f"the reference raised {type(error).__name__} on {pattern.description}: {error}\n"
            f"It gets {', '.join([*call.inputs, *call.plain]) or 'nothing'} by keyword, with tensors on the CPU in "
            "float64 or int64. Say which inputs are valid with low=, high=, dist= or constraint=."
        ) from error
    for name, spec in call.written.items():
        if (answer := expected.get(name)) is not None and answer.shape != spec.shape:
            if answer.numel() != 1 or any(size != 1 for size in spec.shape):
                raise UsageError(f"the reference gives {name} the shape {tuple(answer.shape)}, but it is {spec!r}.")
            expected[name] = answer.reshape(spec.shape)
    return Case(pattern, draw, inputs, expected)


class ReferenceFailed(UsageError):
    """The reference raised an exception."""
