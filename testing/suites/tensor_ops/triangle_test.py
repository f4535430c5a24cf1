"""Triangles and diagonals of matrices."""

import numpy as np
import torch

from devtest import (
    dtypes,
    instantiate_device_type_tests,
    make_non_contiguous,
    make_tensor,
    parametrize,
    run_tests,
    slowTest,
)
from testing.suites.dtype_sets import EVERY_DTYPE, EVERY_WIDTH, FLOATS
from testing.suites.naming import named, shape_name
from testing.suites.reference import ReferenceTestCase, to_numpy, to_torch

TRIANGLES = named(triu=("triu", np.triu), tril=("tril", np.tril))
DIAGONALS = named(far_below=-9, below=-1, main=0, above=2, far_above=9)


class TestTriangle(ReferenceTestCase):
    @parametrize("diagonal", DIAGONALS)
    @parametrize("shape", [(4, 4), (3, 7), (7, 3), (2, 3, 4, 5), (0, 3), (3, 1, 1)], name_fn=shape_name)
    @parametrize("method,reference", TRIANGLES)
    @dtypes(torch.half, torch.int64)
    def test_shapes(self, device, dtype, method, reference, shape, diagonal):
        x = make_tensor(shape, dtype=dtype, device=device, exclude_zero=True)
        self.assertExact(getattr(x, method)(diagonal), reference(to_numpy(x), diagonal), dtype)

    @parametrize("restride", named(contiguous=torch.clone, transposed=lambda x: x.mT, with_gaps=make_non_contiguous))
    @parametrize("method,reference", TRIANGLES)
    @dtypes(*EVERY_DTYPE)
    def test_copy_and_in_place(self, device, dtype, method, reference, restride):
        x = restride(make_tensor((2, 5, 6), dtype=dtype, device=device))
        expected = reference(to_numpy(x), 1)
        self.assertExact(getattr(x, method)(1), expected, dtype)
        getattr(x, f"{method}_")(1)
        self.assertExact(x, expected, dtype)

    @parametrize("method,reference", TRIANGLES)
    @dtypes(*EVERY_WIDTH)
    def test_expanded_batch(self, device, dtype, method, reference):
        x = make_tensor((4, 5), dtype=dtype, device=device).expand(3, 2, 4, 5)
        self.assertExact(getattr(x, method)(), reference(to_numpy(x)), dtype)

    @parametrize("method,reference", TRIANGLES)
    @dtypes(*FLOATS)
    def test_clears_nan(self, device, dtype, method, reference):
        values = np.full((3, 3), np.nan)
        self.assertExact(getattr(to_torch(values, dtype, device), method)(), reference(values), dtype)

    @slowTest
    @parametrize("method,reference", TRIANGLES)
    @dtypes(torch.half, torch.float)
    def test_many_batches(self, device, dtype, method, reference):
        x = make_tensor((260, 260, 3, 3), dtype=dtype, device=device)
        self.assertExact(getattr(x, method)(), reference(to_numpy(x)), dtype)

    @parametrize("offset", named(below=-2, main=0, above=17))
    @parametrize("shape", [(), (5,), (2, 3, 2)], name_fn=shape_name)
    @dtypes(*EVERY_WIDTH)
    def test_diagflat(self, device, dtype, shape, offset):
        x = make_tensor(shape, dtype=dtype, device=device)
        self.assertExact(torch.diagflat(x, offset), np.diagflat(to_numpy(x), offset), dtype)

    @dtypes(*EVERY_DTYPE)
    def test_diagflat_reads_a_transposed_tensor_by_rows(self, device, dtype):
        x = make_tensor((2, 3), dtype=dtype, device=device).T
        self.assertExact(torch.diagflat(x), np.diagflat(to_numpy(x)), dtype)


instantiate_device_type_tests(TestTriangle, globals())

if __name__ == "__main__":
    run_tests()
