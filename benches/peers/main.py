"""Times gauss-cdc beside its peers, on one server in one run. Start it with `./dev bench`."""

import argparse
import os
from collections.abc import Callable
from functools import partial

import columns
import distant
import extremes
import latency
import replica
import reread
import seatunnel
import throughput
import transforms
from database import Database

SUITES: dict[str, Callable[[Database, int], None]] = {
    "main": throughput.postgres,
    "quick": partial(throughput.postgres, every_peer=False),
    "long": throughput.long_backlog,
    "distant": distant.postgres,
    "jdbc": replica.into_postgres,
    "seatunnel": seatunnel.postgres,
    "arrow": columns.into_arrow,
    "files": columns.into_files,
    "transforms": transforms.postgres,
    "latency": latency.postgres,
    "reread": reread.postgres,
    "tables": partial(extremes.each_shape, shapes=extremes.SHAPES[:1]),
    "extremes": partial(extremes.each_shape, shapes=extremes.SHAPES[1:]),
    "scale": partial(throughput.postgres, scale=10, every_peer=False),
    "opengauss": throughput.opengauss,
}


def server_for(suite: str) -> Database:
    names = ("GAUSS_CDC_TEST_OPENGAUSS_URL", "GAUSS_CDC_OPENGAUSS_BIN")
    if suite != "opengauss":
        return Database.at(os.environ["POSTGRES_URL"], os.environ["GAUSS_CDC_TEST_PG_BIN"])
    if not all(name in os.environ for name in names):
        raise SystemExit(f"the opengauss suite needs {' and '.join(names)}")
    return Database.at(*(os.environ[name] for name in names))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; by default main")
    parser.add_argument("--rounds", type=int, default=3, help="how many runs a median is taken of")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite {', '.join(unknown)}")
    for suite in arguments.suites or ["main"]:
        SUITES[suite](server_for(suite), arguments.rounds)


if __name__ == "__main__":
    main()
