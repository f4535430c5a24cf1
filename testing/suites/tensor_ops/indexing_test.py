"""Basic and advanced indexing, for reading and for writing."""

import numpy as np
import torch

from devtest import dtypes, instantiate_device_type_tests, make_tensor, onlyCPU, parametrize, run_tests
from testing.suites.dtype_sets import EVERY_WIDTH, FLOATS
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase, to_numpy, whole_numbers

SHAPE = (4, 5, 6)
BASIC = named(
    integer=np.s_[1],
    negative=np.s_[-1, -2],
    element=np.s_[1, 2, 3],
    slices=np.s_[1:3, :, 2:],
    steps=np.s_[::2, 1::3],
    past_the_end=np.s_[2:100],
    empty_slice=np.s_[:, 3:3],
    ellipsis=np.s_[..., 2],
    inner_ellipsis=np.s_[1, ..., 2],
    needless_ellipsis=np.s_[1, 2, ..., 3],
    new_axes=np.s_[None, 2, :, None],
)
# No index picks an element twice, since the order of two writes to one element is not defined.
ADVANCED = named(
    rows=([2, 0],),
    last_dim=(..., [5, 0, -2]),
    points=([0, 3, 1], [4, 0, 2], [1, 1, 5]),
    adjacent=(slice(None), [0, 2], [1, 3]),
    separated=([0, 2], slice(None), [1, 3]),
    outer=([[0], [3]], [1, 2, 4]),
    matrix=(slice(1, 3), [[0, 1], [4, 2]]),
    with_integer=(1, [0, 2]),
    with_new_axis=([0, 2], None, [1, 3]),
    with_steps=(slice(None, None, 2), [3, 1], slice(1, None, 2)),
    nothing=(np.zeros(0, np.int64),),
    mask=([True, False, True, True],),
    full_mask=(np.arange(120).reshape(SHAPE) % 7 == 0,),
    mask_and_integers=([True, False, False, True], [1, 2]),
)


def on_device(index, device):
    """The index with its lists and arrays as tensors."""
    if not isinstance(index, tuple):
        return index
    return tuple(torch.tensor(part, device=device) if isinstance(part, list | np.ndarray) else part for part in index)


class TestIndexing(ReferenceTestCase):
    @parametrize("noncontiguous", [False, True])
    @parametrize("index", BASIC + ADVANCED)
    @dtypes(*EVERY_WIDTH)
    def test_read(self, device, dtype, index, noncontiguous):
        x = make_tensor(SHAPE, dtype=dtype, device=device, noncontiguous=noncontiguous)
        self.assertExact(x[on_device(index, device)], to_numpy(x)[index], dtype)

    @parametrize("noncontiguous", [False, True])
    @parametrize("index", BASIC + ADVANCED)
    @dtypes(*EVERY_WIDTH)
    def test_write(self, device, dtype, index, noncontiguous):
        x = make_tensor(SHAPE, dtype=dtype, device=device, noncontiguous=noncontiguous)
        expected = to_numpy(x)
        values = make_tensor(expected[index].shape, dtype=dtype, device=device)
        expected[index] = to_numpy(values)
        x[on_device(index, device)] = values
        self.assertExact(x, expected, dtype)

    @parametrize("index", BASIC + ADVANCED)
    @dtypes(torch.uint8, torch.bfloat16)
    def test_write_a_number(self, device, dtype, index):
        x = make_tensor(SHAPE, dtype=dtype, device=device)
        expected = to_numpy(x)
        expected[index] = x[on_device(index, device)] = 42
        self.assertExact(x, expected, dtype)

    @parametrize("index", ADVANCED)
    def test_index_that_is_not_on_the_device(self, device, index):
        x = make_tensor(SHAPE, dtype=torch.float, device=device)
        self.assertExact(x[index], to_numpy(x)[index], torch.float)
        self.assertExact(x[on_device(index, "cpu")], to_numpy(x)[index], torch.float)

    @dtypes(*FLOATS)
    def test_gradient_adds_up_repeats(self, device, dtype):
        x = torch.zeros(4, 3, dtype=dtype, device=device, requires_grad=True)
        index, upstream = ([0, 2, 0, 0, 3, 2],), whole_numbers((6, 3), dtype, device)
        x[on_device(index, device)].backward(upstream)
        expected = np.zeros((4, 3))
        np.add.at(expected, index, to_numpy(upstream))
        self.assertExact(x.grad, expected, dtype)

    @dtypes(torch.int32, torch.double)
    def test_long_tensor(self, device, dtype):
        x = torch.arange(123_344, dtype=dtype, device=device)
        positions = [0, 123, 44_488, 68_807, 123_343]
        self.assertExact(x[positions], positions, dtype)

    @dtypes(torch.half, torch.int64)
    def test_long_index(self, device, dtype):
        x = make_tensor((1000,), dtype=dtype, device=device)
        index = torch.randint(-1000, 1000, (100_000,), device=device)
        self.assertExact(x[index], to_numpy(x)[to_numpy(index)], dtype)

    @parametrize(
        "index,error,message",
        named(
            out_of_range=(np.s_[0, 5], IndexError, "out of bounds"),
            too_many=(np.s_[0, 0, 0, 0], IndexError, "too many indices"),
            zero_step=(np.s_[::0], ValueError, "step"),
            negative_step=(np.s_[::-1], ValueError, "step"),
            fraction=(1.5, IndexError, "only integers"),
            lengths_differ=(([0, 1], [0, 1, 2]), IndexError, "could not be broadcast"),
            short_mask=(([True, False],), IndexError, "shape of the mask"),
        ),
    )
    def test_refuses(self, device, index, error, message):
        with self.assertRaisesRegex(error, message):
            torch.ones(SHAPE, device=device)[on_device(index, device)]

    @onlyCPU  # On CUDA this is a device-side assert, which ends the context.
    def test_refuses_a_tensor_index_out_of_range(self, device):
        with self.assertRaisesRegex(IndexError, "out of bounds"):
            torch.ones(SHAPE, device=device)[torch.tensor([0, 4])]


instantiate_device_type_tests(TestIndexing, globals())

if __name__ == "__main__":
    run_tests()
