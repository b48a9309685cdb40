import os
from pathlib import Path

import pytest

from raywm.algorithms.resources import ResourceSettings
from raywm.distributed.actors.placement import Layout
from raywm.distributed.actors.pool import RayPool
from raywm.rollouts.streams import RandomActor, Streams
from raywm.user_code import Code
from tests.rollouts.test_streams import SEED, assert_same_steps, run, streams_of, world_of


@pytest.fixture(scope="module")
def pool(shared_ray):
    pool = RayPool("streams", Layout(2), ResourceSettings(), Code())
    pool.wait_until_ready()
    yield pool
    pool.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    "env", [{"id": "Hopper-v5"}, {"id": "Pendulum-v1", "lockstep": False}], ids=["saved", "replayed"]
)
def test_a_worker_that_is_killed_inside_a_segment_changes_no_bit(pool, env, tmp_path):
    trigger = tmp_path / "trigger"
    driver = os.getpid()

    class Killing(RandomActor):  # It is local, so that it is pickled by value.
        def act(self, observations, allowed, noise):
            if noise.step == 25:
                try:
                    Path(trigger).unlink()
                except FileNotFoundError:
                    pass
                else:
                    worker = os.getpid() if "lockstep" not in env else os.getppid()
                    assert worker != driver
                    os.kill(worker, 9)
            return super().act(observations, allowed, noise)

    expected = run(streams_of(env, envs=5), 40)
    streams = Streams(world_of(env), 5, SEED, pool, block=2)
    segments = [run(streams, 10), run(streams, 10)]
    assert sum(segment.replayed_steps for segment in segments) == 0
    trigger.touch()
    segments += [streams.advance(Killing(), 10).result(), run(streams, 10)]
    assert not trigger.exists()
    assert_same_steps([expected], segments)
    assert bool(segments[2].replayed_steps) == ("lockstep" in env)
