"""A bundle's __main__.py: unpacks the devtest that packed it, and hands over. Old Pythons must be able to parse it."""

import os
import sys
import tempfile
import zipfile
import zlib

if __name__ == "__main__":
    if tuple(sys.version_info) < (3, 11):
        sys.exit("devtest: a bundle needs Python 3.11 or later, with torch: start it with that Python.")
    bundle = os.path.abspath(os.path.dirname(__file__))
    with tempfile.TemporaryDirectory(prefix="devtest-", ignore_cleanup_errors=True) as work:
        try:
            with zipfile.ZipFile(bundle) as archive:
                archive.extractall(work, [name for name in archive.namelist() if name.startswith("devtest/")])
                sys.path[0] = work
                from devtest.cli.bundling.runtime.main import main

                sys.exit(main(archive, work, sys.argv[1:]))
        except (zipfile.BadZipFile, zlib.error, IsADirectoryError) as error:
            sys.exit("devtest: " + bundle + " is not a whole bundle (" + str(error) + "): copy it again.")
