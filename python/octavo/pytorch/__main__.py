"""Usage: python -m octavo.pytorch SCRIPT [ARG...]
       python -m octavo.pytorch -m MODULE [ARG...]

Runs an unchanged program with Octavo standing in for Transformer Engine, there and in each process that it starts.
"""

import os
import sys

from ._stand_in import replace_transformer_engine


def main() -> None:
    arguments = sys.argv[1:]
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__, end="", file=sys.stdout if arguments else sys.stderr)
        sys.exit(0 if arguments else 2)
    if sys.flags.ignore_environment or sys.flags.no_site:
        print("error: the stand-in travels in PYTHONPATH, so run Python without -E, -I and -S", file=sys.stderr)
        sys.exit(2)
    replace_transformer_engine()
    # A fresh interpreter has not loaded PyTorch, so what the program sets in its environment still takes effect.
    options = sys.orig_argv[1 : -len(arguments) - 1]
    os.execv(sys.executable, [sys.executable, *(options[:-1] if options[-1:] == ["-m"] else []), *arguments])


if __name__ == "__main__":
    main()
