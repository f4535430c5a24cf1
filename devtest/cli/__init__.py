"""The `devtest` command. Each subcommand is a module here with `add_arguments(parser)` and `run(args) -> int`."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

from devtest.settings import UsageError

_COMMANDS = {
    "doctor": "show this machine's facts, why a GPU is not usable, and which requirements it meets",
    "watch": "run test files again at every save, failed cases first",
    "report": "summarize test results: what ran where, what failed, and what ran nowhere",
    "lint": "find CUDA kernel launches with no error check after them",
    "bundle": "pack built test targets into one archive that runs with no Bazel",
}


def main(argv: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="devtest", description="Test PyTorch code and CUDA kernels on every device.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        # Only the chosen one is imported, so that none pays for another's libraries.
        if words[:1] == [name]:
            module = importlib.import_module(f"devtest.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(words)
    try:
        sys.exit(args.run(args))
    except UsageError as error:
        parser.exit(2, f"devtest: {error}\n")
