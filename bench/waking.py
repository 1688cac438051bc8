"""The router: waking, and what it costs a session."""

import statistics
import time

from measure import MB, compare, memory, report, seconds
from servers import load_pgbench, tps

from harness import children, wait_until
from routing import Routed, at_url


def wakes() -> None:
    """from a connection, or from "branch create", to the first row"""
    with Routed() as sidecar:
        for scale in 1, 100:
            tenant = f"scale{scale}"
            sidecar.init(tenant)
            client = sidecar.client(tenant)
            load_pgbench(client.url, scale)
            query = "SELECT abalance FROM pgbench_accounts WHERE aid = 7"

            def wake() -> float:
                sidecar.varve("stop", tenant)
                return seconds(lambda: client.value(query)) * 1000

            def branch(name: str) -> float:
                began = time.perf_counter()
                at_url(sidecar, sidecar.json("branch", "create", name)["url"]).value(query)
                taken = time.perf_counter() - began
                sidecar.varve("branch", "delete", name)
                return taken * 1000

            woken = sorted(wake() for _ in range(100))
            report(f"scale {scale}: a sleeping branch, p50", woken[50], "ms")
            report(f"scale {scale}: a sleeping branch, p99", woken[98], "ms")
            made = statistics.median(branch(f"{tenant}/b{n}") for n in range(15))
            report(f"scale {scale}: a new branch, p50", made, "ms")


def routed() -> None:
    """pgbench -S through the router, against TCP to the same server"""
    with Routed() as sidecar:
        sidecar.init("t")
        sidecar.psql("t", "CREATE ROLE app SUPERUSER")
        direct = sidecar.varve(
            "start", "t", "--listen", "127.0.0.1", "--role", "app"
        ).stdout.strip()
        urls = {"direct": direct, "routed": sidecar.client("t", "--role", "app").url}
        load_pgbench(direct, 10)
        for flags in "-S", "-SC":
            sides = {name: lambda url=url: tps(url, flags, "-T4") for name, url in urls.items()}
            compare(f"pgbench {flags}", "tps", sides)


def sleeping() -> None:
    """1,000 branches with URLs, of which every twentieth has been awake"""
    with Routed("router.idle_timeout=100ms", "idle_after=1s") as sidecar:
        sidecar.init("t")

        def settle(numbers: range) -> int:
            for n in numbers:
                url = sidecar.json("branch", "create", f"t/b{n}")["url"]
                if n % 20 == 0:
                    at_url(sidecar, url).sql("SELECT")
            wait_until(lambda: not sidecar.activity().tenants[0].open_branches, "all are closed")
            wait_until(lambda: not children(sidecar.pid()), "the redo workers have stopped")
            time.sleep(2)  # It gives memory back once a second.
            return memory(sidecar)

        one = settle(range(1))
        report("RSS beyond that with one", (settle(range(1, 1001)) - one) / MB, "MB")
        report("servers", len(sidecar.awake()), "")


BENCHMARKS = [wakes, routed, sleeping]
