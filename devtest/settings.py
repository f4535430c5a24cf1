"""What this run asked for: devices, dtypes, seed, shard and output folder. Imports no torch."""

import dataclasses
import difflib
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class UsageError(ValueError):
    """A test, flag or file that its author must change. The message says how."""


def unknown(what: str, word: str, choices: Iterable[str]) -> UsageError:
    """The error for a misspelt name."""
    choices = list(choices)
    hint = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(word.lower(), choices, n=1))
    return UsageError(f"unknown {what} {word!r}.{hint} Choose from: {', '.join(choices)}.")


@dataclass(frozen=True)
class Target:
    """The Bazel target that this process is, as its macro describes it in DEVTEST_TARGET."""

    device: str
    devices: tuple[str, ...]
    """Those of all the macro's targets."""
    requires: tuple[str, ...] = ()
    split_by: tuple[str, ...] = ()
    split: str | None = None
    """The entry of `split_by` whose cases this target runs."""
    exclusive: bool = False
    selection: tuple[tuple[str, str], ...] = ()
    """The flags by which the rule itself, and not its user, narrows the cases."""
    label: str = ""

    @property
    def is_first(self) -> bool:
        return self.device == self.devices[0] and not self.split

    @property
    def has_cpu_and_cuda(self) -> bool:
        return "cpu" in self.devices and "cuda" in self.devices

    @property
    def takes_gpu_cases_of_cpu_target(self) -> bool:
        return self.device == "cuda" and not self.split and self.has_cpu_and_cuda

    @property
    def needs(self) -> tuple[str, ...]:
        return (*self.requires, self.split) if self.split else self.requires


@dataclass(frozen=True)
class Settings:
    devices: tuple[str, ...] = ()
    """Names as typed; one with a leading "-" is left out. So too `dtypes` and `filters`."""
    dtypes: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    slow: bool = False
    list_only: bool = False
    fail_fast: bool = False
    repeat: int = 1
    """How many seeds each case runs with."""
    last_failed: bool = False
    failed_first: bool = False
    """Whether the cases that failed last time run before the others."""
    post_mortem: bool = False
    seed: int = 301  # absl's default
    order_seed: int = 0
    """Shuffles the cases unless it is 0."""
    case_timeout: float = 600
    gpu_slots: int = 4
    """How many test processes may share a GPU; 0 for no limit."""
    sanitizer: str = ""
    sanitizer_tool: Path | None = None
    shard_index: int = 0
    shard_count: int = 1
    output_dir: Path | None = None
    xml_file: Path | None = None
    target: Target | None = None
    is_under_bazel: bool = False
    file_flags: tuple[str, ...] = ()
    """The absl flags that were given besides devtest's, once they are parsed."""


def _words(text: str) -> tuple[str, ...]:
    return tuple(filter(None, (word.strip("'\"") for word in text.replace(",", " ").split())))


def _filters(text: str) -> tuple[str, ...]:
    """Also reads those of pytest's expressions that a list of filters can say."""
    words = _words(text)
    if len(words) < 2 or {"and", "or", "not"}.isdisjoint(word.strip("()") for word in words):
        return words
    if match := re.fullmatch(r"(?:([^ ()]+) and )?(not [^ ()]+(?: and not [^ ()]+)*)", " ".join(words)):
        return *filter(None, [match[1]]), *(f"-{word}" for word in match[2].split()[1::3])
    if re.fullmatch(r"[^ ()]+( or [^ ()]+)+", " ".join(words)):
        return words[::2]
    raise ValueError("write A,B for either word, A*B for both in that order, and -C to leave cases out")


