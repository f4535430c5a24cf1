"""`probe.py LIST ARGUMENTS...`: runs `devtest doctor`, and writes to LIST the source files that its answer rests on."""

import sys
from pathlib import Path

from devtest import cli

try:
    cli.main(["doctor", *sys.argv[2:]])
finally:
    files = {vars(module).get("__file__") or "" for module in list(sys.modules.values()) if hasattr(module, "__dict__")}
    # The fingerprint covers what is installed.
    installed = (f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")
    Path(sys.argv[1]).write_text(
        "\n".join(file for file in files if file.startswith("/") and not file.startswith(installed))
    )
