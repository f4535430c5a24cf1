"""Views, and copies that make a tensor contiguous."""

import numpy as np
import torch

from devtest import dtypes, instantiate_device_type_tests, make_tensor, parametrize, run_tests
from testing.suites.dtype_sets import EVERY_DTYPE, EVERY_WIDTH
from testing.suites.naming import named, shape_name
from testing.suites.reference import ReferenceTestCase, to_numpy

STRIDED = named(
    transposed=lambda x: x.swapaxes(0, 2),
    stepped=lambda x: x[:, ::2],
    narrowed=lambda x: x[..., 1:4],
)


class TestView(ReferenceTestCase):
    @parametrize(
        "before,after",
        named(
            split=((15,), (3, 5)),
            inferred=((15,), (-1, 5)),
            flattened=((3, 5), (-1,)),
            padded_with_ones=((3, 5), (1, 3, 1, 5, 1)),
            to_scalar=((1, 1), ()),
            from_scalar=((), (1, 1)),
            empty=((0,), (3, 0, 2)),
            empty_inferred=((3, 0), (-1, 3)),
        ),
    )
    @dtypes(*EVERY_WIDTH)
    def test_reshapes(self, device, dtype, before, after):
        x = make_tensor(before, dtype=dtype, device=device)
        self.assertExact(x.view(after), to_numpy(x).reshape(after), dtype)

    @dtypes(*EVERY_DTYPE)
    def test_writes_reach_the_base(self, device, dtype):
        x = torch.zeros(6, dtype=dtype, device=device)
        x.view(2, 3)[:, 1] = 1
        self.assertExact(x, [0, 1, 0, 0, 1, 0], dtype)

    @parametrize("shape", [(4, 6), (2, 2, 6), (4, 3, 2), (4, 1, 6, 1)], name_fn=shape_name)
    @dtypes(*EVERY_WIDTH)
    def test_regroups_within_contiguous_runs(self, device, dtype, shape):
        x = make_tensor((2, 3, 4), dtype=dtype, device=device).permute(2, 0, 1)
        view = x.view(shape)
        self.assertEqual(view.data_ptr(), x.data_ptr())
        self.assertExact(view, to_numpy(x).reshape(shape), dtype)

    @dtypes(*EVERY_WIDTH)
    def test_of_an_expanded_tensor(self, device, dtype):
        x = make_tensor((1, 6), dtype=dtype, device=device)
        self.assertExact(x.expand(4, 6).view(2, 2, 3, 2), np.tile(to_numpy(x), 4).reshape(2, 2, 3, 2), dtype)

    @parametrize(
        "shape,message",
        named(
            other_count=((5, 5), "invalid for input of size 24"),
            indivisible=((7, -1), "invalid for input of size 24"),
            two_inferred=((-1, -1), "only one dimension"),
            across_runs=((8, 3), "not compatible"),
        ),
    )
    def test_refuses(self, device, shape, message):
        with self.assertRaisesRegex(RuntimeError, message):
            torch.ones(2, 3, 4, device=device).permute(2, 0, 1).view(shape)

    @parametrize("restride", STRIDED)
    @dtypes(*EVERY_DTYPE)
    def test_contiguous_copies_in_row_order(self, device, dtype, restride):
        x = make_tensor((3, 4, 5), dtype=dtype, device=device)
        self.assertFalse(restride(x).is_contiguous())
        packed = restride(x).contiguous()
        self.assertExact(packed.as_strided((packed.numel(),), (1,)), restride(to_numpy(x)).ravel(), dtype)

    @parametrize("stride", [0, 20, 1000])
    def test_stride_of_a_single_row_does_not_count(self, device, stride):
        x = torch.ones(400, device=device).as_strided((1, 16, 5, 5), (stride, 25, 5, 1))
        self.assertTrue(x.is_contiguous())
        self.assertIs(x.contiguous(), x)


instantiate_device_type_tests(TestView, globals())

if __name__ == "__main__":
    run_tests()
