"""What a failed check leaves behind: its inputs, its message and a picture of the errors."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any

import torch

from devtest import this_process
from devtest.checker.call import Call, leaves
from devtest.checker.elements import wide
from devtest.checker.execution.harness import Trial
from devtest.checker.specs import Algorithm, InOut, Input, Output, Workspace
from devtest.settings import UsageError

FORMAT, VERSION = "devtest checker inputs", 1
INPUTS_FILE, PICTURE_FILE, MESSAGE_FILE = "inputs.pt", "errors.png", "failure.txt"

_STORABLE = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Tensor)
_PICTURE_SIDE = 512


def save(root: Path, title: str, message: str, call: Call, trial: Trial, seed: int) -> tuple[Path | None, str]:
    """Returns the new folder and a line about it. Whatever goes wrong here is only told, since the bug matters more."""
    test = (
        this_process.running_case or os.environ.get("PYTEST_CURRENT_TEST", "").rpartition("::")[2].rpartition(" (")[0]
    )
    name = re.sub(r"[^A-Za-z0-9_.]+", "_", test or title).strip("_.")[:100]
    folder = root / f"{name}-{hashlib.sha256(message.encode(errors='replace')).hexdigest()[:8]}"
    saved = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MESSAGE_FILE).write_text(message + "\n", encoding="utf-8", errors="replace")
        torch.save(_record(call, trial, seed), folder / INPUTS_FILE)
        saved.append(INPUTS_FILE)
        if _draw(trial, folder / PICTURE_FILE):
            saved.append(PICTURE_FILE)
        problem = ""
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
    if not saved:
        return None, f"nothing ({problem})"
    # Bazel moves the folder out of the sandbox when the test ends.
    place = re.sub(r".*/bazel-out/[^/]+/testlogs/", "bazel-testlogs/", str(folder))
    return folder, f"{' and '.join(saved)} in {place}{f' (no picture: {problem})' if problem else ''}"


def _record(call: Call, trial: Trial, seed: int) -> dict[str, Any]:
    inputs = trial.draw.host_inputs or {name: values.cpu() for name, values in trial.draw.inputs.items()}
    expected = {} if trial.outcome.is_fault else trial.draw.expected
    arguments: dict[str, dict[str, Any]] = {}
    for name, value in call.arguments.items():
        if isinstance(value, Input):
            kind = "InOut" if isinstance(value, InOut) else "Input"
            entry = {"kind": kind, "data": inputs[name], "requires_grad": value.requires_grad}
        elif isinstance(value, Output):
            entry = {"kind": "Output", "shape": value.shape, "dtype": value.dtype, "defined": value.defined}
        elif isinstance(value, Workspace):
            entry = {"kind": "Workspace", "size": value.shape[0]}
        elif isinstance(value, Algorithm):
            entry = {"kind": "Algorithm", "name": value.name}
        elif type(value) in (list, tuple, dict, torch.Size, *_STORABLE) and all(
            type(x) in _STORABLE for x in leaves(value)
        ):
            entry = {"kind": "value", "value": value}
        else:
            entry = {"kind": "not saved", "type": type(value).__name__}
        arguments[name] = entry | ({"layouts": value.layouts} if isinstance(value, Input | Output) else {})
    upstream = {name: inputs[name] for name in inputs if name not in call.inputs}
    return {
        "format": FORMAT,
        "version": VERSION,
        "seed": seed,
        "probe": str(trial),
        "arguments": arguments,
        "upstream": upstream,
        "actual": {name: values.cpu() for name, values in trial.outcome.outputs.items()},
        "expected": {name: None if values is None else values.cpu() for name, values in expected.items()},
    }


def load_inputs(path: str | os.PathLike[str], **replacements: Any) -> dict[str, Any]:
    """The arguments of a failed check, with the values that made it fail: `checker.check(**load_inputs(folder))`.

    Args:
        path: The folder that the failure names, or the inputs.pt in it.
        replacements: Arguments to use in place of the saved ones. One that is no plain data, such as a function, was
            not saved and must be given here.
    """
    file = Path(path).expanduser()
    file = file / INPUTS_FILE if file.is_dir() else file
    try:
        record = torch.load(file, map_location="cpu", weights_only=True)
    except OSError:
        raise
    except Exception as error:
        raise UsageError(f"{file} is damaged, or was not saved by a failed check.") from error
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise UsageError(f"{file} was not saved by a failed check.")
    if record.get("version") != VERSION:
        raise UsageError(f"{file} has version {record.get('version')}, but this devtest reads {VERSION}: upgrade it.")
    entries = record["arguments"]
    return {
        name: replacements[name] if name in replacements else _argument(name, **entry)
        for name, entry in entries.items()
    } | replacements


def _argument(argument: str, /, kind: str, **fields: Any) -> Any:
    match kind:
        case "Input" | "InOut":
            return (Input if kind == "Input" else InOut).of(fields.pop("data"), **fields)
        case "Output":
            return Output(**fields)
        case "Workspace":
            return Workspace(**fields)
        case "Algorithm":
            return Algorithm(fields["name"], [fields["name"]])
        case "value":
            return fields["value"]
    raise UsageError(f"{argument} is a {fields['type']}, which was not saved: call load_inputs(path, {argument}=...).")


def _draw(trial: Trial, file: Path) -> bool:
    """The last axis runs across and the others down. Wrong elements are red; the rest are darker for larger errors."""
    if trial.mismatch is None or (expected := trial.draw.expected.get(trial.mismatch.output)) is None:
        return False
    actual = trial.outcome.outputs[trial.mismatch.output]
    if actual.shape != expected.shape:
        return False
    from PIL import Image

    errors = (wide(actual) - wide(expected)).abs().nan_to_num(0, 0).view(-1)
    wrong = torch.zeros_like(errors)
    if trial.mismatch.wrong is not None:
        wrong[trial.mismatch.wrong] = 1
    errors = errors.masked_fill(wrong > 0, 0)
    planes = torch.stack([errors / errors.max().clamp_min(1e-300), wrong]).view(2, -1, (actual.shape or [1])[-1])
    # Pooling by maximum keeps one wrong element among millions in sight.
    shade, red = torch.nn.functional.adaptive_max_pool2d(
        planes, [min(side, _PICTURE_SIDE) for side in planes.shape[1:]]
    )
    pixels = (245 - 130 * shade).unsqueeze(-1).repeat(1, 1, 3)
    pixels[red > 0] = pixels.new_tensor([215, 25, 28])
    height, width = red.shape
    zoom = _PICTURE_SIDE // max(height, width)
    size = (width * max(zoom, 32 // width), height * max(zoom, 32 // height))
    Image.fromarray(pixels.byte().cpu().numpy()).resize(size, Image.Resampling.NEAREST).save(file)
    return True
