"""Matrix products: broadcast, fused with a sum, chained and raised to a power.

The inputs are small whole numbers, so every dtype must give the exact answer.
"""

import functools

import numpy as np
import torch

from devtest import dtypes, dtypesIfCUDA, instantiate_device_type_tests, parametrize, run_tests
from testing.suites.linalg.matrices import DTYPES, LAYOUTS
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase, to_numpy, whole_numbers

INEXACT_DTYPES = (torch.half, torch.bfloat16, *DTYPES)
PRODUCTS = named(
    dot=((4,), (4,)),
    matrix_vector=((3, 4), (4,)),
    vector_matrix=((4,), (4, 5)),
    matrices=((3, 4), (4, 5)),
    batch_vector=((2, 3, 4), (4,)),
    vector_batch=((4,), (2, 4, 5)),
    batch_matrix=((2, 3, 4), (4, 5)),
    matrix_batch=((3, 4), (2, 4, 5)),
    batches=((2, 3, 4), (2, 4, 5)),
    broadcast_both=((2, 1, 3, 4), (3, 4, 5)),
    empty_sum=((2, 3, 0), (0, 5)),
)
FUSED = named(
    addmm=(torch.addmm, "ij,jk->ik", (3, 4), (4, 5)),
    addmv=(torch.addmv, "ij,j->i", (3, 4), (4,)),
    addr=(torch.addr, "i,j->ij", (3,), (5,)),
    baddbmm=(torch.baddbmm, "bij,bjk->bik", (2, 3, 4), (2, 4, 5)),
    addbmm=(torch.addbmm, "bij,bjk->ik", (2, 3, 4), (2, 4, 5)),
)
# The shape of the addend, from that of the product.
ADDENDS = named(
    same_shape=lambda shape: shape,
    scalar=lambda shape: (),
    last_dim=lambda shape: shape[-1:],
    all_but_last_dim=lambda shape: (*shape[:-1], 1),
)


def factor(shape, dtype, device, bound=3):
    """Whole numbers up to `bound`, in both parts of a complex dtype."""
    real, imaginary = (whole_numbers(shape, dtype, device, -bound, bound + 1) for _ in range(2))
    return real + 1j * imaginary if dtype.is_complex else real


@dtypesIfCUDA(*INEXACT_DTYPES)  # cuBLAS has no integer products.
@dtypes(torch.int32, torch.int64, *INEXACT_DTYPES)
class TestProducts(ReferenceTestCase):
    @parametrize("a_shape,b_shape", PRODUCTS)
    def test_matmul(self, device, dtype, a_shape, b_shape):
        a, b = factor(a_shape, dtype, device), factor(b_shape, dtype, device)
        self.assertExact(a @ b, to_numpy(a) @ to_numpy(b), dtype)

    @parametrize("lay_out", LAYOUTS)
    def test_matmul_non_contiguous(self, device, dtype, lay_out):
        a, b = factor((2, 3, 4), dtype, device), factor((2, 4, 5), dtype, device)
        self.assertExact(lay_out(a) @ lay_out(b), to_numpy(a) @ to_numpy(b), dtype)

    @parametrize("addend_shape", ADDENDS)
    @parametrize("fused,subscripts,a_shape,b_shape", FUSED)
    def test_fused(self, device, dtype, fused, subscripts, a_shape, b_shape, addend_shape):
        a, b = factor(a_shape, dtype, device), factor(b_shape, dtype, device)
        product = np.einsum(subscripts, to_numpy(a), to_numpy(b))
        addend = factor(addend_shape(product.shape), dtype, device)
        self.assertExact(fused(addend, a, b, beta=3, alpha=2), 3 * to_numpy(addend) + 2 * product, dtype)

    @parametrize(
        "sizes",
        named(two=(3, 4, 2), best_from_left=(1, 4, 3, 5), best_from_right=(5, 3, 4, 1), five=(2, 3, 2, 4, 3, 2)),
    )
    def test_chain(self, device, dtype, sizes):
        chain = [factor(sizes[i : i + 2], dtype, device, bound=1) for i in range(len(sizes) - 1)]
        self.assertExact(torch.linalg.multi_dot(chain), functools.reduce(np.matmul, map(to_numpy, chain)), dtype)

    @parametrize("power", [0, 1, 2, 3, 4, 6])
    @parametrize("shape", named(single=(3, 3), batched=(2, 4, 3, 3)))
    def test_power(self, device, dtype, shape, power):
        a = factor(shape, dtype, device, bound=1)
        self.assertExact(torch.linalg.matrix_power(a, power), np.linalg.matrix_power(to_numpy(a), power), dtype)


instantiate_device_type_tests(TestProducts, globals())

if __name__ == "__main__":
    run_tests()
