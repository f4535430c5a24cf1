import pytest
import torch
import torch.nn.functional as F

from devtest import Bug, Checker, CheckFailure, InOut, Input

BF16 = torch.bfloat16
SEEDS = pytest.mark.parametrize("seed", range(3))


def scaled(function, factor):
    return lambda x: (function(x.float()) * factor).to(x.dtype)


def fixed(*shape, scale=1):
    return Input.of((scale * torch.randn(shape, generator=torch.Generator().manual_seed(0))).to(BF16))


@SEEDS
@pytest.mark.parametrize(
    ("function", "x", "factor"),
    [
        (lambda x: x * 1, Input((256, 256), BF16), 1.01),
        (lambda x: x * 1, fixed(300), 0.99),
        (lambda x: x.mean(1), Input((64, 128), BF16), 128 / 127),
        (lambda x: F.layer_norm(x, (50,)), Input((8, 50), BF16), (49 / 50) ** 0.5),
        (lambda x: x.softmax(1), Input((1, 300), BF16), 1.01),
        (lambda x: x @ x.T, Input((20, 64), BF16), 0.99),
        (lambda x: x.square().mean(), Input((5, 5), BF16), 1.01),
        (lambda x: x.square().mean(), fixed(5, 5), 1.02),
        (lambda x: x.tan(), Input(400, BF16), 1.02),
        (lambda x: x.exp(), fixed(20, scale=5), 1.02),
    ],
)
def test_a_wrong_factor_is_found_in_bfloat16(function, x, factor, seed):
    assert Checker(scaled(function, 1), function, seed=seed).check(x=x).probes
    with pytest.raises(CheckFailure) as caught:
        Checker(scaled(function, factor), function, seed=seed).check(x=x)
    assert caught.value.kind is Bug.LOST_PRECISION


def test_a_wrong_factor_is_found_in_a_gradient():
    def op(x):
        y = x.float().tanh()
        y.register_hook(lambda grad: 1.01 * grad)
        return y.to(x.dtype)

    with pytest.raises(CheckFailure, match=r"On average x\.grad is 1\.0% too large"):
        Checker(op, lambda x: x.tanh()).check(x=Input(500, BF16, requires_grad=True))


@SEEDS
@pytest.mark.parametrize("x", [Input((1, 999), BF16), Input(1, BF16), fixed(1, 999)], ids=repr)
@pytest.mark.parametrize(
    ("op", "reference"),
    [
        (lambda x: x * x.new_tensor(1.0117), lambda x: x * 1.0117),  # the worst that a constant rounds
        (lambda x: x * x.abs().sum().reciprocal(), lambda x: x / x.abs().sum()),
        (lambda x: (x * x.new_tensor(1.0117)).exp(), lambda x: (x * 1.0117).exp()),
        (lambda x: x * x.square().mean().add(1e-6).sqrt().reciprocal(), lambda x: F.rms_norm(x, x.shape, eps=1e-6)),
    ],
)
def test_rounded_constants_and_normalizers_pass(op, reference, x, seed):
    assert Checker(op, reference, seed=seed).check(x=x).probes


@pytest.mark.parametrize("size", [8, 2000])
@pytest.mark.parametrize(("dtype", "rate"), [(BF16, 1e-3), (BF16, 1e-6), (torch.half, 1e-3), (torch.float, 1e-9)])
class TestUpdates:
    def check(self, op, size, dtype, rate):
        return Checker(op, lambda p, g: p - rate * g).check(p=InOut(size, dtype), g=Input(size, dtype))

    def test_right_ones_pass(self, size, dtype, rate):
        assert self.check(lambda p, g: p.copy_(p.float() - rate * g.float()), size, dtype, rate).probes
        assert self.check(lambda p, g: p.sub_(rate * g), size, dtype, rate).probes

    @pytest.mark.parametrize("factor", [0, 1.02])
    def test_wrong_ones_fail(self, size, dtype, rate, factor):
        with pytest.raises(CheckFailure):
            self.check(lambda p, g: p.copy_(p.float() - factor * rate * g.float()), size, dtype, rate)


@pytest.mark.parametrize("dtype", [BF16, torch.half, torch.float], ids=str)
def test_adam_passes_and_needs_its_bias_correction(dtype):
    def adam(p, g, m, v, correction=1 - 0.9**30):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        return p * (1 - 1e-5) - 1e-3 * m / correction / (v.sqrt() + 1e-8), m, v

    def check(**options):
        def op(p, g, m, v):
            for state, new in zip((p, m, v), adam(p.float(), g.float(), m.float(), v.float(), **options), strict=True):
                state.copy_(new)

        states = {"p": InOut(500, dtype), "m": InOut(500, dtype), "v": InOut(500, dtype, low=0)}
        return Checker(op, lambda p, g, m, v: adam(p, g, m, v)).check(g=Input(500, dtype), **states)

    assert check().probes
    with pytest.raises(CheckFailure):
        check(correction=1)


@SEEDS
def test_a_step_that_does_nothing_fails_on_bounded_values_and_on_a_decay(seed):
    with pytest.raises(CheckFailure):
        checker = Checker(lambda p, g: None, lambda p, g: p - 1e-4 * g, seed=seed)
        checker.check(p=InOut(30, BF16, low=-1, high=1), g=Input(30, BF16))
    with pytest.raises(CheckFailure, match=r"p is 1\.\d% too large"):
        Checker(lambda p: None, lambda p: 0.99 * p, seed=seed).check(p=InOut(300, BF16))
