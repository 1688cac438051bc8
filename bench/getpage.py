"""GetPage by itself, beside the device."""

import json
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import varve_pb2 as pb
from harness import Compute, Sidecar, run
from measure import (
    MB,
    Figures,
    compare_rounds,
    cpu_seconds,
    has_disk_space,
    in_turn,
    medians,
    memory,
    report,
    say,
)
from servers import load_pgbench, new_compute, pgbench_compute, tps

TRANSPORTS: dict[str, list[str]] = {"shared memory": [], "gRPC": ["--grpc"]}
IMAGE_PAGES = 65536
CHAIN_PAGES = 16384


@dataclass
class Table:
    sidecar: Sidecar
    tenant: str
    file_number: int

    @classmethod
    def find(cls, compute: Compute, name: str) -> "Table":
        number = compute.value(f"SELECT pg_relation_filenode('{name}')")
        return cls(compute.sidecar, compute.ref, number)

    def read(self, *options: str) -> Figures:
        """Reads random pages for a second."""
        before = cpu_seconds(self.sidecar)
        words = self.sidecar.socket, self.tenant, self.file_number, *options
        found: Figures = json.loads(run("page_bench", *words).stdout)
        return found | {"cpu_us": (cpu_seconds(self.sidecar) - before) * 1e6 / found["per_second"]}


def fio(path: Path, depth: int) -> Figures:
    options = "--name=r --size=512M --rw=randread --bs=8k --direct=1 --ioengine=io_uring"
    words = "--time_based", "--runtime=1", "--output-format=json", "--lat_percentiles=1"
    result = run("fio", *options.split(), *words, f"--filename={path}", f"--iodepth={depth}")
    read = json.loads(result.stdout)["jobs"][0]["read"]
    times = read["lat_ns"]["percentile"]
    return {
        "p50_us": times["50.000000"] / 1000,
        "p99_us": times["99.000000"] / 1000,
        "per_second": read["iops"],
    }


