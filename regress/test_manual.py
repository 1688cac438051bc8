"""The manual's commands print what it shows, and its links lead somewhere."""

import re

import pytest

from harness import PREFIX, run
from plain import Plain, free_port

DOCS = PREFIX / "share/doc/varve"
PAGES = [page for page in sorted(DOCS.rglob("*.md")) if "```console" in page.read_text()]
END = "--- end of command"
# What differs from one run to the next.
VARYING = [
    r"postgresql://\S+",
    r"(?<!\S)/\S+",
    r"\b[0-9A-F]+/[0-9A-F]{6,}\b",
    r"\d{4}-\d\d-\d\d \S+",
    r"\b[0-9a-f]{12}\b",
    r"\b\d+ [kM]?B\b(?!/s)",
    r"(?<=PostgreSQL )\d+|(?<=pid )\d+|(?<=/main) +\d+|\d+(?= files| commits)",
]
LOG_XID = r"(?m)^\d{4}-\S+ \S+ +\S+ +(\d+) "


def steps(text):
    """Each command of the console blocks, with the output that follows it."""
    found = []
    for line in "".join(re.findall(r"(?s)```console\n(.*?)```", text)).splitlines():
        if line.startswith("$ "):
            found.append([line[2:], ""])
        elif line.startswith("> "):
            found[-1][0] += "\n" + line[2:]
        else:
            found[-1][1] += line + "\n"
    return found


def steady(text):
    text = re.sub("|".join(VARYING), "*", re.sub(LOG_XID, "* ", text))
    return "".join(" ".join(line.split()) + "\n" for line in text.splitlines() if line.strip())


def script_of(all_steps):
    """A transaction id that the page takes from "varve log" becomes the one that it did print."""
    lines, xid = ["set -eo pipefail; exec 2>&1"], None
    for command, output in all_steps:
        lines.append(command.replace(xid, "$xid") if xid else command)
        if command.startswith("varve log"):
            xid = re.findall(LOG_XID, output)[-1]
            lines.append(f"xid=$({command} | awk 'END {{ print $4 }}')")
        lines.append(f"echo '{END}'")
    return "\n".join(lines)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_commands_of(sidecar, page):
    text = page.read_text().replace(":6432", f":{free_port()}")
    if "$ psql 'host=db1'" in text:
        sidecar.varve("down")
        source = Plain(sidecar).initdb().start()
        source.sql("CREATE TABLE orders AS SELECT generate_series(1, 1000) AS id")
        address = f"host={sidecar.root} port={source.port} dbname=postgres"
        prepare, *rest = sorted(steps(text), key=lambda step: "CREATE ROLE" not in step[0])
        all_steps = [prepare, ["psql 'host=db1' -Atc 'SELECT pg_reload_conf()'", "t"], *rest]
        all_steps = [[command.replace("host=db1", address), out] for command, out in all_steps]
    elif page.stem == "README":
        all_steps = steps(text)
    else:
        sidecar.varve("down")
        opening = (DOCS / "docs/manual/try-it.md").read_text().partition("## Branch it")[0]
        all_steps = steps(text if page.stem == "try-it" else opening + text)

    environment = {**sidecar.environment, "TMPDIR": str(sidecar.root)}
    try:
        result = run(
            "bash", "-c", script_of(all_steps), env=environment, cwd=sidecar.root, check=False
        )
    finally:
        if (second := sidecar.root / "new-store").exists():
            environment["VARVE_DIR"] = str(second)
            run("varve", "stop", "shop", "--immediate", env=environment, check=False)
            run("varve", "down", env=environment)
    assert result.returncode == 0, result.stdout
    outputs = result.stdout.split(END + "\n")[:-1]
    for (command, shown), printed in zip(all_steps, outputs, strict=True):
        pattern = re.escape(steady(shown)).replace(re.escape("...\n"), r"(?:.*\n)*")
        assert re.fullmatch(pattern, steady(printed)), f"$ {command}\n{printed}"


def test_the_commands_that_need_root_or_another_host_have_real_options():
    text = "".join(page.read_text() for page in DOCS.rglob("*.md"))
    blocks = "".join(re.findall(r"(?s)```sh\n(.*?)```", text))
    commands = re.findall(r"(?m)^(?:sudo -u postgres )?varve ([^#\n]*)", blocks)
    assert len(commands) >= 8
    for command in commands:
        words = command.split()
        usage = run("varve", *words[: 2 if words[0] == "branch" else 1], "--help").stdout
        assert all(word in usage for word in words if word.startswith("--")), command


def test_links_lead_somewhere():
    for page in DOCS.rglob("*.md"):
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            path = (page.parent / target) if target else page
            if "sidecar/" in target or target == "CONTRIBUTING.md":
                continue  # The source is not installed.
            assert path.exists(), f"{page}: {target}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, f"{page}: {target}#{anchor}"
