"""Reading speed and memory: GPS tables beside plain Polars, and networks.

python benchmarks/inputs.py [tables] [networks]
"""

import gzip
import multiprocessing
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import osmium
import polars as pl
from common import DATA, clock, print_table

from viatrace.io.tables import Column, Schema, read_batches
from viatrace.road.matching.hmm.roads import prepare
from viatrace.road.network import read_network
from viatrace.settings import Settings

GPS = Schema(
    "GPS",
    [
        Column("vehicle_id", "id"),
        Column("time", "time"),
        Column("lon", "number"),
        Column("lat", "number"),
    ],
)
ZONE = "Europe/Lisbon"
MILLION = 1_000_000
GRID_SIDE = 501  # junctions along each side: 1,002,000 directed links


def measured(work, *arguments):
    """Run in a process of its own: the result, CPU seconds, and peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, work, *arguments).result()


def _measure(work, *arguments):
    with clock() as taken:
        result = work(*arguments)
    peak_kb = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return f"{result:,}", f"{taken.cpu_s:.2f}", f"{int(peak_kb) / 2**20:.2f}"


def ours(path):
    return sum(batch.frame.height for batch in read_batches(path, GPS, Settings(), ZONE))


def plain_polars(path):
    """The same typed table, with Polars told the format."""
    time = pl.col("time").dt.replace_time_zone(ZONE)
    if path.suffix == ".parquet":
        return pl.read_parquet(path).with_columns(time).height
    types = {"vehicle_id": pl.String, "time": pl.String, "lon": pl.Float64, "lat": pl.Float64}
    parsed = pl.col("time").str.to_datetime("%Y-%m-%d %H:%M:%S")
    return pl.read_csv(path, schema=types).with_columns(parsed).with_columns(time).height


def table_rows(folder):
    random = np.random.default_rng(0)
    fixes = pl.DataFrame(
        {
            "vehicle_id": pl.Series(20_000_000 + np.arange(MILLION) // 2000).cast(pl.String),
            "time": np.datetime64("2025-03-10", "us") + np.arange(MILLION) * MILLION,
            "lon": random.uniform(-8.7, -8.5, MILLION).round(6),
            "lat": random.uniform(41.1, 41.3, MILLION).round(6),
        }
    )

    def write(name, millions, pack=bytes, **dialect):
        dialect = {"datetime_format": "%Y-%m-%d %H:%M:%S"} | dialect
        header, body = fixes.write_csv(**dialect).encode().split(b"\n", 1)
        with (folder / name).open("wb") as stream:
            stream.writelines([pack(header + b"\n"), *[pack(body)] * millions])
        return folder / name

    pl.concat([fixes] * 5).write_parquet(folder / "gps.parquet")
    for label, path in (("Parquet", folder / "gps.parquet"), ("CSV", write("gps.csv", 5))):
        yield label, *measured(ours, path), *measured(plain_polars, path)[1:]
    local = {"separator": ";", "decimal_comma": True, "datetime_format": "%d.%m.%Y %H:%M:%S"}
    yield "CSV, decimal commas, day first", *measured(ours, write("gps.csv", 5, **local)), "", ""
    yield "CSV", *measured(ours, write("gps.csv", 50)), "", ""
    yield "CSV, gzipped", *measured(ours, write("gps.csv.gz", 50, gzip.compress)), "", ""


def links_in(path):
    return len(prepare(read_network(path)).links)


def write_grid(folder):
    """A city of 100 m blocks with a bend in each street, as an OSM extract and as a link table."""
    side = 2 * GRID_SIDE - 1
    row, column = np.divmod(np.arange(side * side), side)
    lon, lat = 10 + column * 7e-4 + row % 2 * 1e-4, 50 + row * 4.5e-4 + column % 2 * 1e-4
    ids = np.arange(1, side * side + 1).reshape(side, side)
    streets = [
        line[i : i + 11] for line in (*ids[::2], *ids.T[::2]) for i in range(0, side - 1, 10)
    ]
    lines = [f"n{i} x{x:.7f} y{y:.7f}" for i, x, y in zip(ids.flat, lon, lat, strict=True)]
    for way, nodes in enumerate(streets, 1):
        lines.append(f"w{way} Thighway=residential,name=Street{way} Nn{',n'.join(map(str, nodes))}")
    (folder / "grid.opl").write_text("\n".join(lines) + "\n")
    with osmium.SimpleWriter(folder / "grid.osm.pbf") as writer:
        osmium.apply(folder / "grid.opl", writer)
    links = read_network(folder / "grid.osm.pbf").links
    links.select("link_id", "from_node", "to_node", "road_class", "geometry").write_parquet(
        folder / "grid.parquet"
    )
    links.filter(pl.col("from_node") < pl.col("to_node")).select(
        "link_id", "geometry"
    ).write_parquet(folder / "lines.parquet")


def network_rows(folder):
    yield "Porto, link table (CSV)", *measured(links_in, DATA / "porto_simulated/links.csv.gz")
    yield "Porto, OSM", *measured(links_in, DATA / "porto/porto.osm.pbf")
    write_grid(folder)
    yield "Grid, OSM", *measured(links_in, folder / "grid.osm.pbf")
    yield "Grid, link table (GeoParquet)", *measured(links_in, folder / "grid.parquet")
    yield "Grid, bare lines stored once", *measured(links_in, folder / "lines.parquet")


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["tables", "networks"]
    with tempfile.TemporaryDirectory() as scratch:
        if "tables" in chosen:
            header = ["GPS file", "Rows", "CPU s", "Peak GB", "Polars: CPU s", "Polars: peak GB"]
            print_table(header, table_rows(Path(scratch)))
        if "networks" in chosen:
            print_table(["Network", "Links", "CPU s", "Peak GB"], network_rows(Path(scratch)))
