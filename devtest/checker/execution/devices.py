"""The little that a check does to a device, or to torch's global state."""

import re

import torch

from devtest.settings import UsageError

# A failed launch leaves the device usable, so only its text tells. A bare "misaligned address" may be a refusal.
_FAULT = re.compile(r"(CUDA|HIP) (\w+ )?error|Error \[(CUDA|HIP)\]|_EXECUTION_FAILED|cudaError[A-Z]", re.IGNORECASE)


def synchronize(device: torch.device) -> None:
    torch.get_device_module(device).synchronize(device)


def usable(given: str | torch.device) -> torch.device:
    """The device with its index, so that a later change of the current device moves nothing."""
    try:
        device = torch.empty(0, device=given.strip().lower() if isinstance(given, str) else given).device
    # A torch built without CUDA raises an AssertionError, which would read as a bug that the check found.
    except (AssertionError, RuntimeError, ImportError) as error:
        raise UsageError(f"the device {given!r} cannot be used: {str(error).splitlines()[0]}") from None
    if device.type == "meta":
        raise UsageError("the meta device holds no values, so a check on it could not fail.")
    return device


def is_fault(error: Exception, device: torch.device) -> bool:
    """Whether the device failed, as opposed to the operator declining to run."""
    try:
        synchronize(device)
    except RuntimeError as fault:
        if (summary := str(fault).partition("\n")[0]) not in str(error):
            error.add_note(f"By then the device had failed: {summary}")
        return True
    return isinstance(error, torch.AcceleratorError) or bool(_FAULT.search(str(error)))
