"""Code that looks for a file which the check could not foresee gets an error, never a silent no."""

import io
import zipfile

import pytest

import raywm
from raywm import InputError
from raywm.distributed.cluster import parcel
from raywm.runs.loading import load_plan

FILES = {"storm1.txt": "1", "storms/a.txt": "1", "logs/old.txt": ""}


def launch(project, tmp_path, rare, overrides=None):
    """The check's seeds never meet the rare episode."""
    body = f"return ({rare}) if env.np_random_seed > 2**21 else 0"
    return raywm.launch(project.experiment(body, FILES), overrides, tmp_path / "run")


@pytest.mark.parametrize(
    "rare",
    [
        "os.path.exists(f'storm{1}.txt')",
        "pathlib.Path(__file__).with_name(f'storm{1}.txt').is_file()",
        "open(f'storm{1}.txt').read()",
        "len(glob.glob('storms/*.txt'))",
        "len(glob.glob('storm?.txt'))",
        "len(list(pathlib.Path('storms').glob('*.txt')))",
        "len(list(os.walk('storms')))",
    ],
)
def test_a_rare_episode_is_stopped_until_its_files_are_listed(project, tmp_path, rare):
    with pytest.raises(InputError, match=r"env\.files.*your code (looks for storm1|lists the folder)"):
        launch(project, tmp_path, rare)
    run = launch(project, tmp_path / "again", rare, {"env.files": ["storm*"]})
    assert run.metrics["train_return_mean"].to_pylist() == [1]


def test_it_is_stopped_on_a_cluster_too(project, tmp_path):
    plan = load_plan(project.experiment("return env.np_random_seed > 2**21 and os.path.exists(f'storm{1}.txt')", FILES))
    plan.rehearse(for_training=False)
    zipfile.ZipFile(io.BytesIO(parcel.pack(plan))).extractall(tmp_path / "head")
    with pytest.raises(InputError, match="looks for storm1"):
        raywm.launch(parcel.unpack(tmp_path / "head"), out=tmp_path / "run")


def test_listing_another_folder_does_not_hide_the_lack(project, tmp_path):
    with pytest.raises(InputError, match="lists the folder"):
        launch(project, tmp_path, "len(glob.glob('storm?.txt'))", {"env.files": ["logs"]})


def test_what_the_user_lacks_too_or_only_writes_is_no_fault(project, tmp_path):
    writes = (
        "os.path.isdir('logs') and open('logs/old' + '.txt', 'w').write('x') and os.path.isfile('logs/old' + '.txt')"
    )
    run = launch(project, tmp_path, f"os.path.exists('calm.txt') + 2 * ({writes})")
    assert run.metrics["train_return_mean"].to_pylist() == [2]
    assert not any(b"storm" in path.read_bytes() for path in run.path.rglob("*") if path.is_file())


def test_a_fitness_function_is_stopped_too(project, tmp_path):
    fitness = "import os\ndef bonus(*_): return float(os.path.exists(f'storm{1}.txt'))"
    experiment = project.experiment("return 0", FILES | {"extra.py": fitness})
    with pytest.raises(InputError, match=r"looks for storm1\.txt"):
        raywm.launch(experiment, {"fitness": "extra.py:bonus"}, tmp_path / "run")
