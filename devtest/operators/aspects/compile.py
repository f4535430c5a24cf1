"""Under `torch.compile`, with static shapes and with dynamic ones."""

import contextlib
import functools
from collections.abc import Iterator

import torch

from devtest.operators import triton_interpreter, wrapping
from devtest.operators.sizes.choices import describe
from devtest.operators.tester import Aspect, Tester


def _run(backend: str, tester: Tester) -> None:
    __tracebackhide__ = True
    search = tester.sizes
    first, second = search.right_around(33)[0], search.right_around(12, step=8)[0]
    for dynamic, chosen in ((False, [first]), (True, [first, second])):
        with _fresh_compiler(), triton_interpreter.hidden_from_compiler():
            for sizes in chosen:
                check = search.check_at(sizes)
                assert check is not None
                compiled = wrapping.with_call(check, op=torch.compile(check.call.op, backend=backend, dynamic=dynamic))
                what = f"{'dynamic' if dynamic else 'static'} shapes at {describe(sizes)}"
                tester.attempt(what, compiled, any_error_refuses=True)


@contextlib.contextmanager
def _fresh_compiler() -> Iterator[None]:
    """Or an earlier graph would serve, and past eight of them nothing would be compiled."""
    torch.compiler.reset()
    try:
        yield
    finally:
        torch.compiler.reset()


ASPECTS = (
    # This traces the fakes and the backward pass and removes mutation, but generates no code.
    Aspect("compile", functools.partial(_run, "aot_eager")),
    Aspect("compile_inductor", functools.partial(_run, "inductor"), is_slow=True),
)
