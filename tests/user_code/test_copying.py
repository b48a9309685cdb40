"""A run holds the files that its environment uses and no others, or is refused."""

import os

import pytest

from raywm import InputError
from raywm.runs.loading import load_plan
from tests.helpers import toy

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----"
NEIGHBOURS = {"credentials": "x", "private/id_rsa": KEY, "private/diary": "x", "notes.json": "{}", "robot.json": KEY}
LEVELS = {f"levels/{number}.txt": str(number) for number in range(300)}
OBJ = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def copied(plan):
    return set(plan.code.copied) - {"scored.py"}


@pytest.mark.parametrize(
    "body",
    [
        "return open('map' + str(1)).read()",
        "return (pathlib.Path(__file__).parent / f'map{1}').resolve().read_text()",
        "return {'credentials': 1, '.json': 2}['.json'] + os.path.exists(f'map{1}')",
        "return len(glob.glob('ma*'))",
        "return len(list(pathlib.Path().rglob('ma*')))",
        "return sum(int(open(name).read()) for name in os.listdir() if os.path.isfile(name) and name[:2] == 'ma')",
        "return sum(int(open(name).read()) for _, _, names in os.walk('.') for name in names if name[:2] == 'ma')",
        "return sum(int(open(name).read()) for name in glob.glob('**', recursive=True) if name[:2] == 'ma')",
    ],
)
def test_only_the_file_that_is_used_is_copied_and_it_is_named(project, body):
    plan = project.check(body, {"map1": "1", **NEIGHBOURS})
    assert copied(plan) == {"map1"}
    assert "copied into the run: map1." in plan.remark


def test_modules_are_copied_if_they_are_imported_or_named_by_an_import(project):
    body = """
        if env.np_random.random() > 2:
            import rare
        return __import__("kit." + "one", fromlist=["X"]).X
    """
    files = {"rare.py": "", "kit/__init__.py": "", "kit/one.py": "X = 1", "kit/two.py": "", "other.py": ""}
    assert copied(project.check(body, files)) == {"rare.py", "kit/__init__.py", "kit/one.py"}


def test_files_that_only_a_rare_episode_opens_are_copied_if_they_are_named_exactly(project):
    body = """
        if env.np_random.random() > 2:
            open("storm"), np.load("tide.npy"), pathlib.Path(__file__).parent / "maps" / "reef.csv"
        return 0
    """
    files = dict.fromkeys(["storm", "tide.npy", "maps/reef.csv"], "")
    assert copied(project.check(body, files | {"maps/bay.csv": ""})) == files.keys()


@pytest.mark.parametrize("listing", ["os.listdir('levels')", "list(pathlib.Path('levels').glob('*.txt'))"])
def test_a_listed_folder_is_copied_whole_and_counted(project, listing):
    plan = project.check(f"return len({listing})", LEVELS | NEIGHBOURS)
    assert copied(plan) == LEVELS.keys()
    assert "300 in levels/" in plan.remark


def test_files_that_resets_pick_by_chance_are_all_found(project):
    plan = project.check("return open(f'levels/{env.np_random.integers(3)}.txt').read()", LEVELS)
    assert copied(plan) == {f"levels/{number}.txt" for number in range(3)}


def test_more_files_than_the_check_can_meet_are_refused_until_they_are_listed(project, monkeypatch):
    monkeypatch.setattr("raywm.worlds.real.rehearsal.plays.SEARCH_SECONDS", 0.1)
    body = "time.sleep(0.005); return open(f'levels/{env.np_random.integers(300)}.txt').read()"
    with pytest.raises(InputError, match=r"still opening new files.*env\.files"):
        project.check(body, LEVELS)
    assert copied(project.check(body, LEVELS, {"env.files": ["levels"]})) == LEVELS.keys()


@pytest.mark.parametrize(
    "body",
    [
        "return ctypes.CDLL(None).access(b'map%d' % 1, 0)",
        "assert ctypes.CDLL(None).access(b'map%d' % 1, 0) == 0; return 0",
        "return len([name for name in os.listdir() if name.startswith('map')])",
    ],
)
def test_a_copy_that_plays_differently_is_refused_until_the_file_is_listed(project, body):
    with pytest.raises(InputError, match=r"(?s)the run's copy.*env\.files"):
        project.check(body, {"map1": "1"})
    assert copied(project.check(body, overrides={"env.files": ["map*"]})) == {"map1"}


def test_each_environment_of_a_search_is_played(project):
    files = {f"map{number}": "1" for number in range(4)}
    plan = project.check("return open(f'map{env.n}').read()", files, {"env.kwargs.n": {"grid": [0, 1, 3]}})
    assert copied(plan) == {"map0", "map1", "map3"}


def test_a_search_is_not_played_in_full_once_it_uses_no_new_file(project, tmp_path):
    log = tmp_path / "played"
    project.check(f"print(env.n, file=open('{log}', 'a')); return 0", {}, {"env.kwargs.n": {"grid": list(range(30))}})
    assert set(log.read_text().split()) <= set("0123")


def test_a_file_that_another_program_reads_is_copied(project):
    plan = project.check("return ctypes.CDLL(None).system(b'grep 1 map%d' % 1)", {"map1": "1", **NEIGHBOURS})
    assert copied(plan) == {"map1"}