def make_images(compute: Compute, name: str, pages: int, fillfactor: int = 100) -> Table:
    """Random bytes, so that a read is as large as the page."""
    rows = pages * (39 * fillfactor // 100)
    noise = " || ".join(f"sha512(int8send(g * 3 + {part}))" for part in range(3))
    compute.sql(
        f"CREATE TABLE {name} WITH (fillfactor = {fillfactor}, autovacuum_enabled = off) AS"
        f" SELECT g AS id, substr({noise}, 1, 170) FROM generate_series(1::int8, {rows}) g",
        f"ALTER TABLE {name} SET (fillfactor = 100)",
    )
    tenant = compute.ref
    for words in (("tenant", "set", tenant, "retention=0"), ("compact", tenant), ("gc", tenant)):
        compute.sidecar.varve(*words)
    return Table.find(compute, name)


def make_chains(compute: Compute) -> Table:
    """Each page is an image and ten updates, in four layers."""
    table = make_images(compute, "chains", CHAIN_PAGES, fillfactor=60)
    sidecar, branch = compute.sidecar, pb.Branch(tenant=compute.ref)
    for rows in (range(1, 5), range(5, 8), range(8, 11)):
        picked = ", ".join(f"{row}" for row in rows)
        compute.sql(f"UPDATE chains SET id = -id WHERE (ctid::text::point)[1] IN ({picked})")
        sidecar.flush(compute.ref)
    file = next(r.file for r in sidecar.relations(branch) if r.file.relation == table.file_number)
    request = pb.GetPageRequest(branch=branch, pages=[pb.PageId(file=file, block=1000)])
    assert sidecar.rpc("GetPage", [request], pb.GetPageResponse)[0].layers_read == [4]
    # Reads would soon earn the pages new images, but not on a branch that only inherits them.
    sidecar.branch(f"{compute.ref}/chains", compute.ref)
    return Table(sidecar, f"{compute.ref}/chains", table.file_number)


def read_every_way(images: Table, chains: Table, options: list[str]) -> Figures:
    device, image = fio(images.sidecar.root / "fio", 1)["p50_us"], images.read(*options)
    return {
        "fio": device,
        "fio + an empty round trip": device + images.read("--empty")["p50_us"],
        "an image": image["p50_us"],
        "its p99": image["p99_us"],
        "10 records in 4 layers": chains.read(*options)["p50_us"],
        "depth 1": image["per_second"],
        "fio at depth 32": fio(images.sidecar.root / "fio", 32)["per_second"],
        "depth 32": images.read("--depth=32", *options)["per_second"],
        "depth 128": images.read("--depth=128", *options)["per_second"],
    }


def latency() -> None:
    """Random pages, one at a time and pipelined."""
    with Sidecar() as sidecar:
        compute = new_compute(sidecar, "t")
        images, chains = make_images(compute, "images", IMAGE_PAGES), make_chains(compute)
        compute.stop()
        for name, options in TRANSPORTS.items():
            say(f"  By {name}:")
            compare_rounds(
                partial(read_every_way, images, chains, options),
                ("µs", "fio"),
                ("µs", "fio + an empty round trip", "an image"),
                ("µs", "an image", "its p99", "10 records in 4 layers"),
                ("/s", "fio at depth 32", "depth 32", "depth 128"),
                ("/s", "depth 1", "depth 32"),
            )
        io = sidecar.json("status")["io"]
        report(
            "Transfers that would have blocked", io["would_block"], "", io["reads"] + io["writes"]
        )


def read_with(table: Table, *settings: str, warm_up: bool = False) -> Figures:
    table.sidecar.varve("down")
    table.sidecar.varve("up", *(word for each in settings for word in ("-o", each)))
    table.read("--depth=32", "--seconds=8" if warm_up else "--seconds=0.1")
    deep = table.read("--depth=32")
    return table.read() | {"deep_per_second": deep["per_second"], "deep_cpu_us": deep["cpu_us"]}


def report_modes(title: str, found: dict[str, Figures]) -> None:
    first = next(iter(found.values()))
    for key, name, unit in (
        ("p50_us", "depth 1, p50", "µs"),
        ("cpu_us", "depth 1, the sidecar's CPU a page", "µs"),
        ("deep_per_second", "depth 32", "/s"),
        ("deep_cpu_us", "depth 32, the sidecar's CPU a page", "µs"),
    ):
        for mode, each in found.items():
            report(f"{title}{mode}: {name}", each[key], unit, None if each is first else first[key])


def io_modes() -> None:
    """SQPOLL, and the kernel's cache, over 512 MB of images."""
    with Sidecar() as sidecar:
        compute = new_compute(sidecar, "t")
        table = make_images(compute, "images", IMAGE_PAGES)
        compute.stop()
        direct = partial(read_with, table)
        report_modes("", in_turn({"default": direct, "SQPOLL": partial(direct, "io.sqpoll=on")}))

        if "MEMORY_LIMIT_FILE" not in os.environ:
            return say("  Skipped the kernel's cache: limiting it takes root and a memory cgroup.")
        limit = Path(os.environ["MEMORY_LIMIT_FILE"])
        unlimited = limit.read_text()
        sides = {"direct": direct, "buffered": partial(direct, "io.direct=off", warm_up=True)}
        others = memory(sidecar) + 64 * MB
        try:
            for title, share in (("fits, ", 2), ("twice the cache, ", 0.5)):
                limit.write_text(str(int(others + IMAGE_PAGES * 8192 * share)))
                report_modes(title, in_turn(sides))
        finally:
            limit.write_text(unlimited)


def during_compaction() -> None:
    """Images of one tenant, while another's 700 MB are flushed, merged, imaged and sealed."""
    with Sidecar("store.open_layer_size=256MB") as sidecar:
        compute = new_compute(sidecar, "t")
        table = make_images(compute, "images", CHAIN_PAGES)
        compute.stop()
        writer = pgbench_compute(sidecar, "other", 50)
        tps(writer.url + "?options=-csynchronous_commit%3Doff", "-T10")
        writer.stop()
        busy: dict[str, list[Figures]] = {name: [] for name in TRANSPORTS}
        with subprocess.Popen(["varve", "compact", "other"], env=sidecar.environment) as work:
            while work.poll() is None:
                for name, options in TRANSPORTS.items():
                    sample = table.read("--seconds=0.25", *options)
                    if work.poll() is None:
                        busy[name].append(sample)
        for name, options in TRANSPORTS.items():
            idle = medians([table.read("--seconds=0.25", *options) for _ in range(9)])["p99_us"]
            report(f"{name}: p99, idle", idle, "µs")
            report(f"{name}: p99, during compaction", medians(busy[name])["p99_us"], "µs", idle)
            worst = max(each["p99_us"] for each in busy[name])
            report(f"{name}: the worst of {len(busy[name])} quarter seconds", worst, "µs", idle)


def ten_times_the_data() -> None:
    """Random pages of pgbench_accounts at scales 100 and 1000."""
    if not has_disk_space(45):
        return
    with Sidecar() as small, Sidecar() as large:
        sides: dict[str, Callable[[], Figures]] = {}
        for sidecar, scale in ((small, 100), (large, 1000)):
            compute = new_compute(sidecar, "t")
            load_pgbench(compute.url, scale)
            sides[f"scale {scale}"] = Table.find(compute, "pgbench_accounts").read
            compute.stop()
            sidecar.varve("compact", "t")
        found = in_turn(sides, rounds=9)
        base: Figures = {}
        for sidecar, (name, each) in zip((small, large), found.items()):
            index_bytes = sidecar.status("t")["index_bytes"]
            keys = sum(layer["keys"] for layer in sidecar.json("layers", "t"))
            for what, value, unit in (
                ("p50", each["p50_us"], "µs"),
                ("indexes", index_bytes / MB, "MB"),
                ("index memory for a page in a layer", index_bytes / keys, "B"),
                ("RSS less indexes", (memory(sidecar) - index_bytes) / MB, "MB"),
            ):
                report(f"{name}: {what}", value, unit, base.get(what))
                base.setdefault(what, value)


BENCHMARKS = (latency, io_modes, during_compaction, ten_times_the_data)
