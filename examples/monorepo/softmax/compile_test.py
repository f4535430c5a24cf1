"""A plain py_test. Triton's interpreter accepts code that its compiler refuses, and compiling needs no GPU."""

import unittest

import triton
from softmax import compile_cache
from softmax.kernel import softmax_kernel
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

SIGNATURE = {"x": "*bf16", "out": "*bf16", "x_stride": "i32", "out_stride": "i32", "columns": "i32"}


class CompileTest(unittest.TestCase):
    def test_compiles_for_sm_90(self):
        source = ASTSource(softmax_kernel, SIGNATURE | {"BLOCK": "constexpr"}, {"BLOCK": 128})
        kernel = triton.compile(source, target=GPUTarget("cuda", 90, warp_size=32))
        print("machine code:", kernel.metadata_group["softmax_kernel.cubin"])
        self.assertIn(".target sm_90", kernel.asm["ptx"])


if __name__ == "__main__":
    compile_cache.keep_between_runs()
    unittest.main()