def test_a_file_that_is_too_large_is_refused(project):
    project.put({"big.bin": ""})
    os.truncate(project.path / "big.bin", 300 * 2**20)
    with pytest.raises(InputError, match=r"env\.files.*big\.bin.*256 MiB"):
        project.check("return os.path.exists('big.bin')")


def test_a_credential_is_copied_only_on_request(project):
    with pytest.raises(InputError, match=r"opens \.env.*credential"):
        project.check("return open('.env').read()", {".env": "1"})
    assert copied(project.check("return open('.env').read()", overrides={"env.files": [".env"]})) == {".env"}


def test_a_pattern_does_not_sweep_up_credentials(project):
    files = dict.fromkeys(["town.json", "client_secret_42.json", "credentials-prod.json"], "{}")
    assert copied(project.check("return 'town.json' in glob.glob('*.json')", files)) == {"town.json"}


def test_a_file_at_an_absolute_path_stays_where_it_is(project):
    assert not copied(project.check(f"return open('{project.path}/map1').read()", {"map1": "1"}))


def test_paths_may_lead_out_of_the_experiments_folder(project):
    plan = project.check("return open(f'../data/map{1}').read()", {"../data/map1": "1", "../data/map2": "2"})
    assert plan.code.copied.keys() == {"mine/scored.py", "data/map1"}


def test_relative_paths_may_start_where_raywm_is_started(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = project.check("return len(glob.glob('maps/*'))", {"../maps/a": "1"})
    assert plan.code.copied.keys() == {"mine/scored.py", "maps/a"}
    assert f"paths start at {tmp_path}" in plan.remark


def test_the_check_leaves_the_users_folder_as_it_was(project):
    body = """
        import shutil
        for name in ("log.csv", "out/old" + "er", "out/new" + "er"):
            open(name, "w").close()
        ctypes.CDLL(None).truncate(b"out/%s" % b"direct", ctypes.c_long(0))
        shutil.rmtree("cache", ignore_errors=True)
        os.makedirs("made/here", exist_ok=True)
        return 0
    """
    experiment = project.experiment(body, dict.fromkeys(["log.csv", "out/older", "out/direct", "cache/a/b"], "rows"))
    before = project.contents()
    plan = load_plan(experiment)
    plan.check()
    assert project.contents() == before
    assert not (project.path / "made").exists()
    assert not copied(plan)


@pytest.mark.parametrize(
    ("model", "files"),
    [
        (
            r'<mujoco><compiler meshdir="m"/><include file="parts\a.xml"/><include file="R&amp;D/b.xml"/></mujoco>',
            {
                "parts/a.xml": r'<mujoco><asset><mesh file="sub\a.obj"/></asset></mujoco>',
                "R&D/b.xml": '<mujoco><!-- <include file="notes.json"/> --><option timestep=".1"/></mujoco>',
                "m/sub/a.obj": OBJ,
            },
        ),
        (
            '<robot name="r"><mujoco><compiler meshdir="m" strippath="true"/></mujoco><link name="a"><collision>'
            '<geometry><mesh filename="package://r/meshes/a.obj"/></geometry></collision></link></robot>',
            {"m/a.obj": OBJ},
        ),
    ],
)
def test_a_models_assets_are_those_that_mujoco_loads(project, model, files):
    files = files | {"robot1.xml": model}
    experiment = project.experiment("return mujoco.MjModel.from_xml_path(f'robot{1}.xml').nmesh", files | NEIGHBOURS)
    project.put({"scored.py": "import mujoco\n" + (project.path / "scored.py").read_text()})
    plan = load_plan(experiment)
    plan.check()
    assert copied(plan) == files.keys()


@pytest.mark.parametrize("threshold", [20, 100_000])
def test_a_curriculum_that_counts_episodes_draws_a_warning(project, threshold):
    body = f"env.episodes = getattr(env, 'episodes', 0) + 1; return env.episodes > {threshold}"
    assert "the seed does not decide an episode" in project.check(body).remark


def test_a_count_that_changes_nothing_draws_no_warning(project):
    assert project.check("env.episodes = getattr(env, 'episodes', 0) + 1; return 0").remark is None


@pytest.mark.parametrize("body", ["return time.time_ns() % 9973", "raise ValueError('flat tyre')", "time.sleep(99)"])
def test_a_check_that_cannot_compare_says_so(project, body):
    assert "env.files" in project.check(body, overrides={"resources.deadline": 3}).remark


def test_an_object_that_answers_to_any_attribute_does_no_harm(project):
    files = {"gauge.py": "class Any:\n __slots__ = ()\n def __getattr__(self, name): return 5\nGAUGE = Any()"}
    experiment = project.experiment("return 0", files)
    project.put({"scored.py": "from gauge import GAUGE\n" + (project.path / "scored.py").read_text()})
    assert load_plan(experiment).check()[0].inputs == 1


def test_the_cost_and_length_of_episodes_are_measured(write):
    source = "import time, toys\nclass Slow(toys.Reach):\n def step(self, a): time.sleep(0.01); return super().step(a)"
    write(source, "slow.py")
    plan = load_plan(write(toy(env={"id": "slow.py:Slow", "kwargs": {"length": 2}})))
    plan.check()
    assert plan.findings.step_seconds >= 0.01
