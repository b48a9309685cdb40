"""A direct connection from a rollout worker to a model server.

Every step of every block is one request. A call through Ray costs several times as much as the rest of the request,
and passes large arrays through the object store, so Ray only hands out the server's address and key.

The connections are those of `multiprocessing`, on sockets made here: its own have no time limits and no IPv6, and
delay large messages. Each side shows that it has the key before the other unpickles anything from it.
"""

import os
import pickle
import secrets
import socket
import struct
from dataclasses import dataclass, field
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any

HANDSHAKE_SECONDS = 30
SILENT = (TimeoutError, BlockingIOError)  # What a wait that passes its limit raises.
BROKEN = (OSError, EOFError, AuthenticationError, AssertionError)  # The last, if a stranger garbles the handshake.


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    key: bytes = field(repr=False)


class _ArrayConnection(Connection):
    def send(self, obj: Any) -> None:
        self.send_bytes(pickle.dumps(obj, protocol=5))  # The default protocol copies each array once more.


def listen(host: str) -> tuple[socket.socket, Address]:
    """A socket on a free port, and the address with a new key."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, 0), family=family, backlog=1024)
    return listener, Address(host, listener.getsockname()[1], secrets.token_bytes(32))


def connect(address: Address, seconds: int) -> Connection:
    """The worker's side. `seconds` limits every later wait too."""
    with socket.create_connection((address.host, address.port), seconds) as peer:
        connection = _connection(peer, seconds)
    answer_challenge(connection, address.key)
    deliver_challenge(connection, address.key)
    return connection


def admit(peer: socket.socket, key: bytes) -> Connection:
    """The server's side, for a socket that it has accepted."""
    with peer:
        connection = _connection(peer, HANDSHAKE_SECONDS)
        deliver_challenge(connection, key)
        answer_challenge(connection, key)
        _limit_waits(peer, 0)
    return connection


def _connection(peer: socket.socket, seconds: int) -> Connection:
    peer.setblocking(True)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    _limit_waits(peer, seconds)
    return _ArrayConnection(os.dup(peer.fileno()))


def _limit_waits(peer: socket.socket, seconds: int) -> None:
    """0 is no limit."""
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        peer.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", seconds, 0))
