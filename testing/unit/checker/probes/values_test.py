"""Bugs that only particular data shows, each beside correct kernels that the same data must leave alone."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from devtest import Bug, Checker, CheckFailure, Input, Output

FLOATS = pytest.mark.parametrize("dtype", [torch.float, torch.half, torch.bfloat16], ids=str)


def verdict(op, reference=None, seed=None, **arguments):
    try:
        Checker(op, reference or op, seed=seed).check(**arguments)
    except CheckFailure as failure:
        return failure.kind
    return None


def softmax_from(start):
    def op(x):
        weights = (x.float() - x.float().amax(1, keepdim=True).clamp_min(start)).exp()
        return (weights / weights.sum(1, keepdim=True)).to(x.dtype)

    return op


class TestStandInsForInfinity:
    @pytest.mark.parametrize(
        ("dtype", "start", "bug"),
        [
            (torch.half, 1e4, Bug.VALUE_RANGE),
            (torch.half, 65504, None),
            (torch.bfloat16, 65504, Bug.VALUE_RANGE),
            (torch.float, 1e30, Bug.VALUE_RANGE),
            (torch.float, torch.finfo().max, None),
            (torch.double, torch.finfo().max, Bug.VALUE_RANGE),
        ],
    )
    def test_in_a_maximum_or_minimum(self, dtype, start, bug):
        x = Input((5, 37), dtype)
        assert verdict(lambda x: x.amax(1).clamp_min(-start), lambda x: x.amax(1), x=x) is bug
        assert verdict(lambda x: x.amin(1).clamp_max(start), lambda x: x.amin(1), x=x) is bug

    def test_in_an_argmax(self):
        x = Input((5, 37))
        assert verdict(lambda x: x.clamp_min(-1e9).argmax(1), lambda x: x.argmax(1), x=x) is Bug.VALUE_RANGE
        assert verdict(lambda x: x.square().argmax(1), x=x) is None

    @FLOATS
    def test_in_a_softmax(self, dtype):
        x = Input((5, 37), dtype)
        assert verdict(softmax_from(-1e4), lambda x: x.softmax(1), x=x) is Bug.VALUE_RANGE
        assert verdict(softmax_from(-1e30), lambda x: x.softmax(1), x=x) is None

    @pytest.mark.parametrize("dtype", [torch.float, torch.double], ids=str)
    def test_in_a_mask(self, dtype):
        def masked(value):
            return lambda x: x.masked_fill(torch.ones(5, 37).triu(9).bool(), value).softmax(1)

        x = Input((5, 37), dtype)
        assert verdict(masked(-1e9), masked(-torch.inf), x=x) is Bug.VALUE_RANGE
        assert verdict(masked(torch.finfo(dtype).min), masked(-torch.inf), x=x) is None

    def test_correct_kernels_bear_the_values_that_show_a_mask(self):
        def fused_softmax(x):
            log2e = torch.tensor(1.4426950408889634)
            weights = (x.double() * log2e.double() - x.amax(1, keepdim=True) * log2e).float().exp2()
            return weights / weights.sum(1, keepdim=True)

        x = Input((5, 37))
        assert verdict(fused_softmax, lambda x: x.softmax(1), x=x) is None
        assert verdict(lambda x: x.int() - (x < x.int()).float(), lambda x: x.floor(), x=x) is None
        assert verdict(lambda x: x / (x**6).sum(1, keepdim=True) ** (1 / 6), x=Input((5, 37), high=-0.5)) is None

    def test_in_the_mask_of_a_scaled_logsumexp(self):
        def masked(value):
            return lambda x: (1.5 * x).masked_fill(torch.ones(5, 37).triu(9).bool(), value).logsumexp(1)

        assert verdict(masked(-1e9), masked(-torch.inf), x=Input((5, 37))) is Bug.VALUE_RANGE

    @pytest.mark.parametrize("forward", [torch.tanh, F.hardtanh])
    def test_a_straight_through_estimator_need_not_bear_the_values_that_show_a_mask(self, forward):
        assert verdict(lambda x: x + (forward(x) - x).detach(), lambda x: forward(x), x=Input((5, 37))) is None

    def test_nor_need_a_product_of_squared_norms(self):
        def cosine(x):
            return x[0] @ x[1] / (x[0] @ x[0] * (x[1] @ x[1])).clamp_min(1e-32).sqrt()

        assert verdict(cosine, lambda x: F.cosine_similarity(x[0], x[1], 0), x=Input((2, 37))) is None

    def test_a_range_rules_them_out(self):
        assert verdict(lambda x: x.amax(1).clamp_min(-1e4), lambda x: x.amax(1), x=Input((5, 37), low=-9e3)) is None

    def test_bfloat16_that_passes_through_half(self):
        x = Input(99, torch.bfloat16)
        assert verdict(lambda x: x.half().amax().bfloat16(), lambda x: x.amax(), x=x) is Bug.VALUE_RANGE


class TestZeros:
    def test_a_division_by_a_scale(self):
        def scaled(least):
            return lambda x: x / x.abs().amax(1, keepdim=True).clamp_min(least)

        assert verdict(scaled(0), scaled(1e-12), x=Input((5, 37))) is Bug.VALUE_RANGE
        assert verdict(scaled(0), scaled(1e-12), x=Input((5, 37), low=0.1)) is None
        assert verdict(scaled(0), x=Input((5, 37))) is None

    def test_a_comparison_of_equal_values(self):
        assert verdict(lambda a, b: a >= b, lambda a, b: a > b, a=Input(99), b=Input(99)) is Bug.VALUE_RANGE

    def test_any_slope_at_a_kink_passes(self):
        x = Input(99, requires_grad=True)
        assert verdict(lambda x: x.where(x >= 0, 0), lambda x: x.relu(), x=x) is None

    def test_a_constraint_that_cannot_take_them_skips_the_run(self):
        def normalize(arguments):
            arguments["x"] *= 1 / float(arguments["x"].norm())

        result = Checker(lambda x: 2 * x, lambda x: 2 * x, constraint=normalize).check(x=Input(9))
        assert any(reason.startswith("all zeros: the constraint raised") for reason in result.skipped)


class TestTies:
    X = Input((5, 37))

    def test_an_argmax_must_take_the_first_as_its_reference_does(self):
        assert verdict(lambda x: 36 - x.flip(1).argmax(1), lambda x: x.argmax(1), x=self.X) is Bug.VALUE_RANGE
        assert verdict(lambda x: x.min(1), x=Input((5, 37), requires_grad=True)) is None

    def test_with_verify_it_may_take_any(self):
        def verify(inputs, outputs):
            return inputs["x"].gather(1, outputs["result"][:, None])[:, 0] == inputs["x"].amax(1)

        assert verdict(lambda x: 36 - x.flip(1).argmax(1), lambda x: x.argmax(1), x=self.X, verify=verify) is None

    @pytest.mark.parametrize(
        "choose", [lambda x: x.topk(1), lambda x: x.topk(3), lambda x: x.sort(), lambda x: x.median(1)]
    )
    def test_an_operator_that_promises_no_order_may_take_any(self, choose):
        def from_the_end(x):
            values, positions = choose(x.flip(1))
            return values, 36 - positions

        assert verdict(from_the_end, lambda x: choose(x), x=Input((5, 37), torch.double)) is None

    def test_halves_must_be_rounded_as_the_reference_rounds_them(self):
        def roundf(x):
            return (x.double().abs() + 0.5).floor().copysign(x).to(x.dtype)

        assert verdict(roundf, lambda x: x.round(), x=self.X) is Bug.VALUE_RANGE
        assert verdict(lambda x: x.round(), roundf, x=self.X) is Bug.VALUE_RANGE
        assert verdict(lambda x: roundf(x).int(), lambda x: x.round().long(), x=self.X) is Bug.VALUE_RANGE
        assert verdict(roundf, x=self.X) is None

    def test_halves_may_go_either_way_where_the_reference_does_not_say(self):
        x = Input((5, 37), low=-99, high=99)
        assert verdict(lambda x: (x.double() + 0.5).floor().int(), lambda x: x, x=x, returns=torch.int32) is None


class TestAReusedResult:
    @pytest.mark.parametrize("count", [1, 3])
    def test_is_found_though_each_call_is_right(self, count):
        buffers = itertools.cycle(torch.empty(count, 99))
        assert verdict(lambda x: torch.mul(x, 2, out=next(buffers)), lambda x: 2 * x, x=Input(99)) is Bug.STALE_STATE

    def test_a_constant_or_the_memory_of_an_argument_is_none(self):
        ones, x = torch.ones(3), Input(99)
        assert verdict(lambda x: (2 * x, ones), x=x) is None
        assert verdict(lambda x: torch.from_dlpack(x)[1:], lambda x: x[1:], x=x) is None


class TestOneOutput:
    @pytest.mark.parametrize("dtype", [torch.float, torch.bfloat16, torch.int32], ids=str)
    @pytest.mark.parametrize("kept", [slice(1, None), slice(-1)], ids=["first", "last"])
    @pytest.mark.parametrize("reduce", [torch.amax, torch.amin])
    def test_an_extreme_that_skips_an_end(self, dtype, kept, reduce):
        assert verdict(lambda x: reduce(x[kept]), lambda x: reduce(x), x=Input(3000, dtype)) is Bug.LOST_PRECISION

    @pytest.mark.parametrize("kept", [slice(1, None), slice(-1)], ids=["first", "last"])
    @pytest.mark.parametrize("reduce", [torch.any, torch.all])
    def test_a_mask_that_skips_an_end(self, kept, reduce):
        assert verdict(lambda x: reduce(x[kept]), lambda x: reduce(x), x=Input(99, torch.bool)) is Bug.LOST_PRECISION

    @FLOATS
    def test_a_dropped_term_is_not_taken_for_an_overflow(self, dtype):
        x = Input(4096, dtype)
        for seed in range(5):
            assert verdict(lambda a, b: a[:-1] @ b[:-1], lambda a, b: a @ b, seed, a=x, b=x) is Bug.LOST_PRECISION

    @pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16], ids=str)
    def test_a_short_accumulator(self, dtype):
        for seed in range(10):
            assert verdict(lambda x: sum(x), lambda x: x.sum(), seed, x=Input(256, dtype)) is Bug.LOST_PRECISION


def test_a_bool_is_0_or_1():
    def op(x, out):
        out.view(torch.uint8).copy_((x > 0) * 255)

    assert verdict(op, lambda x: x > 0, x=Input(99), out=Output(99, torch.bool)) is Bug.WRONG_RESULT


def test_a_returned_truncation_is_named():
    def op(x):
        return (x.contiguous().view(torch.int32) & -(2**16)).view(torch.float).bfloat16()

    assert verdict(op, lambda x: x, x=Input(999), returns=torch.bfloat16) is Bug.BIASED_ROUNDING


@pytest.mark.parametrize(
    ("shape", "dtype", "seeds"), [((1, 2), torch.float, [6, 9]), ((33, 2), torch.half, [9, 10, 11])]
)
def test_a_gradient_that_nearly_cancels_passes(shape, dtype, seeds):
    specs = {name: Input(shape if name == "x" else 2, dtype, requires_grad=True) for name in "xwb"}
    for seed in seeds:
        assert verdict(lambda x, w, b: F.layer_norm(x, (2,), w, b), seed=seed, **specs) is None


@pytest.mark.parametrize("dtype", [torch.float, torch.double], ids=str)
@pytest.mark.parametrize("shape", [(5, 38), (64, 256)], ids=str)
def test_a_softmax_by_way_of_logsumexp_passes(shape, dtype):
    def op(x):
        return (x - x.logsumexp(1, keepdim=True)).exp()

    for seed in range(6):
        assert verdict(op, lambda x: x.softmax(1), seed, x=Input(shape, dtype)) is None


def test_positions_that_rounding_ties_pass():
    assert verdict(lambda x: (x - 1).square().argmin(1), seed=5, x=Input((5, 40), torch.bfloat16)) is None
