"""Random permutations, integers and categories."""

import numpy as np
import torch

from devtest import dtypes, freeze_rng_state, instantiate_device_type_tests, make_non_contiguous, parametrize, run_tests
from testing.suites.dtype_sets import FLOATS
from testing.suites.frequencies import frequency_tolerance
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase, to_numpy, to_torch

DRAWS = 50_000
SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64, *FLOATS)


class TestRandom(ReferenceTestCase):
    def assertDrawnFrom(self, sample, weights):
        """Each value of `sample` is a position in `weights`, as often as its weight says, and never if that is zero."""
        outcomes, counts = np.unique(sample, return_counts=True)
        self.assertEqual(outcomes.tolist(), np.flatnonzero(weights).tolist(), atol=0, rtol=0)
        expected = np.array(weights)[np.flatnonzero(weights)] / sum(weights)
        self.assertEqual(counts / sample.size, expected, atol=frequency_tolerance(sample.size, len(weights)), rtol=0)

    @parametrize("length", [0, 1, 5, 100])
    @dtypes(torch.uint8, torch.int32, torch.int64, torch.half, torch.float, torch.double)
    def test_randperm_holds_each_number_once(self, device, dtype, length):
        permutation = torch.randperm(length, dtype=dtype, device=device)
        self.assertExact(permutation.sort().values, np.arange(length), dtype)

    @dtypes(torch.int32, torch.int64, torch.float)
    def test_randperm_mixes_a_long_range(self, device, dtype):
        permutation = to_numpy(torch.randperm(4 * DRAWS, dtype=dtype, device=device)).astype(np.int64)
        self.assertEqual(np.sort(permutation), np.arange(4 * DRAWS))
        self.assertDrawnFrom(permutation[:DRAWS] // DRAWS, [1] * 4)

    def test_randperm_into_a_strided_out(self, device):
        columns = torch.full((30, 2), -1, device=device)
        torch.randperm(30, out=columns[:, 0])
        self.assertExact(columns.sort(0).values, [[number, -1] for number in range(30)], torch.int64)

    def test_randperm_follows_the_generator(self, device):
        with freeze_rng_state():
            first = torch.randperm(100, device=device).tolist()
        self.assertEqual(torch.randperm(100, device=device).tolist(), first)
        self.assertNotEqual(torch.randperm(100, device=device).tolist(), first)

    @dtypes(torch.half)
    def test_randperm_refuses_numbers_that_the_dtype_lacks(self, device, dtype):
        self.assertExact(torch.randperm(2049, dtype=dtype, device=device).sort().values, np.arange(2049), dtype)
        with self.assertRaisesRegex(RuntimeError, "cannot be greater than 2049"):
            torch.randperm(2050, dtype=dtype, device=device)

    @parametrize("low,high", named(negative=(-10, -1), across_zero=(-2, 3), one_value=(-5, -4)))
    @dtypes(*SIGNED)
    def test_integers_below_zero(self, device, dtype, low, high):
        sample = torch.empty(DRAWS, dtype=dtype, device=device).random_(low, high)
        self.assertDrawnFrom(to_numpy(sample) - low, [1] * (high - low))

    def test_integers_refuse_an_empty_range(self, device):
        with self.assertRaisesRegex(RuntimeError, "less than"):
            torch.empty(3, device=device).random_(-1, -1)

    # The weights sum to powers of two, so their running shares are exact in every dtype.
    @parametrize("weights", named(even=[1, 1, 1, 1], skewed=[12, 3, 1], with_zeros=[3, 0, 0, 1, 0], certain=[2, 0]))
    @dtypes(*FLOATS)
    def test_multinomial(self, device, dtype, weights):
        sample = torch.multinomial(to_torch(weights, dtype, device), DRAWS, replacement=True)
        self.assertDrawnFrom(to_numpy(sample), weights)

    # Not in half: CUDA rounds its uniform draw to the dtype, and one that underflows picks the first category.
    @dtypes(torch.bfloat16, torch.float, torch.double)
    def test_multinomial_never_picks_a_leading_zero(self, device, dtype):
        sample = torch.multinomial(to_torch([0, 0, 1, 3], dtype, device), DRAWS, replacement=True)
        self.assertDrawnFrom(to_numpy(sample), [0, 0, 1, 3])

    @dtypes(*FLOATS)
    def test_multinomial_rows_have_their_own_weights(self, device, dtype):
        weights = make_non_contiguous(to_torch([[3, 1, 0], [1, 0, 7]], dtype, device))
        first, second = to_numpy(torch.multinomial(weights, DRAWS, replacement=True))
        self.assertDrawnFrom(first, [3, 1, 0])
        self.assertDrawnFrom(second, [1, 0, 7])

    @dtypes(torch.float, torch.double)
    def test_multinomial_without_replacement(self, device, dtype):
        weights = to_torch([5, 0, 2, 1], dtype, device).expand(DRAWS, 4)
        sample = torch.multinomial(weights, 3)
        self.assertExact(sample.sort(1).values, np.tile([0, 2, 3], (DRAWS, 1)), torch.int64)
        self.assertDrawnFrom(to_numpy(sample[:, 0]), [5, 0, 2, 1])

    @parametrize(
        "shape,count,message",
        named(
            three_dims=((2, 2, 2), 1, "1 or 2 dim"),
            no_samples=((3,), 0, "n_sample <= 0"),
            more_than_there_are=((3,), 4, "without replacement"),
        ),
    )
    def test_multinomial_refuses(self, device, shape, count, message):
        with self.assertRaisesRegex(RuntimeError, message):
            torch.multinomial(torch.ones(shape, device=device), count)


instantiate_device_type_tests(TestRandom, globals())

if __name__ == "__main__":
    run_tests()
