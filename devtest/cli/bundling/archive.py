"""Writes a bundle: a zip file that Python can run."""

import dataclasses
import functools
import hashlib
import io
import os
import platform
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

import devtest
from devtest.cli.bundling import libraries, manifest
from devtest.cli.bundling.contents import Sources
from devtest.cli.bundling.manifest import Manifest, Target
from devtest.result_files import Kind, ResultFile

SHEBANG = b"#!/usr/bin/env python3\n"
# A zip file's member has 26 bytes between its signature and its name.
KIND = Kind("a bundle", SHEBANG + rb"PK\x03\x04.{26}__main__\.py.*?PK\x03\x04.{26}devtest/", executable=True)


def write(destination: ResultFile, tests: Sequence[tuple[Target, Sources]]) -> dict[str, int]:
    """Returns how many bytes each runfile takes in the bundle."""
    with destination.open() as file:
        file.write(SHEBANG)
        with zipfile.ZipFile(file, "w") as archive:
            _add_runtime(archive)
            return _add_tests(archive, tests)


def _member(name: str) -> zipfile.ZipInfo:
    """With no time of its own, so that the same tests give the same bytes."""
    info = zipfile.ZipInfo(name)
    info.compress_type, info.external_attr = zipfile.ZIP_DEFLATED, 0o100644 << 16
    return info


def _add_runtime(archive: zipfile.ZipFile) -> None:
    package = Path(devtest.__file__).parent
    archive.writestr(_member("__main__.py"), Path(__file__).with_name("entry_point.py").read_bytes())
    for file in sorted([*package.rglob("*.py"), package / "__init__.pyi"]):
        archive.writestr(_member(f"devtest/{file.relative_to(package)}"), file.read_bytes())


def _add_tests(archive: zipfile.ZipFile, tests: Sequence[tuple[Target, Sources]]) -> dict[str, int]:
    stored: dict[str, int] = {}
    programs = []

    @functools.cache
    def store(source: Path | None) -> str:
        if source and libraries.is_program(source):
            programs.append(source)
            return _store(archive, io.BytesIO(libraries.without_builder_folders(source)), stored)
        return _store(archive, source.open("rb") if source else io.BytesIO(), stored)

    targets = [
        dataclasses.replace(target, files={path: store(sources[path]) for path in sorted(sources)})
        for target, sources in sorted(tests, key=lambda test: test[0].label)
    ]
    archive.writestr(_member(manifest.MEMBER), Manifest(platform.machine() if programs else "", targets).to_json())
    paths = {digest: path for target in targets for path, digest in target.files.items()}
    return {path: stored[digest] for digest, path in paths.items()}


def _store(archive: zipfile.ZipFile, file: io.BufferedReader | io.BytesIO, stored: dict[str, int]) -> str:
    """In pieces, since test data may be large."""
    with file:
        if (digest := hashlib.file_digest(file, "sha256").hexdigest()) not in stored:
            info = _member(f"{manifest.CONTENTS}/{digest}")
            info.file_size = file.seek(0, os.SEEK_END)
            file.seek(0)
            with archive.open(info, "w") as member:
                shutil.copyfileobj(file, member)
            stored[digest] = info.compress_size
    return digest
