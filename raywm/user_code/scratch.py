"""A temporary folder that does not outlive its process, even one that is killed."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

PREFIX = "raywm-code-"
# The shell waits in the background for its input to end, as it does when this process dies.
# Other processes that write there, such as Ray's, take a moment to follow, so it sweeps twice.
_REMOVE_LATER = """trap '' HUP INT TERM; exec 3<&0
(read -r _ <&3; [ -e "$0" ] || exit; rm -rf -- "$0"; sleep 2; rm -rf -- "$0") &"""


class Scratch:
    def __init__(self, prefix: str = PREFIX, parent: str | None = None) -> None:
        # A Ray that raywm starts gives its processes a folder, which is gone by the time the launch returns.
        self.path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent or os.environ.get("RAYWM_TMPDIR")))
        reader, self._lifeline = os.pipe()
        command = ["/bin/sh", "-c", _REMOVE_LATER, str(self.path)]
        quiet = subprocess.DEVNULL
        subprocess.run(command, stdin=reader, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True, check=False)
        os.close(reader)

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lifeline)
