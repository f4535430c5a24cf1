"""The known devices and requirements, and this machine's answer to each."""

import functools
import os
import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from devtest.hardware import requirement
from devtest.hardware.amounts import PARSERS
from devtest.hardware.backend import Backend
from devtest.hardware.cpu import CpuBackend, LazyBackend, MetaBackend
from devtest.hardware.cuda import CudaBackend
from devtest.hardware.requirement import EVERY_DEVICE, FactValue, Requirement, Term
from devtest.settings import UsageError, unknown

BackendClass = TypeVar("BackendClass", bound=type[Backend])

_backends: dict[str, Backend] = {}
_terms: dict[str, Term] = {}
_probes: dict[str, Callable[[], FactValue]] = {}


def register_backend(backend_class: BackendClass) -> BackendClass:
    """Adds a device, or replaces the one of the same name. Also a class decorator.

    Args:
        backend_class: A subclass of `Backend`. It is made once, with no arguments.
    """
    if not (isinstance(backend_class, type) and issubclass(backend_class, Backend)):
        raise UsageError(f"register_backend takes a subclass of devtest.Backend, not {backend_class!r}.")
    _check_name("a backend's name", getattr(backend_class, "name", None))
    backend = _backends[backend_class.name] = backend_class()
    facts = functools.cache(backend.facts)
    for name, kind in backend.requirements.items():
        register_requirement(name, functools.partial(lambda key: facts().get(key), name), kind=kind, about=backend.name)
    problem.cache_clear()
    return backend_class


def register_requirement(
    name: str, probe: Callable[[], FactValue], *, kind: str = "flag", about: str = EVERY_DEVICE
) -> None:
    """Adds a word to the requirement language.

    Args:
        name: the word.
        probe: gives this machine's value: a bool for a flag, else an amount (`2`, `"16GB"`, `"1.4"`) or None.
        kind: "flag", "count", "bytes" or "version".
        about: the device whose cases it binds, or "all".
    """
    _check_name("a requirement's name", name)
    check_kind(kind)
    if about != EVERY_DEVICE and about not in _backends:
        raise unknown("device", about, [*_backends, EVERY_DEVICE])
    _terms[name], _probes[name] = Term(kind, about), probe
    fact.cache_clear()


def check_kind(kind: str) -> None:
    if kind != "flag" and kind not in PARSERS:
        raise unknown("kind of requirement", kind, ["flag", "count", "bytes", "version"])


def _check_name(what: str, name: object) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_]*", name)) or name in ("gpu", "not", EVERY_DEVICE):
        raise UsageError(f"{what} is a lower-case word other than gpu, not and all; {name!r} is not.")


@functools.cache
def _load_plugins() -> None:
    """Imports the modules in DEVTEST_PLUGINS and the `devtest.backends` entry points."""
    import importlib.metadata

    for entry_point in importlib.metadata.entry_points(group="devtest.backends"):
        if isinstance(loaded := entry_point.load(), type):
            register_backend(loaded)
    for module in os.environ.get("DEVTEST_PLUGINS", "").replace(",", " ").split():
        importlib.import_module(module)


def backends() -> dict[str, Backend]:
    _load_plugins()
    return _backends


def terms() -> dict[str, Term]:
    _load_plugins()
    return _terms


def parse(text: str) -> Requirement:
    return requirement.parse(text, terms())


@functools.cache
def problem(device: str) -> str | None:
    """Why this machine cannot use a device, or None if it can."""
    return backends()[device].problem()


@functools.cache
def fact(name: str) -> FactValue:
    value = _probes[name]()
    return bool(value) if _terms[name].kind == "flag" else value


def is_broken_after(device: str) -> bool:
    """Whether a case on `device` has left this process unfit for more. A CPU case can go to CUDA and break it too."""
    return any(_backends[each].is_broken() for each in {device, "cuda"} if each in _backends)


def shortfall(requirements: Iterable[Requirement]) -> str | None:
    """What the first requirement that this machine does not meet needs, and what was found instead."""
    for each in requirements:
        if unmet := unmet_by(each, fact(each.fact)):
            why = each.device_needed and problem(each.device_needed)
            return f"{unmet}: {why}" if why else unmet
    return None


def unmet_by(wanted: Requirement, found: FactValue) -> str | None:
    return None if wanted.holds_for(found) else f"requires {wanted}, found {describe(wanted.fact, found)}"


def describe(name: str, found: FactValue) -> str:
    if found is None or found is False or (name == "gpus" and found == 0):
        return f"no {name.replace('gpus', 'GPU')}"
    return name if found is True else f"{name}=={found}"


for _built_in in (CpuBackend, CudaBackend, MetaBackend, LazyBackend):
    register_backend(_built_in)

BUILT_IN_DEVICES = frozenset(_backends)
BUILT_IN_TERMS = dict(_terms)
