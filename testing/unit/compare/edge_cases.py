"""Inputs at the edge of the tolerance, and their true verdicts by arithmetic in fractions."""

import math
from fractions import Fraction

import numpy as np
import torch
from hypothesis import settings
from hypothesis import strategies as st

from devtest import float8_types, get_all_dtypes, is_integral
from devtest.compare.rule import Rule
from devtest.tensors.formats import SIGNED_OF_SIZE, integer_range

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=800)

REAL = [*get_all_dtypes(include_complex=False), *float8_types(), torch.uint16, torch.uint32, torch.uint64]
COMPLEX = [torch.complex32, torch.complex64, torch.complex128]


def verdict(actual, expected, rule):
    """The documented rule, written without the engine. None where complex rounding may go either way."""
    if isinstance(actual, complex) or isinstance(expected, complex):
        return complex_verdict(actual, expected, rule)
    if not (math.isfinite(actual) and math.isfinite(expected)):
        return actual == expected or bool(rule.equal_nan and math.isnan(actual) and math.isnan(expected))
    distance = abs(Fraction(actual) - Fraction(expected))
    allowed = Fraction(rule.atol) + Fraction(rule.rtol) * abs(Fraction(expected))
    both_floats = isinstance(actual, float) and isinstance(expected, float)
    if both_floats and abs(distance - allowed) <= distance / 2**50 + Fraction(5e-324):
        # Within float64's last bits, float64 decides.
        rounded = abs(actual - expected), float(rule.atol) + float(rule.rtol) * abs(expected)
        if all(map(math.isfinite, rounded)):
            return rounded[0] <= rounded[1]
    return distance <= allowed


def complex_verdict(actual, expected, rule):
    nans = actual != actual and expected != expected
    if nans and (rule.equal_nan == "relaxed" or (rule.equal_nan and not rule.by_parts)):
        return True
    if rule.by_parts:
        return verdict(actual.real, expected.real, rule) and verdict(actual.imag, expected.imag, rule)
    parts = actual.real, actual.imag, expected.real, expected.imag
    if actual == expected or not all(map(math.isfinite, parts)):
        return actual == expected
    a, b, c, d = map(Fraction, parts)
    scale = max(map(abs, (a, b, c, d)))
    distance = Fraction(math.hypot((a - c) / scale, (b - d) / scale)) * scale
    allowed = Fraction(rule.atol) + Fraction(rule.rtol) * Fraction(math.hypot(c / scale, d / scale)) * scale
    return None if abs(distance - allowed) <= distance / 2**48 + Fraction(1e-322) else distance <= allowed


def any_bits(rng, size, dtype):
    if dtype == torch.bool:
        return torch.from_numpy(rng.random(size) < 0.5)
    return torch.from_numpy(rng.integers(0, 256, size * dtype.itemsize, np.uint8)).view(dtype)


def stored(numbers, dtype):
    if not is_integral(dtype):
        numbers = [complex(x) if dtype.is_complex else float(x.real) for x in numbers]
        return torch.tensor(numbers, dtype=torch.complex128 if dtype.is_complex else torch.float64).to(dtype)
    held = integer_range(dtype)
    whole = [int(x.real) if math.isfinite(x.real) else 0 for x in numbers]
    return torch.tensor([min(max(x, held[0]), held[-1]) for x in whole], dtype=dtype)


def values(rng, size, dtype):
    """Ordinary numbers, any bit patterns, and extremes."""
    ordinary = rng.normal(size=size) * 10 ** rng.uniform(-2, 3) + 1j * rng.normal(size=size)
    extremes = [0, 1, -1, math.inf, -math.inf, math.nan, 2**53, 2**53 + 1, -(2**63), 2**64, 1.7e308, -1.7e308, 5e-324]
    extremes += [3.4e38, 1e-45, complex(1, math.nan), complex(math.inf, 1), complex(1.7e308, 1.7e308)]
    pools = ordinary.tolist(), numbers_in(any_bits(rng, size, dtype)), [extremes[i] for i in rng.integers(0, 18, size)]
    shares = [(1, 0, 0), (0, 1, 0), (0.5, 0.2, 0.3)][rng.integers(3)]
    return stored([pools[pool][at] for at, pool in enumerate(rng.choice(3, size, p=shares))], dtype)


def numbers_in(tensor):
    return tensor.flatten().tolist() if is_integral(tensor.dtype) else widened(tensor).flatten().tolist()


def widened(tensor):
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def at_the_edge(rng, expected, dtype, rule):
    """Values a step or two from where the verdict turns."""
    targets = []
    for x in numbers_in(expected):
        if isinstance(x, int) and is_integral(dtype):
            reach = int(Fraction(rule.atol) + Fraction(rule.rtol) * abs(x))
        else:
            reach = rule.atol + rule.rtol * math.hypot(x.real, x.imag)
        direction = [1, -1, 0, 0.6 + 0.8j if dtype.is_complex else 1][rng.integers(4)]
        targets.append(x + direction * reach if direction else x)
    actual = stored(targets, dtype)
    if dtype != torch.bool:
        parts = torch.view_as_real(actual) if dtype.is_complex else actual
        bits = parts.view(SIGNED_OF_SIZE[parts.itemsize])
        bits += torch.from_numpy(rng.choice([0, 0, 0, 1, -1, 2], bits.shape)).to(bits.dtype)
    return actual


def tolerances(*extras):
    return st.sampled_from([0, 0, 1, 2, 0.5, 0.1, 0.3, 2**-7, 1e-5, 1.3e-6, 1e-3, 1e-17, 1e-40, *extras]) | st.floats(
        0, 3
    )


RULES = st.builds(
    Rule,
    tolerances(1e35),
    tolerances(2**53 + 1, 2**63, 1e39, 1e308, 5e-324),
    st.sampled_from([False, True, "relaxed"]),
    st.booleans(),
)
DTYPES = st.sampled_from(REAL + COMPLEX)
PAIRS = st.tuples(DTYPES, DTYPES) | DTYPES.map(lambda dtype: (dtype, dtype))
ORDERS = st.permutations(range(3))


def edge_case(seed, dtypes, rule, size):
    rng = np.random.default_rng(seed)
    expected = values(rng, size, dtypes[1])
    actual = at_the_edge(rng, expected, dtypes[0], rule) if seed % 5 else values(rng, size, dtypes[0])
    pairs = zip(numbers_in(actual), numbers_in(expected), strict=True)
    return actual, expected, [verdict(*pair, rule) for pair in pairs]


def laid_out(tensor, order):
    return tensor.permute(order).contiguous().permute(np.argsort(order).tolist())
