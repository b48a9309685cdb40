"""A direct connection from a rollout worker to a model server.

Every step of every block is one request. A call through Ray costs several times as much as the rest of the request,
and passes large arrays through the object store, so Ray only hands out the server's address and key.
"""

import hmac
import pickle
import secrets
import socket
from dataclasses import dataclass, field
from typing import Any

KEY_BYTES = 32
HANDSHAKE_SECONDS = 30


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    key: bytes = field(repr=False)


class Channel:
    """Carries Python values. A closed or silent peer raises one of `Channel.BROKEN`."""

    BROKEN = (OSError, EOFError, pickle.UnpicklingError)

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        self._connection = connection
        self._stream = connection.makefile("rwb", buffering=2**16)

    @classmethod
    def connect(cls, address: Address, seconds: float) -> "Channel":
        """`seconds` limits every later wait too."""
        connection = socket.create_connection((address.host, address.port), seconds)
        connection.sendall(address.key)
        return cls(connection)

    def admits(self, key: bytes) -> bool:
        """Whether the peer knows the key. Nothing may be unpickled from one that does not."""
        self._connection.settimeout(HANDSHAKE_SECONDS)
        given = self._stream.read(KEY_BYTES)
        self._connection.settimeout(None)
        return hmac.compare_digest(given, key)

    def send(self, value: Any) -> None:
        pickle.dump(value, self._stream, protocol=5)
        self._stream.flush()

    def receive(self) -> Any:
        return pickle.load(self._stream)

    def close(self) -> None:
        try:
            self._stream.close()
        except OSError:
            pass  # Closing flushes, which fails if the peer has gone.
        finally:
            self._connection.close()


def listen(host: str) -> tuple[socket.socket, Address]:
    """A socket on a free port, and the address with a new key."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, 0), family=family, backlog=1024)
    return listener, Address(host, listener.getsockname()[1], secrets.token_bytes(KEY_BYTES))
