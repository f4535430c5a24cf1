import pytest
import torch

from devtest import Bug, Input, Operator, UsageError


def wrong_where(condition):
    return lambda x: x * (3 if condition(*x.shape) else 2)


@pytest.mark.parametrize(
    ("condition", "smallest", "special"),
    [
        (lambda m, n: n % 32, "m=1, n=1", "It passes when n is a multiple of 32"),
        (lambda m, n: n & (n - 1), "m=1, n=3", "It passes when n is a power of two"),
        (lambda m, n: n > 3000, "m=1, n=3001", "It passes with n=3000: look for a second block"),
        (lambda m, n: m > 100 and n > 100, "m=101, n=101", "It passes with m=100"),
        (lambda m, n: m == 1, "m=1, n=1", "It passes with m=2"),
        (lambda m, n: n == 1024, "m=1, n=1024", "It passes with n=1025"),
        (lambda m, n: n == 64 and m == 3, "m=3, n=64", "It passes with m=4"),
        (lambda m, n: n > 2048 and n % 8 == 0 and n % 256, "m=1, n=2056", "It passes with n=2057"),
    ],
)
def test_a_failure_shrinks_and_says_what_is_special(declare, finds, condition, smallest, special):
    message = finds(declare(wrong_where(condition)), "sizes", Bug.WRONG_RESULT)
    assert f"The smallest sizes that fail are {smallest}." in message
    assert special in message


def test_it_goes_past_the_typical_size(declare, finds):
    assert "n=6001." in finds(declare(wrong_where(lambda m, n: n > 6000), sizes=dict(m=2, n=6000)), "sizes")


def test_a_division_by_zero_is_no_refusal(declare, finds):
    message = finds(declare(lambda x: x * (2 * len(x) / len(x))), "sizes", Bug.EXCEPTION)
    assert "ZeroDivisionError" in message
    assert "There are no elements when m is 0." in message


def test_padding_that_shows_only_on_some_values_at_some_sizes(declare, finds):
    def row_maximum(x):
        return torch.nn.functional.pad(x, (0, -x.shape[1] % 32 * (x.shape[1] > 32))).amax(1)

    assert "m=1, n=33." in finds(declare(row_maximum, lambda x: x.amax(1)), "sizes", Bug.VALUE_RANGE)


def only_multiples_of_8(op):
    def refusing(x):
        if x.shape[1] % 8:
            raise ValueError("n must be a multiple of 8")
        return op(x)

    return refusing


def test_a_refusal_is_told_and_hides_no_bug_at_a_rounder_size(declare, finds, status):
    text = status(declare(only_multiples_of_8(lambda x: x * 2)), "sizes")
    assert text.startswith("refused: m=2, n=1 ")
    assert "(ValueError: n must be a multiple of 8)" in text
    assert "m=1, n=2056." in finds(declare(only_multiples_of_8(wrong_where(lambda m, n: n > 2048))), "sizes")


def test_supports_makes_a_refusal_a_failure(declare, finds):
    operator = declare(only_multiples_of_8(lambda x: x * 2), supports=[" Sizes "])
    assert "n must be a multiple of 8" in finds(operator, "sizes", Bug.EXCEPTION)


def test_only_the_values_of_a_list_or_range_are_tried_by_any_aspect(declare):
    seen = set()
    operator = declare(lambda x: seen.add(tuple(x.shape)) or x * 2, sizes=dict(m=[5, 2], n=range(24, 5000, 24)))
    assert operator.check(aspects="sizes, nan, reruns, huge, bounds, dtypes")["sizes"].status == "passed"
    assert {m for m, _ in seen} == {2, 5}
    assert {24, 4992} <= {n for _, n in seen} <= set(range(24, 5000, 24))


def test_a_listed_value_meets_ragged_sizes(finds):
    operator = Operator(
        lambda x, mode: x * (3 if mode == "c" and len(x) % 4 else 2),
        lambda x, mode: x * 2,
        lambda n, mode: dict(x=Input((n,)), mode=mode),
        sizes=dict(n=64, mode=["a", "b", "c"]),
    )
    assert "It passes with mode = 'a', 'b'." in finds(operator, "sizes")


def test_sizes_that_must_divide_each_other_still_grow(finds):
    operator = Operator(
        lambda x, groups: x * (3 if len(x) > 600 else 2),
        lambda x, groups: x * 2,
        lambda n, groups: dict(x=Input((n,)), groups=groups) if n % groups == 0 else None,
        sizes=dict(n=70, groups=[7]),
    )
    assert "n=602, groups=7" in finds(operator, "sizes")


def test_what_only_the_reference_rejects_is_invalid(declare, status):
    assert status(declare(lambda x: x.sort(1).values[:, -2:], lambda x: x.topk(2).values.flip(1)), "sizes") == "passed"


def test_a_norm_over_two_values_is_not_blamed_for_cancellation(declare, status):
    def norm(x):
        return torch.nn.functional.layer_norm(x, x.shape[1:])

    options = dict(sizes=dict(m=[1], n=64), spec=dict(requires_grad=True), dtypes=[torch.bfloat16], probes=[])
    assert status(declare(norm, lambda x: norm(x.double()).to(x.dtype), **options), "sizes") == "passed"


def test_a_size_that_could_never_vary_is_told(declare, status):
    text = status(declare(lambda x: x * 2, lambda x: x @ (2 * torch.eye(64, dtype=x.dtype))), "sizes")
    assert text == "passed: left out every other n, since the arguments or the reference reject it"


def test_a_reference_that_breaks_the_device_is_not_taken_for_an_invalid_size(declare):
    def reference(x):
        if x.shape[1] != 64:
            raise RuntimeError("CUDA error: device-side assert triggered")
        return x * 2

    with pytest.raises(UsageError, match="the reference broke the device at m=2, n=8"):
        declare(lambda x: x * 2, reference).check(aspects="sizes")


def test_running_out_of_memory_is_told_and_is_no_bug(declare, status):
    def op(x):
        if len(x) > 4096:
            raise torch.OutOfMemoryError
        return x * 2

    assert "left out m=4097, n=8" in status(declare(op), "sizes")


def test_a_quadratic_reference_is_not_run_at_a_size_that_would_exhaust_memory(status):
    longest = []

    def pairs(x):
        longest.append(len(x))
        return (x[:, None] - x).abs().sum(1)

    operator = Operator(pairs, pairs, lambda n: dict(x=Input((n,))), sizes=dict(n=16), probes=[])
    assert "left out n=65537, since that would take too much memory" in status(operator, "huge")
    assert max(longest) < 10_000
