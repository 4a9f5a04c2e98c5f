"""A relay on this machine that makes a server seem further away."""

import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue


def relay(server: tuple[str, int], seconds: float) -> int:
    """Gives a port on 127.0.0.1 that adds so much to each round trip, until the process ends."""
    listener = socket.create_server(("127.0.0.1", 0))

    def accept() -> None:
        while True:
            near, far = listener.accept()[0], socket.create_connection(server)
            for source, sink, delay in (near, far, 0), (far, near, seconds):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                pieces: SimpleQueue[tuple[float, bytes]] = SimpleQueue()
                threading.Thread(target=_read, args=(source, pieces, delay), daemon=True).start()
                threading.Thread(target=_send, args=(sink, pieces), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return listener.getsockname()[1]


def _read(source: socket.socket, pieces: SimpleQueue[tuple[float, bytes]], delay: float) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 20):
            pieces.put((time.monotonic() + delay, data))
    pieces.put((0, b""))


def _send(sink: socket.socket, pieces: SimpleQueue[tuple[float, bytes]]) -> None:
    with suppress(OSError):
        for due, data in iter(pieces.get, (0, b"")):
            time.sleep(max(0, due - time.monotonic()))
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
