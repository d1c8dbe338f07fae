"""The `octavo` command."""

import os
import sys
from typing import NoReturn

from ._native import folder, show_package_libraries


def main() -> NoReturn:
    """Becomes the program, so that signals, streams and the exit status are its own."""
    show_package_libraries()
    program = folder() / "octavo"
    try:
        os.execv(program, [str(program), *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"error: cannot run {program}: {error.strerror}; install the package again, or run ./quickstart")


if __name__ == "__main__":
    main()
