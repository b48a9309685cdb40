"""Reaching the dashboard of a cluster that `ray up` made, which has no port open but SSH."""

import contextlib
import io
import re
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ray.autoscaler import sdk
from ruamel.yaml import YAML, YAMLError

from raywm.errors import InputError
from raywm.runs.bounded import within
from raywm.stored import Tree

# Host keys are treated as `ray up` treats them: a cloud gives one address to many machines in turn.
_OPTIONS = {
    "StrictHostKeyChecking": "no",
    "UserKnownHostsFile": "/dev/null",
    "BatchMode": "yes",
    "ExitOnForwardFailure": "yes",
    "ControlPath": "none",
    "ConnectTimeout": "10",
    "ServerAliveInterval": "10",
    "ServerAliveCountMax": "6",
    "LogLevel": "ERROR",
}


def _read(file: str) -> Tree:
    try:
        config = YAML(typ="safe").load(Path(file).expanduser().read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}. Give --cluster the file that `ray up` took.") from None
    except YAMLError as error:
        raise InputError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(config, dict) or not all(isinstance(config.get(key), dict) for key in ("provider", "auth")):
        raise InputError(f"{file} lacks `provider` or `auth`. Give --cluster the file that `ray up` took.")
    return config


def _find_head(config: Tree, file: str) -> str:
    provider = config["provider"]
    if provider.get("type") == "local" and "head_ip" in provider:
        return str(provider.get("external_head_ip") or provider["head_ip"])
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return str(within(20, lambda: sdk.get_head_node_ip(config)))
    except Exception as error:  # each provider's library has errors of its own
        raise InputError(
            f"cannot find the head of {file}: {str(error).rstrip('.!')}. Check your cloud credentials, or start the "
            f"cluster: ray up {file}"
        ) from None


def _keys(config: Tree) -> list[Path]:
    """The file's key, or those that `ray up` made for its region. Asking Ray for the key would create a missing one."""
    key = config["auth"].get("ssh_private_key")
    if key:
        return [Path(key).expanduser()]
    provider = config["provider"]
    name = provider.get("key_pair", {}).get("key_name") or f"ray-autoscaler*{provider.get('region', '')}"
    return sorted(Path("~/.ssh").expanduser().glob(f"{name}*.pem"))


@contextlib.contextmanager
def tunnel(file: str) -> Iterator[str]:
    """The URL at which the cluster's dashboard answers meanwhile."""
    config = _read(file)
    head = _find_head(config, file)
    auth = config["auth"]
    ports = re.findall(r"--dashboard-port[= ](\d+)", str(config.get("head_start_ray_commands")))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = _OPTIONS | ({"ProxyCommand": auth["ssh_proxy_command"]} if auth.get("ssh_proxy_command") else {})
    command = ["ssh", "-T", *(f"-o{name}={value}" for name, value in options.items())]
    command += ["-L", f"127.0.0.1:{port}:127.0.0.1:{ports[0] if ports else 8265}"]
    for key in _keys(config):
        command += ["-oIdentitiesOnly=yes", "-i", str(key)]
    if auth.get("ssh_user"):
        command += ["-l", str(auth["ssh_user"])]
    # `cat` holds the tunnel open for just as long as this process lives, however it ends.
    command += ["--", head, "echo tunnel-open; exec cat"]
    with tempfile.TemporaryFile("w+") as errors:
        try:
            ssh = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, start_new_session=True
            )
        except FileNotFoundError:
            raise InputError("--cluster needs ssh. Install OpenSSH's client.") from None
        with ssh:
            try:
                opened = False
                with contextlib.suppress(TimeoutError):
                    opened = within(20, lambda: any(b"tunnel-open" in line for line in ssh.stdout or ()))
                if not opened:
                    errors.seek(0)
                    cause = errors.read().strip().rstrip(".") or "no answer"
                    raise InputError(
                        f"cannot reach the head of {file} at {head}: {cause}. "
                        f"Check the file's `auth`, or start the cluster: ray up {file}"
                    )
                yield f"http://127.0.0.1:{port}"
            finally:
                ssh.kill()
