"""Random matrices with a known spectrum, and the shapes and layouts that every solver is tried on.

No matrix here is ill-conditioned, so one tight tolerance holds under every seed.
"""

import numpy as np
import torch

from devtest import dtypes, make_non_contiguous, requires, slowTest, subtest, tol, toleranceOverride
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase, to_numpy, to_torch

TOLERANCES = {
    torch.float: tol(1e-4, 1e-4),
    torch.cfloat: tol(1e-4, 1e-4),
    torch.double: tol(1e-11, 1e-11),
    torch.cdouble: tol(1e-11, 1e-11),
}
DTYPES = tuple(TOLERANCES)

# More matrices than the 65,535 blocks that a CUDA grid holds along y or z.
MANY = (260, 260)

SQUARES = named(
    one_by_one=(1, 1),
    single=(5, 5),
    wider_than_a_warp=(35, 35),
    batch_of_one=(1, 4, 4),
    batched=(3, 5, 5),
    nested_batches=(2, 3, 4, 4),
    empty=(0, 0),
    empty_batch=(0, 3, 3),
)
SQUARES_AND_MANY = [*SQUARES, subtest((*MANY, 3, 3), name="many_batches", decorators=[slowTest])]
RECTANGLES = named(
    square=(5, 5),
    tall=(7, 3),
    wide=(3, 7),
    column=(4, 1),
    wider_than_a_warp=(40, 35),
    batched_tall=(3, 6, 4),
    batched_wide=(2, 3, 4, 6),
)

# The shapes of A and B in AX = B. No B is shaped like A without its last dimension: torch reads that as vectors.
SYSTEMS = [
    *named(
        one_by_one=((1, 1), (1, 2)),
        one_column=((5, 5), (5, 1)),
        many_columns=((5, 5), (5, 7)),
        wider_than_a_warp=((35, 35), (35, 3)),
        batch_of_one=((1, 5, 5), (1, 5, 2)),
        batched=((4, 5, 5), (4, 5, 3)),
        nested_batches=((2, 3, 4, 4), (2, 3, 4, 6)),
        broadcast_matrix=((4, 4), (2, 1, 3, 4, 2)),
        broadcast_right_side=((2, 1, 3, 4, 4), (4, 6)),
        broadcast_both=((1, 3, 1, 4, 4), (2, 1, 3, 4, 5)),
        empty_batch=((0, 3, 3), (0, 3, 2)),
    ),
    subtest(((*MANY, 5, 5), (5, 1)), name="many_matrices", decorators=[slowTest]),
    subtest(((3, 3), (*MANY, 3, 1)), name="many_right_sides", decorators=[slowTest]),
]

# Each keeps the values and changes the strides.
LAYOUTS = named(
    column_major=lambda matrices: matrices.mT.contiguous().mT,
    batch_innermost=lambda matrices: matrices.movedim(0, -1).contiguous().movedim(-1, 0),
    with_gaps=make_non_contiguous,
)


def adjoint(matrices):
    return matrices.conj().swapaxes(-1, -2)


def identities(batch, size):
    return np.broadcast_to(np.eye(size), (*batch, size, size))


def gaussian(shape, dtype, device):
    return torch.randn(shape, dtype=dtype, device=device)


def _orthonormal_columns(shape, dtype):
    return np.linalg.qr(to_numpy(gaussian(shape, dtype, "cpu"))).Q


def _spectrum(batch, size):
    return 1 + torch.rand((*batch, 1, size), dtype=torch.double).numpy()


def well_conditioned(shape, dtype, device, rank=None):
    """Matrices with `rank` singular values in [1, 2) and the rest zero; of full rank by default."""
    *batch, rows, columns = shape
    rank = min(rows, columns) if rank is None else rank
    left, right = (_orthonormal_columns((*batch, size, rank), dtype) for size in (rows, columns))
    return to_torch((left * _spectrum(batch, rank)) @ adjoint(right), dtype, device)


def positive_definite(shape, dtype, device):
    """Exactly Hermitian matrices with eigenvalues in [1, 2)."""
    basis = _orthonormal_columns(shape, dtype)
    matrices = (basis * _spectrum(shape[:-2], shape[-1])) @ adjoint(basis)
    return to_torch((matrices + adjoint(matrices)) / 2, dtype, device)


def triangle(matrices, upper):
    return np.triu(matrices) if upper else np.tril(matrices)


def cholesky_factor(matrices, upper):
    """numpy's factor, as a tensor like `matrices`."""
    lower = np.linalg.cholesky(to_numpy(matrices))
    return to_torch(adjoint(lower) if upper else lower, matrices.dtype, matrices.device)


@requires("lapack", "magma")
@toleranceOverride(TOLERANCES)
@dtypes(*DTYPES)
class LinalgTestCase(ReferenceTestCase):
    """The solvers' requirements and dtypes, and identities for factors that are unique only up to sign or phase."""

    def assertOrthonormalColumns(self, matrices):
        columns = to_numpy(matrices)
        expected = identities(columns.shape[:-2], columns.shape[-1])
        self.assertEqual(to_torch(adjoint(columns) @ columns, matrices.dtype), to_torch(expected, matrices.dtype))

    def assertSolves(self, solution, a, b):
        self.assertClose(solution, np.linalg.solve(to_numpy(a), to_numpy(b)), a.dtype)
