"""Kernels whose result has the wrong dtype or shares memory, or whose failure could pass for something else."""

import torch

from devtest import Bug, Input, Workspace
from testing.suites.checker.broken_kernels.registry import X, doubled, raw, softmax, twins


@twins(Bug.WRONG_DTYPE, lambda x: x.argmax(1), Input((2, 40_000), dist=lambda shape: torch.rand(shape).sort().values))
def returns_ids_that_wrap(broken):
    return lambda x: x.argmax(1).to(torch.int16 if broken else torch.int32)


@twins(Bug.WRONG_DTYPE, lambda mask: mask.sum(1), Input((8, 50), torch.bool))
def returns_any_for_a_count(broken):
    return lambda mask: mask.any(1) if broken else mask.sum(1, dtype=torch.uint8)


@twins(Bug.WRONG_DTYPE, softmax, X)
def returns_a_shorter_float(broken):
    return lambda x: x.softmax(-1).to(torch.bfloat16 if broken else x.dtype)


@twins(Bug.WRONG_DTYPE, softmax, Input((33, 25), torch.bfloat16))
def forgets_to_convert_back(broken):
    return lambda x: x.float().softmax(-1).to(torch.float if broken else x.dtype)


@twins(Bug.ALIASED_RESULT, lambda x, scale: x * scale, X, scale=1)
def hands_back_its_input_for_a_scale_of_one(broken):
    return lambda x, scale: x if broken and scale == 1 else x * scale


@twins(Bug.ALIASED_RESULT, lambda x: x.T.clone(), X)
def copies_only_if_it_must(broken):
    return lambda x: x.T.contiguous() if broken else x.T.clone(memory_format=torch.contiguous_format)


@twins(Bug.ALIASED_RESULT, lambda x: (2 * x, 2 * x), X)
def returns_one_tensor_twice(broken):
    def op(x):
        both = torch.stack([2 * x, 2 * x], -1)
        return both[..., 0], both[..., 0 if broken else 1]

    return op


@twins(Bug.WRONG_RESULT, lambda x: {"low": x.amin(1), "high": x.amax(1)}, X)
def swaps_the_keys_of_its_results(broken):
    keys = ["high", "low"] if broken else ["low", "high"]
    return lambda x: dict(zip(keys, x.aminmax(dim=1), strict=True))


@twins(Bug.ALIASED_RESULT, doubled, X, Workspace(33 * 25 * 4))
def leaves_its_result_in_the_workspace(broken):
    return lambda x, work: work.view(x.dtype).view(x.shape).copy_(2 * x).to(copy=not broken)


@twins(Bug.EXCEPTION, doubled, X)
def fails_its_own_check_when_strided(broken):
    def op(x):
        assert broken or x.is_contiguous()
        out = 2 * raw(x).view(x.shape)
        assert torch.allclose(out, 2 * x, equal_nan=True)
        return out

    return op


@twins(Bug.WRONG_RESULT, doubled, Input((0, 25)))
def is_checked_on_no_elements(broken):
    return lambda x: x * (3 if broken else 2)
