"""A machine's facts as one JSON document, which Bazel plans its targets by."""

import json
import platform
from dataclasses import asdict, dataclass, field
from pathlib import Path

from devtest.hardware import driver, registry
from devtest.hardware.requirement import FactValue, Term, scale
from devtest.settings import UsageError, unknown

VERSION = 1
MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Profile:
    facts: dict[str, FactValue]
    """By the requirement's name. One that is left out is absent."""
    devices: list[str] = field(default_factory=list)
    """Those that plugins add."""
    requirements: dict[str, Term] = field(default_factory=dict)
    """Those that plugins add."""
    details: dict[str, str] = field(default_factory=dict)
    """Models and versions: for people, and to key cached results."""

    def terms(self) -> dict[str, Term]:
        """The requirement language of its machine."""
        return registry.BUILT_IN_TERMS | self.requirements

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, indent=2)


def of_this_machine() -> Profile:
    import torch

    details = {"python": platform.python_version(), "torch": str(torch.__version__)}
    if not isinstance(found := driver.query(), str):
        details |= {"driver": found.version, "gpu_models": ", ".join(gpu.model for gpu in found.gpus)}
    if torch.version.hip and not registry.problem("cuda"):
        details["gpu_models"] = ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
    details |= {f"{name}_problem": why for name in registry.backends() if (why := registry.problem(name))}
    return Profile(
        facts={name: registry.fact(name) for name in registry.terms()},
        devices=[name for name in registry.backends() if name not in registry.BUILT_IN_DEVICES],
        requirements={name: term for name, term in registry.terms().items() if name not in registry.BUILT_IN_TERMS},
        details=details,
    )


def load(path: Path) -> Profile:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UsageError(f"it is over {MAX_BYTES} bytes")
        return _from_document(json.loads(data))
    except (OSError, ValueError, TypeError, KeyError, RecursionError) as error:
        cause = str(error).rstrip(".")
        raise UsageError(f"{path} is no hardware profile: {cause}. `devtest doctor --json` writes one.") from None


def _from_document(document: object) -> Profile:
    if not isinstance(document, dict) or not isinstance(document.get("facts"), dict):
        raise UsageError('it has no "facts"')
    if document.get("version") not in (VERSION, str(VERSION)):
        raise UsageError(f"its version is {document.get('version')}, and this devtest reads version {VERSION}")
    added = {name: Term(**term) for name, term in dict(document.get("requirements", {})).items()}
    for term in added.values():
        registry.check_kind(term.kind)
    terms = registry.BUILT_IN_TERMS | added
    facts = {name.strip().lower(): value for name, value in document["facts"].items()}
    for name, value in facts.items():
        if name not in terms:
            raise unknown("fact", name, terms)
        if isinstance(value, float) and value.is_integer():
            # As some tools write every number. 9.0 is also a compute capability, or a version.
            value = facts[name] = int(value) if value >= 20 or terms[name].kind == "count" else str(value)
        elif isinstance(value, float) and terms[name].kind.endswith("version"):
            raise UsageError(f"put {name}'s {value} in quotes: as a number, 9.10 would be 9.1")
        try:
            scale(terms[name].kind, value)
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
    details = {str(key): str(value) for key, value in dict(document.get("details", {})).items()}
    return Profile({"gpus": 0} | facts, list(document.get("devices", [])), added, details)
