"""What a failed check leaves behind: its inputs, its message and a picture of the errors."""

import base64
import contextlib
import hashlib
import io
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from devtest import this_process
from devtest.checker.call import Call
from devtest.checker.elements import wide
from devtest.checker.execution.harness import Trial
from devtest.checker.signature.binding import POSITIONAL, SAVED
from devtest.checker.signature.trees import Slot, leaves
from devtest.checker.specs import Algorithm, Given, InOut, Input, Output, Workspace
from devtest.settings import UsageError

FORMAT, VERSION = "devtest checker inputs", 2
INPUTS_FILE, PICTURE_FILE, MESSAGE_FILE = "inputs.pt", "errors.png", "failure.txt"

_STORABLE = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Tensor)
_PICTURE_SIDE = 512
_GREYS, _RED = range(245, 114, -26), (215, 25, 28)
# A report holds one for each failure, in base64.
_MOST_PICTURE_BYTES = 30_000

Picture = Callable[[], bytes | None]
"""Makes a PNG, if there is something to show."""


def attach(picture: Picture) -> None:
    """Gives the picture to the running case, for its report."""
    with contextlib.suppress(Exception):  # the bug matters more
        if this_process.case and (png := picture()):
            this_process.record_property("picture", f"data:image/png;base64,{base64.b64encode(png).decode()}")


def save(
    root: Path, title: str, message: str, call: Call, trial: Trial, seed: int, picture: Picture
) -> tuple[Path | None, str]:
    """Returns the new folder and a line about it. Whatever goes wrong here is only told, since the bug matters more."""
    test = (this_process.case and this_process.case.name) or os.environ.get("PYTEST_CURRENT_TEST", "").rpartition("::")[
        2
    ].rpartition(" (")[0]
    name = re.sub(r"[^A-Za-z0-9_.]+", "_", test or title).strip("_.")[:100]
    folder = root / f"{name}-{hashlib.sha256(message.encode(errors='replace')).hexdigest()[:8]}"
    saved = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MESSAGE_FILE).write_text(message + "\n", encoding="utf-8", errors="replace")
        torch.save(_record(call, trial, seed), folder / INPUTS_FILE)
        saved.append(INPUTS_FILE)
        if png := picture():
            (folder / PICTURE_FILE).write_bytes(png)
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
    upstream = {name: inputs[name] for name in inputs if name not in call.inputs}
    return {
        "format": FORMAT,
        "version": VERSION,
        "seed": seed,
        "probe": str(trial),
        "arguments": {name: _entry(value, inputs.get(name)) for name, value in call.arguments.items()},
        "structure": {name: _structure(template) for name, template in call.signature.templates.items()},
        "positional": call.signature.positional,
        "upstream": upstream,
        "actual": {name: values.cpu() for name, values in trial.outcome.outputs.items()},
        "expected": {name: None if values is None else values.cpu() for name, values in expected.items()},
    }


def _entry(value: Any, data: torch.Tensor | None) -> dict[str, Any]:
    if isinstance(value, Given):
        is_on_cpu = value.device is not None and value.device.type == "cpu"
        return {"kind": "Given", "data": data, "requires_grad": value.requires_grad, "on_cpu": is_on_cpu}
    if isinstance(value, Input):
        fields = {name: getattr(value, name) for name in ("requires_grad", "layouts", "defined", "overwritten_in")}
        return {"kind": "InOut" if isinstance(value, InOut) else "Input", "data": data, **fields}
    if isinstance(value, Output):
        return {"kind": "Output", **vars(value)}
    if isinstance(value, Workspace):
        return {"kind": "Workspace", "size": value.shape[0]}
    if isinstance(value, Algorithm):
        return {"kind": "Algorithm", "name": value.name}
    if _is_storable(value):
        return {"kind": "value", "value": value}
    return {"kind": "not saved", "type": type(value).__name__}


def _is_storable(value: Any) -> bool:
    if type(value) in (list, tuple, dict, torch.Size):
        return all(map(_is_storable, value.items() if isinstance(value, dict) else value))
    return type(value) in _STORABLE


def _structure(template: Any) -> Any:
    """A template as plain data, with a flat name for each slot. None if it is no list, tuple or dict."""
    if isinstance(template, Slot):
        return template.name
    if type(template) is dict and _is_storable(list(template)):
        return {key: _structure(child) for key, child in template.items()}
    return type(template)(map(_structure, template)) if type(template) in (list, tuple) else None


def load_inputs(path: str | os.PathLike[str], **replacements: Any) -> dict[str, Any]:
    """The arguments of a failed check, with the values that made it fail: `checker.check(**load_inputs(folder))`.

    Args:
        path: The folder that the failure names, or the inputs.pt in it.
        replacements: Arguments to use in place of the saved ones. One that is no plain data, such as a function, was
            not saved and must be given here, by its name even if it is positional. The tensors inside it were saved.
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
    if (version := record.get("version")) not in range(1, VERSION + 1):
        raise UsageError(f"{file} has version {version}, but this devtest reads up to {VERSION}: upgrade it.")
    if "arguments" not in record:
        raise UsageError(f"{file} has version {version}, but is damaged: it holds no arguments.")
    entries = record["arguments"]
    structure = record["structure"] if version != 1 else {name: name for name in entries}
    arguments = {
        name: replacements[name] if name in replacements else _rebuilt(name, tree, entries)
        for name, tree in structure.items()
    } | replacements
    if by_position := list(structure)[: record.get("positional", 0)]:
        arguments[POSITIONAL] = tuple(arguments.pop(name) for name in by_position)
    placed = set(leaves(structure))
    tensors = {name: entry for name, entry in entries.items() if name not in placed and "data" in entry}
    if tensors:
        arguments[SAVED] = {name: entry["data"] for name, entry in tensors.items()}
    return arguments


def _rebuilt(argument: str, tree: Any, entries: dict[str, dict[str, Any]]) -> Any:
    if isinstance(tree, dict):
        return {key: _rebuilt(argument, child, entries) for key, child in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(_rebuilt(argument, child, entries) for child in tree)
    return _argument(argument, **(entries[tree] if tree else {"kind": "not saved", "type": "record with fields"}))


def _argument(argument: str, /, kind: str, **fields: Any) -> Any:
    match kind:
        case "Given":
            tensor = fields["data"].requires_grad_(fields["requires_grad"])
            return tensor if fields["on_cpu"] else Given.copy_of(tensor, stays_on_its_device=False)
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


def draw_errors(trial: Trial) -> bytes | None:
    """The last axis runs across and the others down. Wrong elements are red; the rest are darker for larger errors."""
    if trial.mismatch is None or (expected := trial.draw.expected.get(trial.mismatch.output)) is None:
        return None
    actual = trial.outcome.outputs[trial.mismatch.output]
    if actual.shape != expected.shape:
        return None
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
    colours = (shade * (len(_GREYS) - 1)).round().masked_fill(red > 0, len(_GREYS))
    while True:
        height, width = colours.shape
        zoom = _PICTURE_SIDE // max(height, width)
        image, file = Image.fromarray(colours.byte().cpu().numpy()), io.BytesIO()
        image.putpalette([*(grey for grey in _GREYS for _ in "rgb"), *_RED])
        size = (width * max(zoom, 32 // width), height * max(zoom, 32 // height))
        image.resize(size, Image.Resampling.NEAREST).save(file, "PNG")
        if file.tell() <= _MOST_PICTURE_BYTES:
            return file.getvalue()
        colours = torch.nn.functional.max_pool2d(colours[None], 2, ceil_mode=True)[0]
