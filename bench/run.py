"""The figures in docs/performance.md. Arguments pick benchmarks by name.

Tables go to standard error, and the same figures as JSON to standard output.
"""

import contextlib
import io
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "regress"))

import aged  # noqa: E402
import console  # noqa: E402
import getpage  # noqa: E402
import group  # noqa: E402
import history  # noqa: E402
import measure  # noqa: E402
import mending  # noqa: E402
import moving  # noqa: E402
import object_storage  # noqa: E402
import ordinary  # noqa: E402
import scale  # noqa: E402
import tenants  # noqa: E402
import waking  # noqa: E402
import workloads  # noqa: E402
import writes  # noqa: E402

MODULES = (
    *(getpage, workloads, ordinary, writes, history, aged, scale, moving),
    *(object_storage, tenants, waking, mending, console, group),
)
BENCHMARKS = {each.__name__: each for module in MODULES for each in module.BENCHMARKS}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    results = {}
    for name in names or BENCHMARKS:
        measure.say(f"{name}: {BENCHMARKS[name].__doc__}")
        with contextlib.redirect_stdout(io.StringIO()):  # The harness prints logs there.
            BENCHMARKS[name]()
        results[name] = measure.take_figures()
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1:])
