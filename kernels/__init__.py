"""An example kernel library, on the CPU and CUDA. `kernels.ops` is its torch binding."""

import importlib.util
from pathlib import Path

# In a plain checkout, the extension is where Bazel built it.
__path__.append(str(Path(__file__).absolute().parent.parent / "bazel-bin" / "kernels"))
if not importlib.util.find_spec("kernels._binding"):
    raise ImportError("kernels is not built: run tools/bazel build //kernels:ops, with --config=cuda for a GPU.")
