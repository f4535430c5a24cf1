"""Keeps Triton's compiled kernels between test runs. Its own cache is under $HOME, which Bazel makes anew for each."""

import os
from pathlib import Path

# .bazelrc makes this writable in the sandbox.
_PARENT = Path("/var/tmp")


def keep_between_runs() -> None:
    """Triton keys each entry by source, options, GPU and its own version, so a kept one is never stale."""
    if "TRITON_CACHE_DIR" in os.environ or not os.access(_PARENT, os.W_OK):
        return
    folder = _PARENT / f"triton-cache-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    # Triton loads code from its cache.
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(f"others can write to {folder}: remove it, or pass --test_env=TRITON_CACHE_DIR=FOLDER")
    os.environ["TRITON_CACHE_DIR"] = str(folder)
