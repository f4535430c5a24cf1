"""What is particular to the math operators: their rounding, their special values and their largest sizes."""

import itertools
import math

import torch

from devtest import TestCase, dtypes, instantiate_device_type_tests, make_tensor, parametrize
from kernels import ops

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
EXACT = {"atol": 0, "rtol": 0}

# Around the vectors' widths, and large enough for threads and for CUB's second pass.
SIZES = (1, 2, 7, 8, 9, 63, 64, 65, 1025, 300_001)


def random(shape, device, dtype, offset=0):
    """Starts `offset` elements past an aligned address."""
    shape = (shape,) if isinstance(shape, int) else shape
    return make_tensor((offset + math.prod(shape),), device=device, dtype=dtype, low=-1, high=1)[offset:].view(shape)


def special_values(device, dtype):
    info = torch.finfo(dtype)
    magnitudes = [0, info.tiny / 4, info.tiny, 1, info.max, math.inf, math.nan]
    values = torch.tensor(magnitudes, dtype=torch.float64, device=device).to(dtype)
    return torch.cat([values, -values])


class TestVectors(TestCase):
    @dtypes(*FLOATS)
    def test_fill_rounds_as_a_cast_does(self, device, dtype):
        out = random(3, device, dtype)
        for value in (math.nan, -math.inf, 1e300, 65519, 65520, 3e-8, 2e-8, 1 + 2**-11, 1 + 2**-8, 1 + 3 * 2**-8):
            ops.fill(out, value)
            self.assertEqual(out.cpu(), torch.full((3,), value, dtype=torch.float64).to(dtype), **EXACT)

    @dtypes(*FLOATS)
    def test_elemwise_max_of_special_values(self, device, dtype):
        values = special_values(device, dtype)
        a, b = torch.broadcast_tensors(values[:, None], values)
        self.assertEqual(ops.elemwise_max(a, b), torch.maximum(a, b), **EXACT)

    @dtypes(*FLOATS)
    def test_reductions_see_every_part(self, device, dtype):
        for size, offset, value in itertools.product(SIZES, (0, 1), (-2, 2, math.nan, -math.nan)):
            for index in {0, size // 2, size - 1}:
                x = random(size, device, dtype, offset)
                x[index] = value
                self.assertEqual((ops.reduce_min(x), ops.reduce_max(x)), (x.min(), x.max()), **EXACT)

    @dtypes(*FLOATS)
    def test_reductions_of_special_values(self, device, dtype):
        for pair in itertools.product(special_values(device, dtype), repeat=2):
            x = torch.stack(pair)
            self.assertEqual((ops.reduce_min(x), ops.reduce_max(x)), (x.min(), x.max()), **EXACT)

    @dtypes(*FLOATS)
    def test_add_striped_batch(self, device, dtype):
        stripes = [
            (825, 825, 9),
            (64, 80, 5),
            (64, 81, 5),
            (10, 3, 4),
            (5, 0, 3),
            (5, 5, 0),
            (0, 4, 2),
            (40_000, 40_000, 6),
            (9_000, 9_001, 19),
        ]
        for (size, stripe, batch), offset in itertools.product(stripes, (0, 1)):
            x, y = random(max(batch - 1, 0) * stripe + size, device, dtype, offset), random(size, device, dtype, offset)
            expected = y.double() + x.double().as_strided((batch, size), (stripe, 1)).sum(0)
            ops.add_striped_batch(x, y, stripe, batch)
            self.assertEqual(y, expected.to(dtype))

    @dtypes(torch.float16, torch.bfloat16)
    def test_add_striped_batch_sums_in_float32(self, device, dtype):
        y = torch.zeros(3, device=device, dtype=dtype)
        ops.add_striped_batch(torch.ones(4096 * 3, device=device, dtype=dtype), y, 3, 4096)
        self.assertEqual(y.tolist(), [4096] * 3, **EXACT)

    @dtypes(torch.float64, torch.bfloat16)
    def test_arrays_larger_than_the_caches(self, device, dtype):
        size = (33 << 20) // dtype.itemsize + 5
        a = torch.arange(251, device=device, dtype=dtype).repeat(size // 251 + 1)[1 : size + 1]
        whole = torch.zeros(size + 4, device=device, dtype=dtype)
        out = whole[3:-1]
        ops.fill(out, 100)
        self.assertEqual(ops.elemwise_max(a, out), a.clamp(min=100), **EXACT)
        ops.copy_vector(a, out)
        self.assertEqual(whole, torch.nn.functional.pad(a, (3, 1)), **EXACT)
        for peak, index in enumerate((0, size // 4 - 1, size // 4, size // 3, size - 2000, size - 1), start=1):
            out[index] = 256 * peak
            self.assertEqual(ops.reduce_max(out).item(), 256 * peak, **EXACT)


class TestGemm(TestCase):
    @dtypes(*FLOATS)
    @parametrize("trans_a,trans_b", itertools.product((False, True), repeat=2))
    def test_against_float64(self, device, dtype, trans_a, trans_b):
        shapes = [
            (3, 5, 6, 10),
            (1, 1, 1, 1),
            (1, 130, 67, 300),
            (2, 20, 150, 290),
            (3, 33, 1100, 17),
            (0, 2, 3, 4),
            (2, 0, 3, 4),
            (2, 3, 4, 0),
        ]
        for (batch, m, n, k), (alpha, beta, offset) in itertools.product(shapes, [(1, 0, 0), (-0.5, 0.25, 1)]):
            a = random((batch, k, m) if trans_a else (batch, m, k), device, dtype, offset)
            b = random((batch, n, k) if trans_b else (batch, k, n), device, dtype, offset)
            c = random((batch, m, n), device, dtype, offset)
            expected = alpha * (a.mT if trans_a else a).double() @ (b.mT if trans_b else b).double() + beta * c.double()
            ops.gemm_batched(a, b, c, trans_a, trans_b, alpha, beta)
            self.assertEqual(c, expected.to(dtype), atol=1e-12 if dtype == torch.float64 else 1e-4)

    @dtypes(*FLOATS)
    def test_a_zero_factor_reads_nothing(self, device, dtype):
        for size, k in [(4, 3), (4, 0), (200, 200)]:
            a = torch.ones(2, size, k, device=device, dtype=dtype)
            c = a.new_full((2, size, size), math.nan)
            ops.gemm_batched(a, a, c, trans_b=True)
            self.assertEqual(c, torch.full_like(c, k))
            ops.gemm_batched(a * math.nan, a, c, trans_b=True, alpha=0, beta=0.5)
            self.assertEqual(c, torch.full_like(c, k / 2))

    @dtypes(torch.float16, torch.bfloat16)
    def test_sums_in_float32(self, device, dtype):
        a, c = torch.ones(1, 2, 8193, device=device, dtype=dtype), torch.empty(1, 2, 2, device=device, dtype=dtype)
        b = a.clone()
        b[..., 4097:] = -1
        ops.gemm_batched(a, b, c, trans_b=True)
        self.assertEqual(c, torch.ones_like(c), **EXACT)

    def test_float32_is_not_tf32(self, device):
        a, c = torch.full((1, 256, 256), 1 + 2**-20, device=device), torch.empty(1, 256, 256, device=device)
        ops.gemm_batched(a, torch.eye(256, device=device)[None], c)
        self.assertEqual(c, a, **EXACT)


instantiate_device_type_tests(TestVectors, globals())
instantiate_device_type_tests(TestGemm, globals())
