import torch
from softmax import compile_cache
from softmax.kernel import softmax

from devtest import Input, Operator, Output, instantiate_operator_tests

compile_cache.keep_between_runs()

operator = Operator(
    softmax,
    lambda x: x.softmax(1),
    lambda rows, columns, dtype: dict(x=Input((rows, columns), dtype), out=Output((rows, columns), dtype)),
    # Triton's interpreter takes a millisecond for each row, and computes with NumPy, which has no bfloat16.
    sizes=dict(rows=4 if torch.cuda.is_available() else [4, 0, 1], columns=1024),
    dtypes={"cpu": [torch.float32], "cuda": [torch.bfloat16, torch.float16, torch.float32]},
    errors=[(dict(out=Output((2, 3))), ValueError, "one shape")],
)
instantiate_operator_tests([operator], globals())
