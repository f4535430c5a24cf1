"""The counter itself, against what an H100 showed."""

import pytest
import torch

from testing import device_costs


def test_each_kind_of_cost_is_counted():
    with device_costs.counting() as costs:
        x = torch.ones(1000).to(device_costs.device())
        total = (x[:500] + x[500:]).neg().sum().item()
        x.cpu()
    assert total == -1000
    assert costs.operators == ["add", "neg", "sum"]
    assert (costs.synchronizations, costs.bytes_to_device, costs.bytes_to_host) == (3, 4000, 4008)
    assert (costs.device_bytes, costs.peak_bytes) == (6000 + 4000 + 2004, 4000 + 2 * 2000)


def test_a_tensor_from_the_host_is_refused_as_on_a_gpu():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device=device_costs.device()) + torch.ones(2)


@pytest.mark.parametrize(
    ("size", "dtype", "measured"),
    [(10**6, torch.float32, 0.16e-3), (2**24, torch.float32, 0.6e-3), (2**24, torch.bfloat16, 0.38e-3)],
)
def test_the_prediction_for_torchs_comparison_is_near_what_was_measured(size, dtype, measured):
    x = torch.ones(size, dtype=dtype, device=device_costs.device())
    with device_costs.counting() as costs:
        torch.testing.assert_close(x, x)
    assert costs.seconds == pytest.approx(measured, rel=0.25)
