"""The entry point of the command line."""

import argparse
import atexit
import gc
import os
import sys

from mfcore.errors import InputError, MfrecError
from mfrec.cli.commands import ACTIONS, print_json
from mfrec.cli.parser import make_parser

ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    """Run the command. This is the one place where errors become messages and exit statuses."""
    # Imports make most of a command's objects, and those all last. Searching them for garbage took half a second.
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    arguments = make_parser(sys.argv[1:2]).parse_args()
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
    try:
        ACTIONS[arguments.command](arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        _fail(arguments, "Stopped.", 1)
    except Exception as error:
        if os.environ.get("MFREC_DEBUG"):
            raise
        is_known = isinstance(error, MfrecError | OSError)
        message = str(error) if is_known else f"{type(error).__name__}: {error} (MFREC_DEBUG=1 shows where.)"
        _fail(arguments, message, 2 if isinstance(error, InputError) else 1)


def _fail(arguments: argparse.Namespace, message: str, status: int) -> None:
    from mfrec.cli.terminal import printable

    if arguments.json:
        print_json({"status": "failed", "error": message})
    print("mfrec:", *map(printable, message.splitlines()), file=sys.stderr)
    sys.exit(status)
