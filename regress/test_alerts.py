"""What goes wrong shows in the command and in a metric, and docs/alerts.yml has a rule for it."""

import json
import re
import shutil

import pytest

from harness import PREFIX, Sidecar, paused, run, wait_until
from network import metrics
from plain import Plain, free_port
from test_doctor import checkup, said

RULES = PREFIX / "share/doc/varve/docs/alerts.yml"


def test_each_problem_has_a_metric_and_a_rule(directory):
    port = free_port()
    sidecar = directory.sidecar(f"metrics.listen=127.0.0.1:{port}")
    source = Plain(sidecar).initdb().start()
    sidecar.varve("follow", "f", source.url)
    sidecar.varve("tenant", "set", "f", "quota=1GB")
    healthy = metrics(port)
    problems = {name: value for name, value in healthy.items() if "problem" in name}
    assert len(problems) == 7 and set(problems.values()) == {0}
    rules = RULES.read_text()
    assert set(re.findall(r'kind="(\w+)"', rules)) == set(
        re.findall(r'kind="(\w+)"', str(problems))
    )
    alone = set(re.findall(r"varve_(?!group)\w+", rules))
    assert alone <= {name.split("{")[0] for name in healthy}

    source.stop()
    sidecar.varve("tenant", "set", "f", "quota=1MB")
    for kind in "source", "quota":
        wait_until(lambda: metrics(port)[f'varve_problem{{tenant="f",kind="{kind}"}}'], kind)
    lag = 'varve_source_lag_seconds{tenant="f"}'
    assert 0 < metrics(port)[lag] < metrics(port)[lag]


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")
def test_promtool_accepts_the_rules():
    assert "SUCCESS" in run("promtool", "check", "rules", "--lint-fatal", RULES).stdout


def test_a_setting_that_needs_a_restart_is_named(sidecar):
    (sidecar.root / "bucket").mkdir()
    (sidecar.home / "varve.toml").write_text(f'[remote]\nurl = "file://{sidecar.root}/bucket"\n')
    assert "remote.url changes only at a restart" in sidecar.varve("reload").stderr
    assert "does not use that yet" in said(checkup(sidecar, status=1), "bucket", "failure")


def test_status_names_the_buckets_tenants_after_a_lost_disk(bucket):
    first = bucket.sidecar()
    for name in "one", "two", "gone":
        first.init(name)
    first.varve("tenant", "delete", "gone")
    assert "the bucket has: one, two\n" in bucket.sidecar().varve("status").stdout


def test_a_hung_sidecar_is_not_taken_for_a_missing_one():
    with Sidecar() as sidecar:
        with paused(sidecar.pid()):
            said = sidecar.refused("status")
        assert f"(pid {sidecar.pid()}) does not answer" in said and "varve up" not in said


def test_a_follower_that_has_lost_its_file_says_so_and_the_bucket_keeps_that(directory):
    port = free_port()
    sidecar = directory.sidecar(f"metrics.listen=127.0.0.1:{port}")
    sidecar.expect("source. is missing")
    source = Plain(sidecar).initdb().start()
    sidecar.varve("follow", "f", source.url)
    sidecar.varve("down")
    (sidecar.home / "tenants/f/source").unlink()
    sidecar.up()
    status = json.loads(sidecar.varve("status", "f", "--json", check=False).stdout)
    assert "its source is not followed" in status["branches"][0]["problem"]
    assert metrics(port)['varve_problem{tenant="f",kind="source"}'] == 1
    assert "source" in sidecar.varve("verify", "f", check=False).stdout
    sidecar.varve("sync", "f", check=False)
    sidecar.varve("tenant", "unload", "f")
    sidecar.varve("tenant", "load", "f")
    wait_until(lambda: sidecar.status("f")["source"]["streaming"], "it follows again")
