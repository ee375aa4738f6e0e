"""The time, peak memory and quality of each feature, through each interface, on generated data.

Each case has a process of its own, and no Prefect server is up unless its row says so. The quality of a run is that of
its own validation.
"""

import argparse
import os
import tempfile
from pathlib import Path

from engine_cases import calls, formats, models, scorers
from list_cases import lists, quality
from measuring import heading
from run_cases import cold, compile_kernels, huge, interfaces, large, large_events, migration, runs, scripted, shapes
from workload import Workload

QUICK = (runs, shapes, lists, quality, scorers, interfaces, formats, calls)
SLOW = (cold, large, large_events, migration, scripted, models, huge)
GROUPS = {group.__name__: group for group in QUICK + SLOW}


def parse_arguments():
    def described(groups):
        return "".join(f"  {group.__name__:14}{group.__doc__}\n" for group in groups)

    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"groups that run by default:\n{described(QUICK)}\ngroups that run when named:\n{described(SLOW)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", default=[group.__name__ for group in QUICK])
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows in every case")
    parser.add_argument("--libmf", metavar="LIBRARY", help="LIBMF's shared library, for the scripted job")
    parser.add_argument("--postgres", metavar="ADDRESS", help="an empty database, which keeps the delivered tables")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.groups if name not in GROUPS]:
        parser.error(f"There is no group {unknown[0]}. The groups are {', '.join(GROUPS)}.")
    return arguments


def main():
    arguments = parse_arguments()
    os.environ.pop("PREFECT_API_URL", None)
    compile_kernels()
    for name in arguments.groups:
        heading(name if arguments.scale == 1 else f"{name}, at {arguments.scale:g} of the stated sizes")
        with tempfile.TemporaryDirectory() as folder:
            GROUPS[name](Workload(Path(folder), arguments.scale, arguments.libmf, arguments.postgres))


if __name__ == "__main__":
    main()
