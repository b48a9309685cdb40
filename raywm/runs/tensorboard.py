"""TensorBoard event files, holding scalars only. Importing a library's writer adds a second to every start."""

import struct
import time
from functools import reduce
from pathlib import Path
from typing import Any

_CRC32C = [reduce(lambda c, _: c >> 1 ^ 0x82F63B78 * (c & 1), range(8), byte) for byte in range(256)]


def _checksum(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC32C[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, data: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(data)) + data


class Events:
    def __init__(self, folder: Path, first_step: int) -> None:
        self.file = (folder / f"events.out.tfevents.{time.time_ns()}.raywm").open("wb", buffering=0)
        self._write(0, _field(3, b"brain.Event:2"))
        self._write(first_step, _field(7, b"\x08\x01"))  # a session start: readers drop older events from this step on

    def add(self, step: int, row: dict[str, Any]) -> None:
        numbers = {name: value for name, value in row.items() if isinstance(value, int | float) and abs(value) < 3e38}
        values = (_field(1, _field(1, k.encode()) + b"\x15" + struct.pack("<f", v)) for k, v in numbers.items())
        self._write(step, _field(5, b"".join(values)))

    def _write(self, step: int, body: bytes) -> None:
        event = b"\x09" + struct.pack("<d", time.time()) + b"\x10" + _varint(step) + body
        length = struct.pack("<Q", len(event))
        self.file.write(length + _checksum(length) + event + _checksum(event))