def _switch(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("write 1 or 0")
    return word in ("1", "true", "yes", "on")


def _seconds(text: str) -> float:
    if not (seconds := float(text)) > 0:
        raise ValueError("write a number of seconds above 0, or inf")
    return seconds


def _count(text: str) -> int:
    if not 0 <= (count := int(text)) <= 256:
        raise ValueError("write a number from 0 to 256")
    return count


def _repeat(text: str) -> int:
    if not 1 <= (count := int(text)) <= 100_000:
        raise ValueError("write a number from 1 to 100000")
    return count


def _order_seed(text: str) -> int:
    return int.from_bytes(os.urandom(4)) | 1 if text.strip().lower() == "random" else int(text)


def _path(text: str) -> Path:
    return Path(text).expanduser().absolute()


def _target(text: str) -> Target:
    fields: dict[str, Any] = json.loads(text)
    fields.update({key: tuple(value) for key, value in fields.items() if isinstance(value, list)})
    fields["selection"] = tuple(fields.get("selection", {}).items())
    return Target(**fields)


@dataclass(frozen=True)
class Option:
    """One setting, as an absl flag, a pytest option and environment variables (the first that is set wins)."""

    field: str
    parse: Callable[[str], object]
    variables: tuple[str, ...]
    flag: str = ""
    help: str = ""

    @property
    def is_switch(self) -> bool:
        return self.parse is _switch

    @property
    def adds_up(self) -> bool:
        """Whether a repeat of the flag adds to it. Of any other flag, the last counts."""
        return self.parse in (_words, _filters)

    def value(self, text: str, source: str) -> Any:
        try:
            return self.parse(text)
        except ValueError as error:
            raise UsageError(f"{source}={text} is not valid: {error}.") from None


# fmt: off
OPTIONS = (
    Option("devices", _words, ("DEVTEST_DEVICES", "PYTORCH_TESTING_DEVICE_ONLY_FOR"), "test_devices",
           "Devices to run on, such as cpu,cuda. -cuda leaves one out."),
    Option("dtypes", _words, ("DEVTEST_DTYPES",), "test_dtypes",
           "Dtypes or groups to run, such as float32,bf16 or floating,-half. Cases with no dtype still run."),
    Option("slow", _switch, ("DEVTEST_SLOW", "PYTORCH_TEST_WITH_SLOW"), "test_slow", "Also run the slow cases."),
    Option("list_only", _switch, ("DEVTEST_LIST",), "test_list", "List the selected cases and run none."),
    Option("filters", _filters, ("DEVTEST_FILTER", "TESTBRIDGE_TEST_ONLY"), "test_filter",
           "Run the cases whose name holds one of these words or patterns. -WORD leaves cases out."),
    Option("seed", int, ("DEVTEST_SEED", "TEST_RANDOM_SEED"), "test_random_seed",
           "The run's seed. Each case's own follows from it and the case's name."),
    Option("repeat", _repeat, ("DEVTEST_REPEAT",), "test_repeat",
           "Run each case with this many seeds, counting up from the run's."),
    Option("last_failed", _switch, ("DEVTEST_LAST_FAILED",), "test_last_failed",
           "Run only the cases that failed last time, or all if none did."),
    Option("post_mortem", _switch, ("DEVTEST_POST_MORTEM",), "pdb_post_mortem",
           "Open the debugger where a case fails."),
    Option("order_seed", _order_seed, ("TEST_RANDOMIZE_ORDERING_SEED",), "test_randomize_ordering_seed",
           "Shuffle the cases with this seed, or 'random'."),
    Option("case_timeout", _seconds, ("DEVTEST_CASE_TIMEOUT",), "test_case_timeout",
           "Seconds after which a case counts as hung, or inf."),
    Option("gpu_slots", _count, ("DEVTEST_GPU_SLOTS",), "test_gpu_slots",
           "How many test processes may share a GPU. 0 takes no slot."),
    Option("sanitizer", lambda text: text.strip().lower(), ("DEVTEST_SANITIZER",), "test_sanitizer",
           "Run the cases under asan, memcheck, racecheck, synccheck or initcheck."),
    Option("sanitizer_tool", _path, ("DEVTEST_SANITIZER_TOOL",), "test_sanitizer_tool",
           "The compute-sanitizer to use; for asan, any program that was built with it."),
    Option("output_dir", _path, ("DEVTEST_OUTPUT_DIR", "TEST_UNDECLARED_OUTPUTS_DIR"), "test_output_dir",
           "Where failing checks save their inputs and pictures."),
    Option("xml_file", _path, ("XML_OUTPUT_FILE",), "xml_output_file", "Where to write JUnit XML."),
    Option("fail_fast", _switch, ("TESTBRIDGE_TEST_RUNNER_FAIL_FAST",), "test_fail_fast", "Stop at the first failure."),
    Option("shard_index", int, ("TEST_SHARD_INDEX",)),
    Option("shard_count", int, ("TEST_TOTAL_SHARDS",)),
    Option("target", _target, ("DEVTEST_TARGET",)),
)
# fmt: on


def read(environ: Mapping[str, str], flags: Mapping[str, str | Sequence[str]] = {}) -> Settings:
    """The settings that these variables and flags (by name, as typed) ask for. A flag beats its variable."""
    values: dict[str, Any] = {"is_under_bazel": bool(environ.get("TEST_TARGET") or environ.get("DEVTEST_TARGET"))}
    for option in OPTIONS:
        given = [(f"--{option.flag}", flags.get(option.flag, ""))]
        given += [(variable, environ.get(variable, "")) for variable in option.variables]
        for source, typed in given:
            texts = [typed] if isinstance(typed, str) else typed
            if parsed := [option.value(text, source) for text in texts if text.strip()]:
                values[option.field] = sum(parsed, ()) if option.adds_up else parsed[-1]
                break
    of_rule = dict(values["target"].selection) if "target" in values else {}
    for option in (each for each in OPTIONS if each.adds_up and each.flag in of_rule and each.flag in flags):
        # Bazel puts the user's flags after the rule's own, which they replace.
        own = option.value(of_rule[option.flag], option.flag)
        if values.get(option.field, ())[: len(own)] == own:
            values[option.field] = values.get(option.field, ())[len(own) :] or own
    if values.get("post_mortem"):
        values.setdefault("case_timeout", float("inf"))
    if (target_timeout := environ.get("TEST_TIMEOUT", "")).isdecimal():
        # Half, so that the other cases have time to run after one has hung.
        values.setdefault("case_timeout", max(60, int(target_timeout) / 2))
    settings = Settings(**values)
    if not 0 <= settings.shard_index < settings.shard_count:
        raise UsageError(f"there is no shard {settings.shard_index} of {settings.shard_count}: the first is 0.")
    left_out = tuple(f"-{name}" for name in _words(environ.get("PYTORCH_TESTING_DEVICE_EXCEPT_FOR", "")))
    target = settings.target and dataclasses.replace(settings.target, label=environ.get("TEST_TARGET", ""))
    return dataclasses.replace(settings, devices=settings.devices + left_out, target=target)


_current: Settings | None = None


def current() -> Settings:
    """This process's settings: those that its runner gave to `use`, else the environment's."""
    return _current or use(read(os.environ))


def use(settings: Settings) -> Settings:
    global _current
    _current = settings
    return settings


def seed_for(name: str) -> int:
    """The seed of the case or class of this name, in this run."""
    return int.from_bytes(hashlib.blake2b(f"{current().seed}:{name}".encode(errors="replace"), digest_size=4).digest())
