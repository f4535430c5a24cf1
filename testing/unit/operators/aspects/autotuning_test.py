import torch
import triton
import triton.language as tl


@triton.jit
def double(x, y, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < count), at < count)


def tuned(blocks, **options):
    """Its grid is right for blocks of 4,096 or more. The first configuration is always the fastest."""
    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    kernel = triton.autotune(configs, ["count"], do_bench=lambda launch, quantiles: [1.0] * 3, **options)(double)

    def op(x):
        y = torch.empty(x.shape)
        kernel[(triton.cdiv(x.numel(), 4096),)](x.contiguous(), y, x.numel())
        return y

    return op


def test_a_configuration_that_is_never_picked_here_is_tried_and_named(declare, finds):
    assert "config:  double with BLOCK: 2048" in finds(declare(tuned([4096, 8192, 2048])), "autotuning")


def test_one_that_the_kernel_prunes_is_not(declare):
    pruning = {"early_config_prune": lambda configs, arguments, **_: configs[:2]}
    operator = declare(tuned([4096, 8192, 2048], prune_configs_by=pruning))
    assert operator.check(aspects="autotuning")["autotuning"].passed == 4


def test_without_an_autotuner_there_is_no_case(declare, status):
    assert status(declare(lambda x: x * 2), "autotuning").startswith("not applicable")
