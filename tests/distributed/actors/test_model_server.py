import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import ray

import raywm
from raywm.algorithms.resources import ResourceSettings
from raywm.distributed.actors import model_server, served
from raywm.distributed.actors.placement import Layout
from raywm.distributed.actors.pool import RayPool
from raywm.models.inference import Held, LocalModels, ModelRef, version_of
from raywm.models.world_model import Sizes, WorldModel
from raywm.policies.frames import FrameSettings
from raywm.policies.network import Network, NetworkSettings
from raywm.rollouts.pool import LocalPool
from raywm.rollouts.scoring import Arena, score
from raywm.search.population import Dense
from raywm.user_code import Code
from raywm.worlds.learned.latent import Dream, Perceived, PerceptionSpec
from raywm.worlds.real.description import describe
from raywm.worlds.settings import EnvSettings
from tests.distributed.tuning.watching import until
from tests.helpers import TESTS

TREE = WorldModel(Sizes(frame=16, channels=3, width=4, latent=3, actions=1, hidden=8, mixtures=2)).tree()


def outcomes(pool):
    """The actions of real episodes and of recorded dreams, which are served step by step, and whole dreams' returns."""
    env = EnvSettings(id="toys_pixels.py:Chase", max_steps=8, lockstep=True)
    described = describe(env, frames=FrameSettings(size=16))
    perception = PerceptionSpec(ModelRef(version_of(TREE), pool.share(TREE)), 3, 8, ("z", "h"), True, described.actions)
    network = Network(NetworkSettings(kind="linear"), 11, described.actions.squashed)
    members = Dense(np.random.default_rng(0).standard_normal((8, network.size)))
    dream = Dream(perception, pool.share(np.zeros((4, 2, 3), np.float32)), 1.0, 8, None)
    arenas = [Arena(world, network, record=True) for world in (Perceived(described.world, perception), dream)]
    *recorded, whole = (
        score(pool, each, members, np.arange(16).reshape(8, 2), 4) for each in (*arenas, Arena(dream, network))
    )
    return np.concatenate([episode.actions for each in recorded for episode in each.episodes]), whole.returns


@pytest.mark.slow
def test_servers_agree_with_local_models_and_survive_a_kill_and_a_loss(shared_ray):
    code = Code.gather(TESTS, ["toys_pixels.py"])
    code.activate()
    actions, returns = outcomes(LocalPool())
    pool = RayPool("test", Layout(1, servers=2), ResourceSettings(), code, overlap=True)

    def check():
        served_actions, served_returns = outcomes(pool)
        assert np.allclose(served_actions, actions, atol=1e-4)
        assert np.array_equal(served_returns, returns)

    try:
        check()
        own, other = ray.get([server.report.remote() for server in pool.servers])
        assert (own["loads"], other["loads"], other["requests"]) == (1, 1, 0)  # The other had half the whole dreams.
        ray.kill(pool.servers[1])
        os.kill(own["pid"], signal.SIGKILL)
        check()
        assert ray.get(pool.servers[0].report.remote())["pid"] != own["pid"]
        assert pool.health().metrics["worker_restarts"] == 0
    finally:
        pool.close()


MODEL = ModelRef(version_of(TREE), Held(TREE))
Z = np.random.default_rng(0).random((6, 2, 3), np.float32)


@pytest.fixture
def server(monkeypatch):
    """A server in this process, behind a stand-in for its actor's handle."""
    monkeypatch.setattr(ray, "get_gpu_ids", list)
    monkeypatch.setattr(ray, "get", lambda value: value)
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    server = model_server.ModelServer("expérience/seed0/server-0", [Code()])
    methods = {name: SimpleNamespace(remote=getattr(server, name)) for name in ("call", "introduce", "run")}
    server.handle = SimpleNamespace(**methods)
    return server


def client(*handles):
    core = served.Core()
    core.__enter__()
    return served.ServedModels(list(handles), 0, core)


