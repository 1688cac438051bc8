"""varve verify finds damage, names it, and mends what it can."""

import json

from harness import flip_bits
from plain import assert_balanced, load_pgbench, under_pgbench


def findings(sidecar, *words, status):
    result = sidecar.varve("verify", *words, "--json", check=False)
    assert result.returncode == status, result.stderr
    return [finding for tenant in json.loads(result.stdout) for finding in tenant["findings"]]


def test_a_busy_store_is_sound(compute):
    sidecar = compute.sidecar
    load_pgbench(compute)
    sidecar.branch("t/b", "t")
    with under_pgbench(compute):
        assert "all sound" in sidecar.varve("verify").stdout
        sidecar.varve("tenant", "set", "t", "retention=0")
        sidecar.varve("gc", "t")
        assert findings(sidecar, "t", status=0) == []


def test_a_layer_that_stops_its_branch_from_opening_is_rebuilt(compute):
    sidecar = compute.sidecar
    sidecar.expect("is damaged")
    load_pgbench(compute)
    sidecar.branch("t/early", "t")
    sidecar.flush("t")
    with under_pgbench(compute):
        sidecar.flush("t")
    compute.stop()
    sidecar.branch("t/late", "t")
    sidecar.varve("down")
    layer = sidecar.files("layers/*.delta")[-1]
    flip_bits(layer, -20)
    sidecar.up()
    assert layer.name in sidecar.refused("start", "t")

    (found,) = findings(sidecar, "--dry-run", status=1)
    assert layer.name in found["problem"] and found["branches"] == ["main", "late"]
    assert "rebuilt from WAL" in sidecar.varve("verify").stdout
    assert findings(sidecar, status=0) == []
    compute.rebuild()
    assert_balanced(compute)


def test_the_last_commit_before_a_stop_cannot_vanish_unnoticed(compute):
    sidecar = compute.sidecar
    sidecar.expect("is damaged")
    compute.kill()
    sidecar.varve("down")
    log = [each for each in sidecar.files("wal/*.wal") if each.stat().st_size > 4096][-1]
    flip_bits(log, len(log.read_bytes().rstrip(b"\0")) - 1)
    sidecar.up()
    assert any(log.name in each["problem"] for each in findings(sidecar, status=1))


def test_a_tenant_that_cannot_be_opened_does_not_hide_the_rest(sidecar):
    sidecar.expect("is damaged")
    sidecar.init("a")
    sidecar.init("b")
    sidecar.varve("down")
    flip_bits(sidecar.home / "tenants/a/catalog", 20)
    sidecar.up()
    result = sidecar.varve("verify", check=False)
    assert result.returncode == 1 and "a/catalog" in result.stdout and "all sound" in result.stdout
