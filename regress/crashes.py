"""Ways to kill a running server or its sidecar, and to bring it back."""

from harness import children, is_alive, kill, wait_until


def kill_sidecar(compute):
    postmaster, workers = compute.pid(), children(compute.sidecar.pid())
    compute.sidecar.kill()
    wait_until(lambda: not any(map(is_alive, workers)), "its redo workers have exited")
    compute.sidecar.up()
    assert compute.pid() == postmaster


def kill_postmaster(compute):
    backends = children(compute.pid())
    kill(compute.pid())
    wait_until(lambda: not any(map(is_alive, backends)), "its children have exited")
    compute.start()


def kill_everything(compute):
    compute.sidecar.kill()
    compute.discard()
    compute.sidecar.up()
    compute.start()
