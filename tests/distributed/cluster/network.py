"""A laptop, a head and two workers, as namespaces on a bridge that has no link to anything else.

Each has its own processes, /tmp/ray and home, so the `ray stop` that `ray up` runs can see no other Ray.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
from ruamel.yaml import YAML

from tests.helpers import TESTS

ADDRESSES = {"laptop": "10.213.0.1", "head": "10.213.0.10", "worker1": "10.213.0.11", "worker2": "10.213.0.12"}
PATH = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
# Lost nodes are noticed and replaced in seconds, and a crowded test machine kills nothing for its memory.
RAY_SETTINGS = "AUTOSCALER_UPDATE_INTERVAL_S=2 AUTOSCALER_HEARTBEAT_TIMEOUT_S=20 RAY_memory_monitor_refresh_ms=0"
# These choose numerical kernels, so a local run is comparable only if the machines have the same.
KERNELS = {k: v for k, v in os.environ.items() if k.startswith(("OPENBLAS_", "MKL_", "NPY_", "ATEN_", "ONEDNN_"))}


class Machine:
    def __init__(self, base: Path, name: str):
        self.name, self.address, self._base = name, ADDRESSES[name], base
        self.home = base / "homes" / name  # as seen from outside
        self.home.mkdir(parents=True)
        exported = shlex.join(f"{name}={value}" for name, value in (KERNELS | {"PATH": PATH}).items())
        (self.home / ".profile").write_text(f"export {exported} {RAY_SETTINGS}\n")
        # Without this file, Ray asks cloud metadata addresses who hosts it.
        (self.home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self._holder = None

    def boot(self):
        spaces = ["--net", "--pid", "--mount", "--uts", "--fork", "--kill-child", "--mount-proc"]
        command = ["unshare", *spaces, "bash", TESTS / "distributed" / "cluster" / "machine.sh", self._base, self.name]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"PATH": PATH})
        assert self._holder.stdout.readline() == b"ready\n", (
            "the cluster tests need root, iproute2 and OpenSSH's server"
        )
        self.pid = psutil.Process(self._holder.pid).children()[0].pid

    def power_off(self):
        """Its first process ends, on which the kernel kills all the others at once."""
        if self._holder:
            self._holder.communicate()
            self._holder = None

    def ip(self, *commands):
        batch = ["nsenter", "--target", str(self.pid), "--net", "ip", "-batch", "-"]
        subprocess.run(batch, input="\n".join(commands), text=True, check=True, env={"PATH": PATH})

    def start(self, *command, **variables):
        """A process on this machine, in its home."""
        home = self._base / "home"
        enter = ["nsenter", "--target", self.pid, "--net", "--pid", "--mount", "--uts", "env", "--chdir", home]
        environment = {"PATH": PATH, "HOME": str(home), "USER": "root", "LANG": "C.UTF-8"}
        return subprocess.Popen(
            [*map(str, enter), *map(str, command)],
            env=environment | KERNELS | {"RAY_USAGE_STATS_ENABLED": "0"} | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *command, status=0, **variables):
        return finish(self.start(*command, **variables), status)


def finish(process, status=0):
    """Both outputs of a process that must end with this status."""
    out, errors = process.communicate(timeout=900)
    assert process.returncode == status, f"{process.args[10:]} gave {process.returncode}:\n{out}\n{errors}"
    return out + errors


class Network:
    def __init__(self, base: Path):
        self.base, self._links = base, 0
        (base / "home").mkdir()
        self.machines = {name: Machine(base, name) for name in ADDRESSES}
        self.laptop, self.head, *self.workers = self.machines.values()
        self._write_etc()
        self._write_cluster_file()

    def _write_etc(self):
        (etc := self.base / "etc").mkdir()
        for key in ("host_key", "key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", etc / key], check=True)
        others = [line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith("root:")]
        (etc / "passwd").write_text("\n".join([f"root:*:0:0::{self.base / 'home'}:/bin/bash", *others, ""]))
        (etc / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in ADDRESSES.items()))
        (etc / "resolv.conf").touch()
        (etc / "sshd_config").write_text(
            f"HostKey {etc}/host_key\nAuthorizedKeysFile {etc}/key.pub\nPidFile none\nStrictModes no\nUsePAM no\n"
            "PermitRootLogin prohibit-password\nPasswordAuthentication no\nPrintLastLog no\nPrintMotd no\n"
        )

    def _write_cluster_file(self):
        """The documented file, less its installation: the machines already see this environment."""
        yaml = YAML(typ="safe")
        config = yaml.load(TESTS.parent / "docs" / "own-machines.yaml")
        config["provider"] |= {"head_ip": self.head.address, "worker_ips": [each.address for each in self.workers]}
        config["auth"] = {"ssh_user": "root", "ssh_private_key": str(self.base / "etc" / "key")}
        config["setup_commands"] = []
        config["file_mounts"] = {"~/raywm-src/pyproject.toml": str(TESTS.parent / "pyproject.toml")}
        config["head_start_ray_commands"][-1] += " --num-cpus=0 --object-store-memory=200000000"
        config["worker_start_ray_commands"][-1] += " --num-cpus=1 --object-store-memory=200000000"
        yaml.dump(config, self.laptop.home / "cluster.yaml")

    def boot(self, machine):
        machine.boot()
        if machine is self.laptop:
            return machine.ip("link add hub type bridge", f"addr add {machine.address}/24 dev hub", "link set hub up")
        self._links += 1
        mac = f"02:00:00:00:00:{machine.address.rpartition('.')[2]}"  # the same after a reboot, as others remember it
        link = f"link{self._links}"
        self.laptop.ip(
            f"link add {link} type veth peer name eth0 address {mac} netns {machine.pid}",
            f"link set {link} master hub up",
        )
        # Ray finds a node's address by its default route, which here leads nowhere.
        machine.ip(f"addr add {machine.address}/24 dev eth0", "link set eth0 up", "route add default dev eth0")

    def ray_up(self):
        self.laptop.run("ray", "up", "-y", "--no-config-cache", "--disable-usage-stats", "cluster.yaml")

    def raywm(self, *arguments, status=0, **variables):
        """A raywm command from the laptop, on the cluster."""
        return self.laptop.run("raywm", *arguments, "--cluster", "cluster.yaml", status=status, **variables)

    def close(self):
        for machine in self.machines.values():
            machine.power_off()
