"""The rule for real floats as one Triton kernel, which reads each side once. `device.fused` launches it."""

import triton
import triton.language as tl


# Triton would round a float argument to float32, so each tolerance comes as the bits of a float64.
@triton.jit(do_not_specialize=["rtol_bits", "atol_bits", "equal_nan", "wants_details"])  # type: ignore[untyped-decorator]
def judge_runs(  # type: ignore[no-untyped-def]
    actual_pointer,
    expected_pointer,
    report_pointer,
    suspects_pointer,
    size,
    rtol_bits: tl.int64,
    atol_bits: tl.int64,
    equal_nan,
    wants_details,
    RUN: tl.constexpr,
):
    """Each program judges one run of elements.

    The report is float64, and starts as zeros. It gets the number of suspects and, if details are wanted, how many of
    them have no finite excess, each run's greatest excess, and each run's greatest relative excess.
    """
    run = tl.program_id(0)
    offsets = run * RUN + tl.arange(0, RUN)
    inside = offsets < size
    # Past the end both sides are zero, which matches.
    actual = tl.load(actual_pointer + offsets, inside, other=0).to(tl.float64)
    expected = tl.load(expected_pointer + offsets, inside, other=0).to(tl.float64)
    rtol = rtol_bits.to(tl.int64).to(tl.float64, bitcast=True)
    atol = atol_bits.to(tl.int64).to(tl.float64, bitcast=True)

    magnitude = tl.abs(expected)
    excess = tl.abs(actual - expected) - (magnitude * rtol + atol)
    is_finite = tl.abs(excess) < float("inf")
    same = (actual == expected) | ((equal_nan != 0) & (actual != actual) & (expected != expected))
    suspect = ~(same | (is_finite & (excess <= 0)))
    count = tl.sum(suspect.to(tl.int32))
    if count > 0:
        tl.atomic_add(report_pointer, count.to(tl.float64))
    if wants_details != 0:
        tl.store(suspects_pointer + offsets, suspect.to(tl.uint8), inside)
        if count > 0:
            wrong = suspect & is_finite
            tl.atomic_add(report_pointer + 1, (count - tl.sum(wrong.to(tl.int32))).to(tl.float64))
            tl.store(report_pointer + 2 + run, tl.max(tl.where(wrong, excess, 0)))
            tl.store(report_pointer + 2 + tl.num_programs(0) + run, tl.max(tl.where(wrong, excess / magnitude, 0)))
