"""`devtest lint` as a Bazel test."""

import sys

from devtest import cli

cli.main(["lint", *sys.argv[1:]])
