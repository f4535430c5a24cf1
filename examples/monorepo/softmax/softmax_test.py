import torch
from softmax import compile_cache
from softmax.kernel import softmax

from devtest import Checker, Input, Output, TestCase, dtypes, dtypesIfCUDA, instantiate_device_type_tests, parametrize

compile_cache.keep_between_runs()


class TestSoftmax(TestCase):
    @parametrize("columns", [1, 33, 128])
    # Triton's interpreter computes with NumPy, which has no bfloat16.
    @dtypesIfCUDA(torch.bfloat16, torch.float16, torch.float32)
    @dtypes(torch.float16, torch.float32)
    def test_matches_torch(self, device, dtype, columns):
        checker = Checker(softmax, lambda x: x.softmax(1), device)
        checker.check(x=Input((3, columns), dtype), out=Output((3, columns), dtype))


instantiate_device_type_tests(TestSoftmax, globals())
