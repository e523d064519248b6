"""Reads the table `orders` into one Arrow table, and prints how many rows that has."""

# These run in an environment of their own.
# mypy: disable-error-code="import-not-found,import-untyped"

import sys
from collections.abc import Sized

import pyarrow


def by_adbc(url: str) -> Sized:
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT * FROM orders")
        table: Sized = cursor.fetch_arrow_table()
    return table


def by_connectorx(url: str, connections: int) -> Sized:
    import connectorx

    split = {"partition_on": "id", "partition_num": connections} if connections > 1 else {}
    table: Sized = connectorx.read_sql(url, "SELECT * FROM orders", return_type="arrow", **split)
    return table


def by_gauss_cdc(url: str, connections: int, slot: str, state: str) -> Sized:
    import gauss_cdc

    batches = gauss_cdc.read(
        url, ["public.orders"], slot=slot, state=state, until_caught_up=True, parallelism=connections
    )
    table: Sized = pyarrow.Table.from_batches(map(pyarrow.record_batch, batches))
    return table


if __name__ == "__main__":
    reader, url, connections, slot, state = sys.argv[1:]
    match reader:
        case "ADBC":
            print(len(by_adbc(url)))
        case "ConnectorX":
            print(len(by_connectorx(url, int(connections))))
        case "gauss-cdc":
            print(len(by_gauss_cdc(url, int(connections), slot, state)))
