"""A user's torch module, the CNN, drawn actions and masks, from training to the exported policy."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from typer.testing import CliRunner

import raywm
from raywm import InputError
from raywm.cli import app
from raywm.policies.kinds import torch_replay
from raywm.policies.network import Network, NetworkSettings
from raywm.search.low_rank import LowRank
from tests import toys_networks
from tests.helpers import column, held_out, last, toy

SEARCH = {"population": 16, "sigma": 0.1, "learning_rate": 0.1}


def own(name, **changes):
    return toy(**{"policy": {"kind": f"toys_networks.py:{name}"}, "search": SEARCH} | changes)


def exported(run, folder):
    run.export(folder / "policy.onnx")
    return onnxruntime.InferenceSession(folder / "policy.onnx")


@pytest.mark.parametrize("name", ["Small", "Frozen", "Regularised", "Branching"])
@pytest.mark.slow
def test_a_module_learns(launch, name):
    assert held_out(launch(own(name, stop={"iterations": 25})))["mean"] > -5


@pytest.mark.slow
def test_a_recurrent_module_remembers(launch):
    experiment = own("Remembering", env={"id": "toys.py:Recall"}, episodes=4, stop={"iterations": 30})
    run = launch(experiment, {"search.population": 32, "search.sigma": 0.5, "eval.episodes": 20})
    assert held_out(run)["mean"] == 1


def test_a_block_gives_what_torch_gives_for_each_member():
    settings = NetworkSettings(kind="tests.toys_networks:Small")
    network = Network(settings, 3, np.zeros(2, bool))
    rng = np.random.default_rng(0)
    members = rng.standard_normal((4, network.size), np.float32)
    inputs = rng.standard_normal((4, 5, 3), np.float32)
    outputs, _ = network.forward(network.unpack(members), inputs, [])
    module = toys_networks.Small(gym.spaces.Box(-1, 1, (3,)), 2)
    for member, x, y in zip(members, inputs, outputs, strict=True):
        torch.nn.utils.vector_to_parameters(torch.tensor(member), module.parameters())
        np.testing.assert_allclose(y, module(torch.tensor(x)).detach(), atol=1e-5)


@pytest.mark.parametrize("name", ["Frozen", "Regularised", "Remembering"])
@pytest.mark.parametrize("low_rank", [False, True])
def test_a_replayed_module_gives_the_same_bits(monkeypatch, name, low_rank):
    network = Network(NetworkSettings(kind=f"tests.toys_networks:{name}"), 3, np.zeros(2, bool))
    rng = np.random.default_rng(0)
    population = LowRank(network.initial(rng), 0.1, np.arange(4, dtype=np.uint64), network.shapes, 1)
    draw = population.block if low_rank else population.members
    inputs = rng.standard_normal((4, 4, 1, 3), np.float32)

    def play(record_after):
        monkeypatch.setattr(torch_replay, "RECORD_AFTER", record_after)
        outputs = []
        for first in (0, 4):
            parameters, memory = network.unpack(draw(first, first + 4)), network.blank_memory(4, 1)
            for x in inputs:
                y, memory = network.forward(parameters, x, memory)
                outputs.append(y.tobytes())
        return outputs

    assert play(np.inf) == play(1)
    recordings = network.kind._replays._recorded.values()
    assert recordings and all(recordings)


def test_a_function_that_cannot_be_recorded_goes_on_as_it_is(monkeypatch):
    monkeypatch.setattr(torch_replay, "RECORD_AFTER", 1)
    replays = torch_replay.Replays()
    for number in (2.0, 3.0):
        assert replays.run(lambda x: (x * x.item(),), [torch.tensor(number)]) == (number**2,)


def test_frozen_parameters_are_not_searched(launch):
    assert len(launch(own("Frozen")).policy().parameters) == 8 * 2 + 2


def test_a_module_that_cannot_be_batched_gets_a_notice(launch):
    assert "member by member" in (launch(own("Branching")).path / "log.txt").read_text()


@pytest.mark.parametrize(
    ("name", "message"), [("Drawing", "draws random numbers"), ("TooWide", "must give one tensor")]
)
def test_a_module_that_cannot_work_is_refused(launch, name, message):
    with pytest.raises(InputError, match=message):
        launch(own(name))


@pytest.mark.parametrize("search", [SEARCH, SEARCH | {"rank": 1}])
@pytest.mark.slow
def test_a_module_gives_the_same_bits_on_workers_and_through_a_resume(launch, shared_ray, search):
    whole = launch(own("Regularised", search=search, block=4))
    halved = launch(own("Regularised", search=search, block=4, stop={"iterations": 2}))
    assert last(raywm.resume(halved, {"stop.iterations": 4, "workers": 2})) == last(whole)


@pytest.mark.parametrize(
    "changes", [{"objective": "cvar", "episodes": 4}, {"algorithm": "es-maml", "adapt": {"queries": 4}}]
)
def test_a_module_serves_task_families(launch, changes):
    run = launch(
        own("Small", env={"id": "InvertedPendulum-v5", "max_steps": 20}, tasks={"mass": [0.8, 1.2]}, **changes)
    )
    assert len(run.policy().parameters) == 4 * 8 + 8 + 8 + 1
    env = raywm.make_env(run)
    module = toys_networks.Small(env.observation_space, 1)
    policy = run.policy()
    torch.nn.utils.vector_to_parameters(torch.tensor(policy.parameters), module.parameters())
    observation, _ = env.reset(seed=0)
    standardised = (observation - policy.normaliser.mean) * policy.normaliser.scale
    expected = 3 * module(torch.tensor(standardised, dtype=torch.float32)).tanh().detach().numpy()
    np.testing.assert_allclose(policy.act(observation), expected, atol=1e-5)
    assert len(set(column(run, "train_return_mean"))) > 1


def test_a_policy_file_takes_its_module_from_the_caller(launch, tmp_path):
    run = launch(own("Frozen"))
    run.export(tmp_path / "policy.safetensors")
    with pytest.raises(InputError, match="network="):
        raywm.load_policy(tmp_path / "policy.safetensors")
    policy = raywm.load_policy(tmp_path / "policy.safetensors", network=toys_networks.Frozen)
    assert policy.act([0.3, -0.4]).tolist() == run.policy().act([0.3, -0.4]).tolist()
    with pytest.raises(InputError, match=r"frozen tensor|shapes"):
        raywm.load_policy(tmp_path / "policy.safetensors", network=toys_networks.Small)


@pytest.mark.parametrize("name", ["Small", "Frozen", "Regularised", "Remembering"])
def test_an_exported_module_acts_as_the_policy_does(launch, tmp_path, name):
    run = launch(own(name))
    session = exported(run, tmp_path)
    policy = run.policy()
    policy.reset()
    first, *others = session.get_inputs()
    memory = [np.zeros((1, each.shape[1]), np.float32) for each in others]
    for observation in np.float32([[0.3, -0.4], [-0.9, 0.1], [0.2, 0.2]]):
        feed = {first.name: observation[None]} | {each.name: held for each, held in zip(others, memory, strict=True)}
        action, *memory = session.run(None, feed)
        np.testing.assert_allclose(action[0], policy.act(observation), atol=1e-5)


class Lamp(gym.Env):
    """Pays for naming the half of the picture that is lit."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, layout):
        self.layout = layout
        self.shape = {"first": (3, 12, 12), "grey": (12, 12)}.get(layout, (12, 12, 3))
        self.image = gym.spaces.Box(
            0, *((1, self.shape, np.float32) if layout == "float" else (255, self.shape, np.uint8))
        )
        mixed = gym.spaces.Dict(image=self.image, speed=gym.spaces.Box(-1, 1, (2,)))
        self.observation_space = mixed if layout == "mixed" else self.image

    def look(self):
        self.side = int(self.np_random.integers(2))
        image = np.zeros(self.shape, self.image.dtype)
        image[:, 6 * self.side : 6 * self.side + 6] = self.image.high.max()
        return {"image": image, "speed": np.zeros(2, np.float32)} if self.layout == "mixed" else image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def step(self, action):
        reward = float(action == self.side)
        return self.look(), reward, False, False, {}


