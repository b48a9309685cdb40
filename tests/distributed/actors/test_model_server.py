import errno
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import AuthenticationError
from types import SimpleNamespace

import numpy as np
import pytest
import ray

import raywm
from raywm.algorithms.resources import ResourceSettings
from raywm.distributed.actors import channel, model_server, served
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


def actions_taken(pool):
    """In real episodes, then in dreamt ones."""
    env = EnvSettings(id="toys_pixels.py:Chase", max_steps=8, lockstep=True)
    described = describe(env, frames=FrameSettings(size=16))
    perception = PerceptionSpec(ModelRef(version_of(TREE), pool.share(TREE)), 3, 8, ("z", "h"), True, described.actions)
    network = Network(NetworkSettings(kind="linear"), 11, described.actions.squashed)
    members = Dense(np.random.default_rng(0).standard_normal((8, network.size)))
    worlds = (
        Perceived(described.world, perception),
        Dream(perception, pool.share(np.zeros((4, 2, 3), np.float32)), 1.0, 8, None),
    )
    played = [score(pool, Arena(w, network, record=True), members, np.arange(16).reshape(8, 2), 4) for w in worlds]
    return np.concatenate([episode.actions for each in played for episode in each.episodes])


@pytest.mark.slow
def test_servers_agree_with_local_models_and_survive_a_kill(shared_ray):
    code = Code.gather(TESTS, ["toys_pixels.py"])
    code.activate()
    expected = actions_taken(LocalPool())
    pool = RayPool("test", Layout(1, servers=1), ResourceSettings(), code, overlap=True)
    try:
        (server,) = pool.servers
        assert np.allclose(actions_taken(pool), expected, atol=1e-4)
        before = ray.get(server.report.remote())
        assert before["loads"] == 1
        os.kill(before["pid"], signal.SIGKILL)
        assert np.allclose(actions_taken(pool), expected, atol=1e-4)
        assert ray.get(server.report.remote())["pid"] != before["pid"]
        assert pool.health().metrics["worker_restarts"] == 0
    finally:
        pool.close()


MODEL = ModelRef(version_of(TREE), Held(TREE))
Z = np.random.default_rng(0).random((6, 2, 3), np.float32)


@pytest.fixture
def server(monkeypatch):
    """A server in this process, behind a stand-in for its actor's handle."""
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "127.0.0.1")
    monkeypatch.setattr(ray, "get_gpu_ids", list)
    monkeypatch.setattr(ray, "get", lambda value, timeout: value)
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    server = model_server.ModelServer("expérience/seed0/server-0")
    methods = {name: SimpleNamespace(remote=getattr(server, name)) for name in ("address", "introduce")}
    server.handle = SimpleNamespace(**methods)
    return server


def client(*handles):
    core = threading.Lock()
    core.acquire()
    return served.ServedModels(list(handles), core)


def test_requests_that_arrive_while_the_model_is_busy_form_one_batch(server):
    server.introduce(MODEL)
    with ThreadPoolExecutor(len(Z)) as threads:
        with server._busy:
            asked = [threads.submit(client(server.handle).call, MODEL, "decode", rows) for rows in Z]
            until(lambda: len(server._waiting) == len(Z), pause=0.01)
        frames = [each.result()[0] for each in asked]
    assert (server.report()["requests"], server.report()["batches"]) == (6, 1)
    assert np.array_equal(np.concatenate(frames), LocalModels().call(MODEL, "decode", Z.reshape(12, 3))[0])


def test_a_server_answers_only_those_who_know_its_key(server):
    with pytest.raises(AuthenticationError):
        channel.connect(replace(server.address(), key=bytes(32)), 60)


def test_a_worker_gives_up_on_a_silent_server():
    listener, address = channel.listen("127.0.0.1")
    with listener, pytest.raises(channel.SILENT):
        channel.connect(address, 1)


def test_a_server_goes_on_after_an_accept_that_failed(server, monkeypatch):
    accept = socket.socket.accept
    faults = [OSError(errno.EMFILE, "Too many open files")]

    def failing_once(listener):
        if faults:
            raise faults.pop()
        return accept(listener)

    monkeypatch.setattr(socket.socket, "accept", failing_once)
    assert [len(client(server.handle).call(MODEL, "decode", Z[0])[0]) for _ in range(2)] == [2, 2]
    assert not faults


def test_a_worker_leaves_a_lost_server_for_good(server):
    asked = []

    def lost():
        asked.append(True)
        raise ray.exceptions.GetTimeoutError

    models = client(SimpleNamespace(address=SimpleNamespace(remote=lost)), server.handle)
    assert [len(models.call(MODEL, "decode", Z[0])[0]) for _ in range(3)] == [2, 2, 2]
    assert len(asked) == 1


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

    remote = SimpleNamespace(timed_call=lambda *_: ("server", clock.trip))
    models = served.FasterModels(SimpleNamespace(call=call_here), remote)

    def share_here(rows):
        return [models.call(MODEL, "dream", range(rows)) for _ in range(3000)].count("here") / 3000

    assert share_here(16) > 0.99
    assert share_here(1024) < 0.01
    clock.trip = 0.05  # The server is now crowded.
    assert share_here(1024) > 0.99
