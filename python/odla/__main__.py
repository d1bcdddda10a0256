"""The `odla` command."""

import signal
import sys

from . import _native, _providers


def main() -> None:
    """Carries out the command line, and exits."""
    # Python's own handler would wait for the command to end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _providers.show_packages()
    sys.exit(_native.main(["odla", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
