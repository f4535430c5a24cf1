"""An example kernel library, on the CPU and CUDA. `kernels.ops` is its torch binding."""

from pathlib import Path

# In a plain checkout, the extension is where Bazel built it.
__path__.append(str(Path(__file__).absolute().parent.parent / "bazel-bin" / "kernels"))
