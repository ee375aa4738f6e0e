"""Memory and traffic of sharded ALS on 1, 2 and 4 worker processes on loopback. Linux only.

    python benchmarks/shards.py [--millions 40]

An iteration's traffic is what crossed loopback in a run of 6 iterations less one of 2, so it counts every hop.
"""

import argparse
import tempfile
from pathlib import Path

import psutil
from distributed import Client, LocalCluster
from measuring import apart, heading, peak_kilobytes, whole_run
from workload import Shape, write_ratings

SETTINGS = """models = ["als"]
ranking = "predicted_rating"
validation_share = 0.01
als = {{iterations = {}, regularization = 0.05, tolerance = 0}}
"""


def sent():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def measure(folder, workers, shards):
    traffic = []
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):
        for iterations in (2, 6):
            (folder / "mfrec.toml").write_text(SETTINGS.format(iterations))
            before, name = sent(), f"Driver, {workers} workers, {iterations} iterations"
            words = "--config", folder / "mfrec.toml", "--dask", cluster.scheduler_address, "--shards", shards
            whole_run(name, folder / "ratings.csv", "--dir", folder / f"{workers}-{iterations}", *words)
            traffic.append(sent() - before)
        peak = max(client.run(peak_kilobytes).values()) / 2**20
    megabytes = (traffic[1] - traffic[0]) / 8 / 2**20  # A run trains twice: to validate, and on all the ratings.
    print(f"| Largest worker of {workers}; {megabytes:.0f} MB an iteration | | {peak:.1f} GB | |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=float, default=40, help="of ratings, with 4,800 users for each")
    millions = parser.parse_args().millions
    shape = Shape(round(millions * 1_000_000), round(millions * 4800), 17_700)
    heading("Process")
    with tempfile.TemporaryDirectory() as home:
        apart(write_ratings, shape, Path(home, "ratings.csv"))
        for workers in (1, 2, 4):
            measure(Path(home), workers, max(4, int(millions // 5)))


if __name__ == "__main__":
    main()
