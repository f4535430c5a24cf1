import torch
from leaky_relu.binding import leaky_relu

from devtest import Input, Operator, Output, instantiate_operator_tests

operator = Operator(
    leaky_relu,
    lambda x, slope: torch.nn.functional.leaky_relu(x, slope),
    lambda count, dtype: dict(x=Input((count,), dtype), out=Output((count,), dtype), slope=0.125),
    # As many as the grid covers in one pass. Larger counts are tried too.
    sizes=dict(count=4096 * 256),
    dtypes=[torch.float32],
    supports=["graph"],
)
instantiate_operator_tests([operator], globals(), only_for="cuda")
