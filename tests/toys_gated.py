"""An environment that a test can hold up, so that faults land in mid-generation however fast the machine is."""

import contextlib
import os
import socket
import time
from pathlib import Path

from toys import Reach


class Gated(Reach):
    """While the file `gate` exists, each reset is noted in it and takes `seconds`."""

    def __init__(self, gate, seconds=0.3):
        super().__init__()
        self.gate, self.seconds = Path(gate), seconds

    def reset(self, **kwargs):
        with contextlib.suppress(FileNotFoundError):
            descriptor = os.open(self.gate, os.O_WRONLY | os.O_APPEND)
            os.write(descriptor, f"{socket.gethostname()} {os.getpid()}\n".encode())
            os.close(descriptor)
            time.sleep(self.seconds)
        return super().reset(**kwargs)
