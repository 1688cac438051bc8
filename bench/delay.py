"""A TCP relay that stands for a network's delay, since a kernel may lack netem."""

import contextlib
import ctypes
import multiprocessing
import queue
import socket
import threading
import time
from collections.abc import Iterator

PR_SET_TIMERSLACK = 29


def carry(source: socket.socket, target: socket.socket, delay: float) -> None:
    on_the_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def deliver() -> None:
        with contextlib.suppress(OSError):
            while (piece := on_the_way.get())[1]:
                time.sleep(max(0, piece[0] - time.monotonic()))
                target.sendall(piece[1])
            target.shutdown(socket.SHUT_WR)

    threading.Thread(target=deliver, daemon=True).start()
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            on_the_way.put((time.monotonic() + delay, data))
    on_the_way.put((0, b""))


def relay(listener: socket.socket, address: str, delay: float) -> None:
    ctypes.CDLL(None).prctl(PR_SET_TIMERSLACK, 1)
    host, port = address.split(":")
    while True:
        ends = listener.accept()[0], socket.create_connection((host, int(port)))
        for source, target in ends, ends[::-1]:
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=carry, args=(source, target, delay), daemon=True).start()


@contextlib.contextmanager
def delayed(address: str, seconds_each_way: float) -> Iterator[str]:
    """Gives another address on loopback that leads to this one."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(
            target=relay, args=(listener, address, seconds_each_way)
        )
        process.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()
            process.join()
