"""The console, in headless Chromium, which shares the cores."""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial

from measure import busy_seconds, compare, cpu_seconds, report, seconds
from servers import load_pgbench, tps

from browser import Browser
from web import Web

# Each view, and what it has once it is drawn.
VIEWS = {
    "overview": "td a",
    "branches": ".branch",
    "history": ".commit",
    "diff": ".empty",
    "performance": ".series",
}
A_MILLION_COMMITS = """DO $$ BEGIN
  FOR n IN 1..1000000 LOOP INSERT INTO events VALUES (n); COMMIT; END LOOP;
END $$"""
# In the page, so that the driver's own round trips do not count.
AWAIT = """
const [selector, absent, done] = arguments;
const look = () => document.querySelector(selector) && !document.querySelector(absent)
  ? requestAnimationFrame(() => done(performance.now())) : setTimeout(look, 5);
look();
"""


def draw(browser: Browser, view: str, absent: str = "[aria-busy]") -> float:
    browser.open(view)
    return browser.driver.execute_async_script(AWAIT, VIEWS[view], absent)


def views() -> None:
    """from following a link to a drawn view, with 1,000 branches and a million transactions"""
    with Web() as web:
        web.init("t")
        main = web.client("t")
        main.sql("CREATE TABLE events (n int)")
        main.sql("SET synchronous_commit = off", A_MILLION_COMMITS)
        for n in range(999):
            web.varve("branch", "create", f"t/b{n}")
        with Browser(web) as browser:
            report("history, the first time", draw(browser, "history"), "ms")
            whole = seconds(lambda: browser.find(".legend", "1,000,0"))
            report("history, from then until its chart is whole", whole * 1000, "ms")
            for view in VIEWS:
                report(view, statistics.median(draw(browser, view) for _ in range(5)), "ms")


def watched() -> None:
    """read-write pgbench, with the browser on a blank page and on the view that polls"""
    with Web() as web, Browser(web) as browser:
        web.init("t")
        url = web.client("t").url

        def visit(page: str) -> None:
            browser.driver.get(page)
            time.sleep(2)  # To load it is no cost of its being open.

        def commits(page: str) -> float:
            visit(page)
            return tps(url, "-T4")

        pages = {"blank": "about:blank", "performance": f"{browser.home}/#/performance"}

        # The cost is below pgbench's noise, so it is also taken with nothing else running.
        def cpu_percent(page: str, spent: Callable[[], float]) -> float:
            visit(page)
            before = spent()
            time.sleep(15)
            return (spent() - before) / 15 / len(os.sched_getaffinity(0)) * 100

        for whose, spent in ("the sidecar", lambda: cpu_seconds(web)), ("all", busy_seconds):
            blank, watching = (cpu_percent(page, spent) for page in pages.values())
            report(f"of the machine, what the view costs {whose}", watching - blank, "%")
        load_pgbench(url, 10)
        compare("pgbench", "tps", {name: partial(commits, page) for name, page in pages.items()})


BENCHMARKS = [views, watched]
