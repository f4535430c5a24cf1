"""Which shared libraries travel with a test, and how its programs forget where they were built."""

import os
import re
import subprocess
from pathlib import Path

from devtest.settings import UsageError

_NVIDIA = re.compile(
    r"lib(cuda|cudart|cublas|cublasLt|cufft|cufftw|cufile|cupti|curand|cusolver|cusolverMg|cusparse|cusparseLt|nccl"
    r"|cudnn(_(adv|cnn|engines|ext|graph|heuristic|ops)\w*)?|nvblas|nvidia-[\w-]+|nvJitLink|nvrtc(-builtins)?"
    r"|nvshmem_host|nvToolsExt|nvvm)\.so(\.\d+)*"
)
_TORCH = re.compile(r"lib(c10|c10_cuda|shm|torch|torch_(cpu|cuda|cuda_linalg|global_deps|nvshmem|python))\.so")
# What every Linux that torch's wheels run on has, and what must match its kernel, loader or Python.
_SYSTEM = re.compile(
    r"(ld-linux[\w-]*|lib(c|dl|gcc_s|m|mvec|pthread|python[\d.]+|resolv|rt|stdc\+\+|util|z))\.so[.\d]*"
)
_SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/opt/", "/usr/")
_LOADABLE_KINDS = (b"\x02\x00", b"\x03\x00")  # ET_EXEC and ET_DYN


def is_provided(name: str) -> bool:
    """Whether the other machine has a library of this name: NVIDIA's, torch's or the system's."""
    return any(pattern.fullmatch(name) for pattern in (_NVIDIA, _TORCH, _SYSTEM))


def is_program(path: Path) -> bool:
    """An ELF executable or shared library."""
    with path.open("rb") as file:
        header = file.read(18)
    return header.startswith(b"\x7fELF") and header[16:] in _LOADABLE_KINDS


def needed_from_outside(program: Path, tree: Path) -> dict[str, Path]:
    """The libraries, by name, that a program in a runfiles tree loads from elsewhere, and that must travel with it."""
    found = {}
    for line in _output("ldd", program).splitlines():
        name, _, place = line.strip().partition(" => ")
        path = Path(os.path.normpath(place.rpartition(" (")[0]))
        is_in_their_wheels = path.parent.match("torch/lib") or path.parent.match("nvidia/*/lib")
        if path.is_absolute() and not (is_provided(name) or is_in_their_wheels or path.is_relative_to(tree)):
            found[name] = path
    return found


def without_builder_folders(program: Path) -> bytes:
    """A program's bytes, with the builder's own folders gone from its library search path."""
    data = program.read_bytes()
    for line in _output("readelf", "--dynamic", "--wide", program).splitlines():
        if "(RUNPATH)" in line or "(RPATH)" in line:
            search_path = line.partition("[")[2].removesuffix("]")
            blanked = b":".join(map(_blank, search_path.split(":")))
            data = data.replace(os.fsencode(search_path) + b"\0", blanked + b"\0")
    return data


def _blank(folder: str) -> bytes:
    if not folder.startswith("/") or folder.startswith(_SYSTEM_FOLDERS):
        return os.fsencode(folder)
    # The length stays, so that no offset moves; so does the last name, whose bytes a symbol's name may share.
    parent, _, name = os.fsencode(folder).rpartition(b"/")
    return b"/" * (len(parent) + 1) + name


def _output(*command: str | Path) -> str:
    """Both tools fail for a static program, which has nothing to report."""
    try:
        result = subprocess.run(command, capture_output=True, env=os.environ | {"LC_ALL": "C"}, check=False)
    except FileNotFoundError:
        raise UsageError(f"packing a compiled test needs {command[0]}: install binutils and libc-bin.") from None
    return os.fsdecode(result.stdout)