@pytest.mark.parametrize("layout", ["last", "first", "grey", "float", "mixed"])
def test_a_cnn_sees_and_exports(launch, tmp_path, layout):
    env = {"id": f"{__name__}:Lamp", "kwargs": {"layout": layout}, "max_steps": 6, "lockstep": True}
    run = launch(toy(env=env, policy={"kind": "cnn"}, search=SEARCH, stop={"iterations": 15}))
    assert held_out(run, 10)["mean"] == 6
    session = exported(run, tmp_path)
    lamp = Lamp(layout)
    for seed in range(4):
        observation, _ = lamp.reset(seed=seed)
        parts = list(observation.values()) if layout == "mixed" else [observation]
        feed = {each.name: part[None] for each, part in zip(session.get_inputs(), parts, strict=True)}
        assert session.run(None, feed)[0][0] == lamp.side


@pytest.mark.parametrize("where", ["observation", "info"])
@pytest.mark.parametrize("sample", [False, True])
def test_a_mask_is_obeyed_in_training_in_evaluation_and_by_the_policy_file(launch, tmp_path, where, sample):
    env = {"id": "toys_careless.py:Masked", "kwargs": {"where": where}, "max_steps": 10}
    run = launch(toy(env=env, policy={"kind": "linear", "sample": sample}))
    assert held_out(run, 5)["mean"] > 5
    run.export(tmp_path / "policy.safetensors")
    policy = raywm.load_policy(tmp_path / "policy.safetensors")
    policy.reset(seed=0)
    hand = np.ones(1, np.float32)
    for move, mask in enumerate(np.eye(4, dtype=np.int8)):
        if where == "observation":
            assert policy.act({"action_mask": mask, "hand": hand}) == move
        else:
            assert policy.act(hand, info={"action_mask": mask}) == move


