"""The private Ray stays on this machine and leaves nothing on it, with none of the test suite's own precautions."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from raywm.distributed.tuning.private import ray_folder
from tests.distributed.tuning.watching import until
from tests.helpers import toy

# Both ends of the link are in the namespace, so it leads nowhere. Its address shows a wrong bind.
NETWORK = """
ip link set lo up
ip link add near type veth peer name far
ip address add 192.0.2.2/24 dev near
ip link set near up
ip link set far up
ip route add default via 192.0.2.1
exec "$@"
"""
WITNESS = """
import json, os
from toys import Faulty

class Witness(Faulty):
    def __init__(self):
        super().__init__("slow")
        with open(os.environ["SEEN"], "a") as seen:
            print(json.dumps([os.environ.get(name) for name in ("HOME", "TMPDIR", "SEEN")]), file=seen)
"""
CALLER = """
import json, os, socket, sys
import ray  # First, so that it has read its switches.
import psutil, requests, raywm
from raywm.distributed.tuning import runtime

found = {"listening": [], "folders": [], "answers": []}

def look(row=None):
    found["listening"] += [each.laddr.ip for each in psutil.net_connections() if each.status == "LISTEN"]
    found["folders"].append(ray._private.worker._global_node.temp_dir)

def look_at_dashboard(row):
    token = open(runtime.token_file()).read()
    for headers in ({}, {"Authorization": f"Bearer {token}"}):
        found["answers"].append(requests.get("http://127.0.0.1:8265/api/v0/actors", headers=headers).status_code)

raywm.launch(sys.argv[1], {"workers": 0}, "without-ray")  # What the libraries set at import is not Ray's doing.
before = dict(os.environ)
raywm.launch(sys.argv[1], {}, "with-dashboard", callbacks=[look, look_at_dashboard])
raywm.launch(sys.argv[1], {"resources.dashboard": False}, "without-dashboard", callbacks=[look])
runtime.ensure_ray()
assert ray.get(ray.remote(lambda: os.environ["HOME"]).remote()) == os.environ["HOME"]
look()
ray.shutdown()
assert not os.path.exists(found["folders"][-1])
found["changed"] = sorted(name for name, _ in os.environ.items() ^ before.items())
# A packet for any other machine would first make the kernel look for the gateway.
found["neighbours"] = open("/proc/net/arp").readlines()[1:]
socket.socket(type=socket.SOCK_DGRAM).sendto(b"", ("192.0.2.1", 9))
assert "192.0.2.1" in open("/proc/net/arp").read()
json.dump(found, open("found.json", "w"))
"""


@pytest.mark.slow
def test_it_keeps_to_itself_whatever_was_imported_first(write, tmp_path):
    if subprocess.run(["unshare", "--net", "sh", "-ec", NETWORK, "sh", "true"], check=False).returncode:
        pytest.skip("needs the right to make a network namespace")
    write(WITNESS, "witness.py")
    settings = toy(env={"id": "witness.py:Witness", "max_steps": 2}, workers=1, stop={"iterations": 1})
    experiment = write(settings, "expérience.yaml")
    home = tmp_path / "home"
    tmpdir = tmp_path / ("un dossier très long " * 5)
    home.mkdir()
    tmpdir.mkdir()
    users = {"HOME": str(home), "TMPDIR": str(tmpdir), "SEEN": str(tmp_path / "seen")}
    plain = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    result = subprocess.run(
        ["unshare", "--net", "sh", "-ec", NETWORK, "sh", sys.executable, "-c", CALLER, experiment],
        env=plain | users,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stdout
    assert "Traceback" not in result.stdout
    found = json.loads((tmp_path / "found.json").read_text())
    assert {address.removeprefix("::ffff:") for address in found["listening"]} - {"::1"} == {"127.0.0.1"}
    assert found["neighbours"] == []
    assert found["answers"] == [401, 200]
    assert found["changed"] == []
    assert set((tmp_path / "seen").read_text().splitlines()) == {json.dumps(list(users.values()))}
    assert list(home.iterdir()) == list(tmpdir.iterdir()) == []
    assert [os.path.exists(folder) for folder in found["folders"]] == [False] * 3


@pytest.mark.parametrize(("name", "suits"), [("", True), ("/é", False), ("/a b", False), ("/" + "long" * 9, False)])
def test_its_folder_is_private_and_in_tmpdir_if_that_suits_ray(monkeypatch, name, suits):
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    with tempfile.TemporaryDirectory(prefix="", dir="/tmp") as short:
        tmpdir = Path(short + name)
        tmpdir.mkdir(exist_ok=True)
        monkeypatch.setenv("TMPDIR", str(tmpdir))
        with ray_folder() as folder:
            assert folder.parent == (tmpdir if suits else Path("/tmp"))
            assert folder.stat().st_mode & 0o777 == 0o700
        assert not folder.exists()


def test_its_folder_goes_with_a_launcher_that_is_killed():
    program = f"import os, {ray_folder.__module__} as private\nwith private.ray_folder() as folder:\n"
    program += "    print(folder, flush=True)\n    os.kill(os.getpid(), 9)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert result.returncode == -9
    until(lambda: not Path(result.stdout.strip()).exists(), 60)