def asked_at_once(server, requests):
    server.introduce(MODEL)
    free = threading.Event()
    server._thread.submit(free.wait)
    with ThreadPoolExecutor(len(requests)) as threads:
        asked = [threads.submit(client(server.handle).call, MODEL, "decode", rows) for rows in requests]
        until(lambda: len(server._waiting) == len(requests), pause=0.01)
        free.set()
    return asked


def test_requests_that_arrive_while_the_model_is_busy_form_one_batch(server):
    frames = [each.result()[0] for each in asked_at_once(server, Z)]
    assert (server.report()["requests"], server.report()["batches"]) == (6, 1)
    assert np.array_equal(np.concatenate(frames), LocalModels().call(MODEL, "decode", Z.reshape(12, 3))[0])


def test_a_faulty_request_fails_alone(server):
    asked = asked_at_once(server, [Z[0], np.zeros((2, 5), np.float32), Z[1]])
    assert [each.exception() is None for each in asked] == [True, False, True]


def test_all_work_is_on_one_thread_and_in_few_shapes(server, monkeypatch):
    seen = set()

    def note(models, model, method, rows):
        seen.add((threading.get_ident(), len(rows)))
        return (rows,)

    monkeypatch.setattr(LocalModels, "call", note)
    for count in range(1, 65):
        with ThreadPoolExecutor(1) as thread:
            (answer,) = thread.submit(client(server.handle).call, MODEL, "decode", np.arange(count)).result()
        assert answer.tolist() == list(range(count))
    thread = client(server.handle).run_beside(lambda models: threading.get_ident(), 0.0)
    assert seen == {(thread, rows) for rows in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)}


def test_a_worker_turns_to_the_next_server_and_gives_up_when_none_comes_back(server, monkeypatch):
    asked = []

    def down(*arguments):
        asked.append(arguments)
        raise ray.exceptions.ActorUnavailableError("restarting", None)

    lost = SimpleNamespace(call=SimpleNamespace(remote=down))
    models = client(lost, server.handle)
    assert [len(models.call(MODEL, "decode", Z[0])[0]) for _ in range(3)] == [2, 2, 2]
    assert len(asked) == 1
    monkeypatch.setattr(served, "RESTART_SECONDS", 0.01)
    with pytest.raises(raywm.RunError, match="No model server answered"):
        client(lost).call(MODEL, "decode", Z[0])


def test_a_wait_costs_only_the_time_that_no_other_job_used(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(served, "time", SimpleNamespace(perf_counter=lambda: clock.now, thread_time=lambda: 0.0))
    core = served.Core()

    def wait(used):
        with core:
            clock.now += used
        clock.now += 10 - used

    with core:
        assert [core.lend(lambda used=used: wait(used))[1] for used in (0, 7, 10)] == [10, 3, 0]


def test_a_server_whose_gpu_is_unusable_says_so(server, monkeypatch):
    monkeypatch.setattr(ray, "get_gpu_ids", lambda: [0])
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(raywm.RunError, match="A GPU was granted"):
        client(server.handle).call(MODEL, "decode", Z[0])


def test_auto_runs_each_call_where_it_is_faster_and_follows_a_change(monkeypatch):
    clock = SimpleNamespace(now=0.0, trip=1e-3)
    monkeypatch.setattr(served, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def call_here(model, method, rows):
        clock.now += 1e-5 * len(rows)
        return "here"

    remote = SimpleNamespace(costed_call=lambda *_: ("server", clock.trip))
    models = served.FasterModels(SimpleNamespace(call=call_here), remote)

    def share_here(rows):
        return [models.call(MODEL, "dream", range(rows)) for _ in range(3000)].count("here") / 3000

    assert share_here(16) > 0.99
    assert share_here(1024) < 0.01
    clock.trip = 0.05  # The server is now crowded.
    assert share_here(1024) > 0.99
