import pytest
import torch

from devtest import Bug, Checker, CheckFailure, Input, Output, Tolerance, UsageError, tol

MATRICES = {"a": Input((17, 128)), "b": Input((128, 19))}


def verdict(op, reference, **arguments):
    try:
        Checker(op, reference).check(**arguments)
    except CheckFailure as failure:
        return failure.kind
    return None


def same(x):
    return x


def matmul(a, b):
    return a @ b


def in_precision(dtype):
    return lambda a, b: a.to(dtype).float() @ b.to(dtype).float()


@pytest.mark.parametrize(
    ("inside", "compute_dtype", "expected"),
    [
        (torch.half, None, Bug.LOST_PRECISION),
        (torch.half, "TF32", None),
        (torch.bfloat16, "tf32", Bug.LOST_PRECISION),
        (torch.bfloat16, torch.bfloat16, None),
    ],
)
def test_compute_dtype_allows_its_rounding_and_no_more(inside, compute_dtype, expected):
    assert verdict(in_precision(inside), matmul, **MATRICES, compute_dtype=compute_dtype) is expected


def test_a_wider_compute_dtype_allows_only_the_last_rounding():
    x = Input(999, torch.half)
    assert verdict(lambda x: x * x.sigmoid(), lambda x: x * x.sigmoid(), x=x) is None
    assert (
        verdict(lambda x: x * x.sigmoid(), lambda x: x * x.sigmoid(), x=x, compute_dtype=torch.float)
        is Bug.LOST_PRECISION
    )
    assert (
        verdict(lambda x: torch.nn.functional.silu(x), lambda x: x * x.sigmoid(), x=x, compute_dtype=torch.float)
        is None
    )


def test_a_shorter_format_is_named():
    with pytest.raises(CheckFailure, match="inputs rounded to bfloat16"):
        Checker(in_precision(torch.bfloat16), matmul).check(**MATRICES)
    with pytest.raises(CheckFailure, match="passes through float16"):
        Checker(lambda a, b: (a @ b).half().float(), matmul).check(**MATRICES)


def test_a_large_elementwise_operator_gets_no_allowance_for_summation():
    assert verdict(lambda x: x * 1.00002, same, x=Input(100_000)) is Bug.LOST_PRECISION


def test_one_wrong_element_among_many_is_found():
    def op(x):
        x = x.clone()
        x[54_321] *= 1.001
        return x

    with pytest.raises(CheckFailure, match=r"result\[54321\] is"):
        Checker(op, same).check(x=Input(100_000))


@pytest.mark.parametrize(
    ("op", "reference", "dtype"),
    [
        (lambda x: x.trunc(), lambda x: x.floor(), torch.bfloat16),  # a jump is no slope
        (lambda x: x.clamp_max(20).exp(), lambda x: x.exp(), torch.float),  # nor is what overflows
        (lambda x: x.clamp_max(20).exp(), lambda x: x.exp(), torch.double),
        (lambda x: (x * 1.001).masked_fill(x > 0, -1e30), lambda x: x.masked_fill(x > 0, -1e30), torch.float),
        (lambda x: x.sigmoid() * (x > -10), lambda x: x.sigmoid(), torch.float),
        (lambda x: (1 + x.exp()).log(), lambda x: (1 + x.exp()).log(), torch.float),  # the reference's overflow too
    ],
)
def test_nothing_but_rounding_widens_the_tolerance(op, reference, dtype):
    assert verdict(op, reference, x=Input((9, 250), dtype)) is not None


def test_the_errors_of_a_single_output_are_gathered_over_more_draws():
    x = Input(1024, torch.bfloat16)
    assert verdict(lambda x: sum(x.view(512, 2).sum(1)), lambda x: x.sum(), x=x) is Bug.LOST_PRECISION
    assert verdict(lambda x: x.float().sum().bfloat16(), lambda x: x.sum(), x=x) is None


def test_expectations_overflow_as_the_output_does():
    x = Input(99, torch.half)
    assert verdict(lambda x: x * 1000, lambda x: x * 1000, x=x) is None
    assert verdict(lambda x: (x * 1000).clamp(-65504, 65504), lambda x: x * 1000, x=x) is Bug.VALUE_RANGE
    x = Input(99, torch.int8)
    assert verdict(lambda x: x * x, lambda x: x * x, x=x) is None
    assert verdict(lambda x: (x.int() * x).clamp_max(127).char(), lambda x: x * x, x=x) is Bug.VALUE_RANGE


def test_integers_are_exact():
    x = Input(9, torch.int64, low=2**62)
    assert verdict(lambda x: x ^ 1, same, x=x) is Bug.WRONG_RESULT
    assert verdict(lambda x: x ^ 1, same, x=x, tolerance=1) is None
    assert verdict(lambda x: x ^ 2, same, x=x, tolerance=1) is not None


def test_nan_must_match_on_ordinary_values():
    assert verdict(lambda x: x.sqrt(), lambda x: x.sqrt(), x=Input(99)) is None
    assert verdict(lambda x: x.abs().sqrt(), lambda x: x.sqrt(), x=Input(99)) is Bug.WRONG_RESULT


