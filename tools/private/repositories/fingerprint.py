"""Prints, as JSON, digests of all that this interpreter can import, and the folders that they cover.

Bazel runs it before every command, so it reads few files: an installed one that is no newer than its package's RECORD
is taken to be what that says.
"""

import hashlib
import importlib.util
import json
import os
import sys
import sysconfig
import urllib.parse
from collections.abc import Iterator
from pathlib import Path

# Larger files are told apart by size and time.
MOST_BYTES_READ = 1 << 20
MODULES = (".py", ".pyc", ".so", ".pth")


def files_under(folder: str, seen: set[str], is_top: bool = True) -> Iterator[os.DirEntry[str]]:
    """The modules in a folder, and every file in its subfolders, since a package may read or compile them."""
    try:
        entries = {each.name: each for each in os.scandir(folder)}
    except OSError:
        return
    if "pyvenv.cfg" in entries:
        return
    for name, entry in sorted(entries.items()):
        if name.startswith((".", "bazel-")) or name.endswith(("__pycache__", ".dist-info")):
            continue
        if entry.is_file():
            if not is_top or name.endswith(MODULES):
                yield entry
        elif not entry.is_symlink():
            yield from files_under(entry.path, seen, is_top=False)
        elif (target := os.path.realpath(entry)) not in seen:
            seen.add(target)
            yield from files_under(entry.path, seen, is_top=False)


def content_of(path: str | os.PathLike[str]) -> bytes:
    try:
        status = os.stat(path)
        if status.st_size > MOST_BYTES_READ:
            return f"{status.st_size} {status.st_mtime_ns}".encode()
        return hashlib.sha256(Path(path).read_bytes()).digest()
    except OSError:
        return b"unreadable"


def describe(folder: Path) -> Iterator[bytes]:
    """What changes when anything that can be imported from a folder or a zip file does."""
    if folder.is_file():
        yield content_of(folder)
        return
    installed_at: dict[str, float] = {}
    for record in sorted(folder.glob("*.dist-info/RECORD")):
        # It holds the hash of every installed file, so a rebuild under the same version shows too.
        yield (listing := record.read_bytes())
        names = [line.partition(",")[0] for line in os.fsdecode(listing).splitlines()]
        installed_at |= dict.fromkeys(names, record.stat().st_mtime)
    start = len(os.path.join(folder, ""))
    for file in files_under(str(folder), seen=set()):
        yield os.fsencode(name := file.path[start:])
        if file.stat().st_mtime > installed_at.get(name, -1):
            yield content_of(file)


def editable_projects(folders: list[Path]) -> Iterator[Path]:
    """Those that an import hook serves, with no folder of theirs on sys.path."""
    for note in (note for folder in folders for note in sorted(folder.glob("*.dist-info/direct_url.json"))):
        origin = json.loads(note.read_bytes())
        if origin.get("dir_info", {}).get("editable"):
            project = Path(urllib.parse.unquote(urllib.parse.urlparse(origin["url"]).path))
            has_hook = b".py," in note.with_name("RECORD").read_bytes()
            if has_hook and project not in folders:
                yield project


def digest_of(folders: list[Path]) -> str:
    digest = hashlib.sha256(f"{sys.version} {os.stat(sys.executable).st_size}".encode())
    for folder in folders:
        for part in describe(folder):
            digest.update(part + b"\0")
    return digest.hexdigest()


def main() -> None:
    standard = (sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED"))
    folders = [Path(entry) for entry in sys.path if entry not in standard and os.path.exists(entry)]
    folders += list(editable_projects(folders))
    installed = [each for each in folders if each.name in ("site-packages", "dist-packages")]
    found = {
        "installed": digest_of(installed),
        "editable": digest_of([each for each in folders if each not in installed]),
        "folders": folders,
        "has_torch": bool(importlib.util.find_spec("torch")),
    }
    print(json.dumps(found, default=str))


main()
