"""A bundle's imitation of Bazel's build event file, from which `devtest report` learns what this run did."""

import json
import time
import urllib.parse
import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from devtest.cli.bundling import manifest
from devtest.cli.bundling.runtime.bazel_protocol import Attempt, Outcome
from devtest.cli.reporting.inputs.build_events import BUNDLE_FILE

_TOOL = "devtest bundle"


def files_named(root: Path) -> list[str] | None:
    """Those that an earlier run left in a folder, relative to it. None if no bundle has run there."""
    try:
        events = [json.loads(line) for line in (root / BUNDLE_FILE).read_bytes().splitlines()]
        if not events[0]["started"]["buildToolVersion"].startswith(_TOOL):
            return None
        files = [file for each in events for file in each.get("testResult", {}).get("testActionOutput", [])]
        return [urllib.parse.unquote(file["uri"]) for file in files]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


class EventFile:
    def __init__(self, root: Path, runs: Sequence[Attempt]) -> None:
        self._root, now = root, time.time()
        started = {"uuid": str(uuid.uuid4()), "command": "test", "buildToolVersion": f"{_TOOL} {manifest.VERSION}"}
        started |= {"startTimeMillis": _millis(now), "startTime": _timestamp(now)}
        self._events = [_event({"started": {}}, started=started)]
        # Should this process be killed, its events must not read as if all that ran were all there was.
        self._awaited = {attempt.folder: self._placeholder(attempt) for attempt in runs}
        self._save()

    def add_skip(self, label: str, reason: str) -> None:
        identity = {"targetCompleted": {"label": label}}
        self._events.append(_event(identity, aborted={"reason": "SKIPPED", "description": reason}))
        self._save()

    def add_result(self, outcome: Outcome, files: Mapping[str, Path]) -> None:
        self._events.append(self._result(outcome, files))
        del self._awaited[outcome.attempt.folder]
        if outcome.is_retried:
            self._awaited[outcome.attempt.folder] = self._placeholder(outcome.attempt.retry())
        self._save()

    def _placeholder(self, attempt: Attempt) -> str:
        log = self._root / attempt.folder / "test.log"
        return self._result(Outcome(attempt, "INCOMPLETE", "it has not ended", time.time()), {"test.log": log})

    def _result(self, outcome: Outcome, files: Mapping[str, Path]) -> str:
        uris = {name: urllib.parse.quote(str(path.relative_to(self._root))) for name, path in files.items()}
        result = {
            "status": outcome.status,
            "statusDetails": outcome.reason,
            "testActionOutput": [{"name": name, "uri": uri} for name, uri in uris.items()],
            "testAttemptStartMillisEpoch": _millis(outcome.started),
            "testAttemptStart": _timestamp(outcome.started),
            "testAttemptDurationMillis": _millis(outcome.seconds),
            "testAttemptDuration": f"{outcome.seconds:.3f}s",
        }
        attempt = outcome.attempt
        identity = {"label": attempt.target.label, "run": 1, "shard": attempt.shard, "attempt": attempt.number}
        return _event({"testResult": identity}, testResult=result)

    def _save(self) -> None:
        partial = self._root / f".{uuid.uuid4()}"
        partial.write_text("".join([*self._events, *self._awaited.values()]))
        partial.replace(self._root / BUNDLE_FILE)


def _event(identity: dict[str, Any], **payload: dict[str, Any]) -> str:
    return json.dumps({"id": identity, **payload}) + "\n"


def _millis(seconds: float) -> str:
    return str(round(seconds * 1000))


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
