"""raywm as a user installs it: by pip, into a new environment outside the checkout."""

import site
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.helpers import TESTS

CHECKOUT = TESTS.parent


def run(*command, cwd):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, capture_output=True, text=True, env={"PATH": "/usr/bin:/bin"}
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, CHECKOUT, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of what git would keep of the checkout, so that a file which it ignores is missed."""
    git = ["git", f"--git-dir={folder / 'source.git'}", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(*git, "init", "--bare", cwd=folder)
    for command in (["add", "--all"], ["commit", "--message=all"]):
        run(*git, f"--work-tree={CHECKOUT}", *command, cwd=CHECKOUT)
    return f"git+{(folder / 'source.git').as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_raywm_trains_swimmer_and_a_shipped_robot(source, tmp_path):
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", environment, cwd=tmp_path)
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    # The tests have no network, so the dependencies are lent. The editable raywm is not, as it needs a .pth file.
    (packages / "lent.pth").write_text(site.getsitepackages()[0])
    python = environment / "bin" / "python"
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--ignore-installed",
        "--no-build-isolation",
        source(tmp_path),
        cwd=tmp_path,
    )

    assert run(python, "-c", "import raywm; print(raywm.__file__)", cwd=tmp_path).startswith(str(packages))
    assert (packages / "raywm" / "py.typed").exists()
    brief = ["workers=0", "stop.iterations=1", "env.max_steps=5"]
    for experiment in ("swimmer-es", "quadruped-walk"):
        run(environment / "bin" / "raywm", "launch", experiment, *brief, cwd=tmp_path)
        assert (tmp_path / "runs" / experiment / "trials" / "seed0" / "best.safetensors").exists()