class TestExplicit:
    @pytest.mark.parametrize("loose", [1e-2, tol(atol=1e-2, rtol=0), Tolerance(rtol=1e-2), {"result": 1e-2}])
    def test_replaces_the_derived_tolerance(self, loose):
        assert verdict(lambda x: x * 1.001, same, x=Input(99), tolerance=loose) is None
        assert verdict(lambda x: x * 1.1, same, x=Input(99), tolerance=loose) is not None

    def test_zero_means_the_rounded_expectation(self):
        assert verdict(lambda x: x / 3, lambda x: x / 3, x=Input(99), tolerance=0) is None
        assert verdict(lambda x: x * (1 / 3), lambda x: x / 3, x=Input(99), tolerance=0) is Bug.LOST_PRECISION

    def test_the_rule_is_exact_for_long_integers(self):
        x, tolerance = Input.of(torch.tensor([2**62, 2**61])), Tolerance(atol=2**53)
        assert verdict(lambda x: x + 2**53, same, x=x, tolerance=tolerance) is None
        with pytest.raises(CheckFailure, match="1 of its 2 elements"):
            Checker(lambda x: x + 2**53 + torch.tensor([0, 1]), same, tolerance=tolerance).check(x=x)

    def test_by_output_leaves_the_others_derived(self):
        arguments = {"x": Input(99), "out": Output(99), "tolerance": {"out": 1e-2}}
        assert verdict(lambda x, out: (out.copy_(x * 1.001), x * 1)[1], lambda x: (x, x), **arguments) is None
        assert verdict(lambda x, out: out.copy_(x * 1.001) * 1, lambda x: (x, x), **arguments) is Bug.LOST_PRECISION

    def test_a_tight_one_survives_large_and_ill_conditioned_values(self):
        def layer_norm(x):
            return torch.nn.functional.layer_norm(x, (64,))

        assert verdict(matmul, matmul, **MATRICES, tolerance=5e-5) is None
        assert verdict(layer_norm, layer_norm, x=Input((9, 64)), tolerance=1e-5) is None

    def test_limits_on_the_mean_and_the_bias(self):
        def noisy(x):
            return x + 1e-3 * (-1) ** torch.arange(1000)

        x = Input(1000)
        assert verdict(noisy, same, x=x, tolerance=Tolerance(atol=1e-2, bias=2e-4, mean_error=2e-3)) is None
        assert verdict(noisy, same, x=x, tolerance=Tolerance(atol=1e-2, mean_error=5e-4)) is Bug.LOST_PRECISION
        for biased in (lambda x: x + 1e-3, lambda x: x * 0.999):
            assert verdict(biased, same, x=x, tolerance=Tolerance(atol=1e-2, bias=2e-4)) is Bug.BIASED_ROUNDING

    def test_a_requantized_integer_may_be_off_by_one_but_not_biased(self):
        arguments = {"x": Input(999, low=-7, high=7), "tolerance": Tolerance(atol=1, bias=0.05)}
        assert verdict(lambda x: (x.half() * 16).round().char(), lambda x: x * 16, **arguments) is None
        assert verdict(lambda x: (x * 16).char(), lambda x: x * 16, **arguments) is Bug.BIASED_ROUNDING

    def test_one_that_zeros_would_pass_is_an_error(self):
        with pytest.raises(UsageError, match="zeros would pass"):
            Checker(lambda x: x * 0, lambda x: x.softmax(0), tolerance=1e-2).check(x=Input(40_000, dist="normal"))


def test_at_a_tie_either_sides_gradient_is_right():
    def distance(a, b):
        return (a - b) * torch.where(a > b, 1, -1)

    def tie(arguments):
        arguments["b"][::2] = arguments["a"][::2]

    arguments = {"a": Input(50, requires_grad=True), "b": Input(50), "constraint": tie}
    assert verdict(distance, lambda a, b: (a - b).abs(), **arguments) is None
    assert verdict(lambda a, b: distance(a, b) + 3 * (a - b) * (a == b), distance, **arguments) is not None


@pytest.mark.parametrize("seed", range(3))
def test_a_points_distance_from_itself_may_be_noise(seed):
    assert Checker(lambda x: torch.cdist(x, x), lambda x: torch.cdist(x, x), seed=seed).check(x=Input((50, 8))).probes


def test_a_breakdown_that_the_reference_shares_fails_if_it_lasts():
    def one_by_one(x):
        return sum(x.unbind(1))

    assert verdict(one_by_one, one_by_one, x=Input((3, 700), torch.bfloat16, low=1, high=2)) is Bug.LOST_PRECISION


def test_overflow_in_half_fails_though_the_reference_shares_it():
    def rms_norm(x):
        return x * x.square().mean(1, keepdim=True).add(1e-5).rsqrt()

    assert verdict(rms_norm, rms_norm, x=Input((9, 64), torch.half)) is Bug.VALUE_RANGE
