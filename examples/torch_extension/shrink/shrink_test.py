import torch
from shrink import _library, _pybind, _stable  # noqa: F401 (importing an extension registers its operators)

from devtest import Input, Operator, instantiate_operator_tests


def declare(name, op):
    return Operator(
        op,
        lambda x, amount: torch.nn.functional.softshrink(x, amount),
        lambda m, n, dtype: dict(x=Input((m, n), dtype), amount=0.25),
        sizes=dict(m=32, n=64),
        dtypes=[torch.float32],
        name=name,
    )


registered = [declare("library", torch.ops.shrink.library), declare("stable", torch.ops.shrink.stable)]
instantiate_operator_tests(registered, globals())
instantiate_operator_tests([declare("pybind", _pybind.shrink)], globals(), only_for="cpu")
