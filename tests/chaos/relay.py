"""A TCP relay on loopback whose connections can be cut, or left open and silent."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, target):
        """`target()` gives the loopback port for each new connection."""
        self.target = target
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.flowing = threading.Event()
        self.flowing.set()
        self.sockets = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=[self.listener.accept()[0]], daemon=True).start()

    def _join(self, near):
        self.flowing.wait()
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self.target())) as far:
            self.sockets |= {near, far}
            back = threading.Thread(target=self._carry, args=(far, near), daemon=True)
            back.start()
            self._carry(near, far)
            back.join()
            self.sockets -= {near, far}

    def _carry(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**16):
                self.flowing.wait()
                sink.sendall(data)
        self.flowing.wait()
        _shut(source, sink)

    def cut(self):
        """What was on its way is lost."""
        _shut(*self.sockets.copy())

    def close(self):
        _shut(self.listener)
        self.listener.close()
        self.cut()
        self.flowing.set()


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