def test_the_onnx_graph_obeys_a_mask(launch, tmp_path):
    session = exported(launch(toy(env={"id": "toys_careless.py:Masked", "max_steps": 10})), tmp_path)
    masks, hands = (each.name for each in session.get_inputs())
    feed = {masks: np.eye(4, dtype=np.int8), hands: np.ones((4, 1), np.float32)}
    assert session.run(None, feed)[0].tolist() == [0, 1, 2, 3]


def test_drawn_actions_follow_the_softmax_and_the_episodes_seed(launch):
    policy = launch(toy(env={"id": "CartPole-v1"}, policy={"kind": "linear", "sample": True})).policy()
    policy.parameters = np.float32([0] * 8 + [0, np.log(3)])

    def actions(seed):
        policy.reset(seed=seed)
        return [int(policy.act(np.zeros(4))) for _ in range(2000)]

    assert np.mean(actions(1)) == pytest.approx(0.75, abs=0.03)
    assert actions(1) == actions(1) != actions(2)


def test_a_users_search_learns_and_resumes(launch):
    search = {"method": "toys_networks.py:Climb", "population": 16, "sigma": 0.3}
    whole = launch(toy(search=search, episodes=3, stop={"iterations": 20}))
    halved = launch(toy(search=search, episodes=3, stop={"iterations": 10}))
    assert last(raywm.resume(halved, {"stop.iterations": 20})) == last(whole)
    assert held_out(whole)["mean"] > -5


def test_a_users_fitness_steers_the_search_and_the_reported_return_stays_the_environments(launch):
    run = launch(toy(fitness="toys_networks.py:far_from_home", search=SEARCH, stop={"iterations": 15}))
    assert run.metrics["train_return_mean"][-1].as_py() < -30


def test_every_command_takes_an_observation_that_holds_text(launch, tmp_path):
    experiment = toy(env={"id": "minigrid:MiniGrid-Empty-5x5-v0", "max_steps": 10}, policy={"kind": "cnn"})
    run = raywm.open_run(launch(experiment, {"stop.iterations": 1}))
    assert 0 <= run.evaluate(2)["mean"] < 1
    assert run.video(tmp_path / "a.gif", seconds=0.2).stat().st_size > 1000
    graph = onnxruntime.InferenceSession(run.export(tmp_path / "p.onnx"))
    assert {each.name for each in graph.get_inputs()} >= {"observation.image", "observation.direction"}
    assert CliRunner().invoke(app, ["check", str(run.path / "experiment.yaml")]).exit_code == 0
