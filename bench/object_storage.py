"""Tenants in a bucket: MinIO on loopback, which shares the cores and the disk."""

import contextlib
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from functools import partial

import varve_pb2 as pb
from buckets import Minio, S3Bucket, lose
from getpage import CHAIN_PAGES, TRANSPORTS, make_images
from harness import Sidecar, run
from measure import MB, Figures, compare, compare_rounds, in_turn, medians, report, say, seconds
from servers import database_bytes, new_compute, pgbench_compute, tps


@contextlib.contextmanager
def new_bucket() -> Iterator[S3Bucket]:
    with Minio() as minio, S3Bucket(minio) as bucket:
        bucket.options.append("remote.lag=10s")
        yield bucket


def has_minio() -> bool:
    if not shutil.which("minio"):
        say("  Skipped: it needs minio on PATH.")
    return shutil.which("minio") is not None


def lost_sidecar() -> None:
    """From "varve up" in an empty directory to the first row of a 1.5 GB tenant."""
    if not has_minio():
        return
    query = "SELECT abalance FROM pgbench_accounts WHERE aid = 7654321"
    with new_bucket() as bucket:
        first = bucket.sidecar()
        compute = pgbench_compute(first, "t", 100)
        tps(compute.url, "-T10")
        size, expected = database_bytes(compute), str(compute.value(query))
        first.varve("sync")
        compute.kill()

        def first_row(sidecar: Sidecar) -> float:
            def ask() -> None:
                assert sidecar.psql("t", query) == expected

            return seconds(ask)

        local = first_row(first)
        lose(first)

        def from_the_bucket() -> Figures:
            sidecar = bucket.unstarted()
            with contextlib.ExitStack() as running:
                up = seconds(lambda: running.enter_context(sidecar))
                load = seconds(lambda: sidecar.varve("tenant", "load", "t", "--take-over"))
                row = first_row(sidecar)
            return {"load": load, "all": up + load + row}

        found = in_turn({"new": from_the_bucket})["new"]
    report("the database", size / MB, "MB")
    report("a new server on the first sidecar, to its first row", local, "s")
    report("varve tenant load", found["load"], "s")
    report("up, load and a new server, to its first row", found["all"], "s", local)


def during_downloads() -> None:
    """Resident images of one tenant, while another's layers are downloaded."""
    if not has_minio():
        return
    with new_bucket() as bucket:
        sidecar = bucket.sidecar()
        compute = new_compute(sidecar, "t")
        table = make_images(compute, "images", CHAIN_PAGES)
        compute.stop()
        compute = new_compute(sidecar, "other")
        make_images(compute, "images", 8 * CHAIN_PAGES)
        compute.stop()

        def is_downloading() -> bool:
            return bool(list(sidecar.home.glob("tenants/other/**/layers/*.evicted")))

        def sample(options: list[str]) -> Figures:
            sidecar.varve("tenant", "unload", "other")
            sidecar.varve("tenant", "load", "other")
            sidecar.varve("sync")
            idle = medians([table.read("--seconds=0.25", *options) for _ in range(9)])
            touch_every_layer(sidecar, "other")
            busy: list[Figures] = []
            start = time.monotonic()
            downloaded = sidecar.json("status", "t")["bucket"]["downloaded_bytes"]
            while (each := table.read("--seconds=0.25", *options)) and is_downloading():
                busy.append(each)
            downloaded = sidecar.json("status", "t")["bucket"]["downloaded_bytes"] - downloaded
            speed = downloaded / MB / (time.monotonic() - start)
            return {
                "p99, idle": idle["p99_us"],
                "p99, during downloads": medians(busy)["p99_us"],
                "the downloads": speed,
            }

        for name, options in TRANSPORTS.items():
            say(f"  By {name}:")
            compare_rounds(
                partial(sample, options),
                ("µs", "p99, idle", "p99, during downloads"),
                ("MB/s", "the downloads"),
            )


def touch_every_layer(sidecar: Sidecar, tenant: str) -> None:
    branch = pb.Branch(tenant=tenant)
    ids = [
        pb.PageId(file=each.file, block=block)
        for each in sidecar.relations(branch)
        for block in range(0, each.blocks, 1000)
    ]
    sidecar.get_pages(branch, 0, ids)


def with_a_bucket() -> None:
    """Read-write pgbench at scale 20, with no bucket, with one, and with a disk_limit."""
    if not has_minio():
        return
    with new_bucket() as bucket, Sidecar() as alone:
        limited = bucket.sidecar("disk_limit=32MB")
        sides = {"no bucket": alone, "a bucket": bucket.sidecar(), "a disk_limit": limited}
        urls = {
            name: pgbench_compute(each, f"t{n}", 20).url
            for n, (name, each) in enumerate(sides.items())
        }
        compare("pgbench", "tps", {name: partial(tps, url, "-T10") for name, url in urls.items()})
        stored = limited.json("status")["branches"][0]["own_bytes"]
        report("the local disk, against the store", limited.store_bytes() / MB, "MB", stored / MB)


def encrypted() -> None:
    """The layers of a 300 MB tenant, up and down, without a key and with one."""
    if not has_minio():
        return
    with Sidecar() as source, tempfile.NamedTemporaryFile("w") as key:
        print(secrets.token_hex(32), file=key, flush=True)
        os.chmod(key.name, 0o644)

        def transfer(*options: str) -> Figures:
            with new_bucket() as bucket:
                sidecar = bucket.unstarted(*options)
                run("cp", "-a", source.home, sidecar.home)
                run("sync")
                with contextlib.ExitStack() as running:
                    up = seconds(lambda: running.enter_context(sidecar).varve("sync"))
                    size = sum(bucket.objects("t").values()) / MB
                    sidecar.varve("tenant", "unload", "t")
                    down = seconds(lambda: download(sidecar))
            return {"upload": size / up, "download": size / down}

        def download(sidecar: Sidecar) -> None:
            sidecar.varve("tenant", "load", "t")
            touch_every_layer(sidecar, "t")
            while list(sidecar.home.glob("tenants/t/**/layers/*.evicted")):
                time.sleep(0.01)

        compute = new_compute(source, "t")
        make_images(compute, "images", 8 * CHAIN_PAGES)
        compute.stop()
        source.varve("down")
        sides: dict[str, list[str]] = {"plain": [], "encrypted": [f"remote.key_file={key.name}"]}
        found = in_turn({name: partial(transfer, *each) for name, each in sides.items()}, 5)
    for way in "upload", "download":
        report(f"{way}: plain", found["plain"][way], "MB/s")
        report(f"{way}: encrypted", found["encrypted"][way], "MB/s", found["plain"][way])


BENCHMARKS = [lost_sidecar, during_downloads, with_a_bucket, encrypted]
