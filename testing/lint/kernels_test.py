"""`devtest lint` as a Bazel test."""

import unittest

from devtest import cli


class TestKernels(unittest.TestCase):
    def test_every_launch_is_checked(self):
        with self.assertRaises(SystemExit) as caught:
            cli.main(["lint", "--require_launches", "kernels"])
        self.assertEqual(caught.exception.code, 0, "see the lint's output above")
