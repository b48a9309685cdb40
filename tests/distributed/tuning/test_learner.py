import gc
import pickle
import weakref
from types import SimpleNamespace

from raywm.algorithms.registry import parse_experiment
from raywm.distributed.tuning import learner
from raywm.rollouts.pool import LocalPool
from raywm.user_code import Code
from tests.helpers import toy


def test_a_learner_frees_the_algorithms_of_earlier_configurations(monkeypatch):
    monkeypatch.setattr(learner, "RayPool", lambda *_: LocalPool())
    monkeypatch.setattr(learner, "assigned_device", lambda: "cpu")
    first, second = (parse_experiment(toy(env="tests.toys:Reach", seed=seed)) for seed in (0, 1))
    actor = learner.LearnerActor("test", SimpleNamespace(servers=0), pickle.dumps(first), Code(), None)
    store = SimpleNamespace(call=SimpleNamespace(remote=None))
    actor.hold(pickle.dumps(first), store)
    actor.hold(pickle.dumps(second), store)
    held = [weakref.ref(each) for each in actor._built.values()]
    actor.hold(pickle.dumps(first), store)
    gc.collect()
    assert [each() is None for each in held] == [True, False]
    assert actor.call(1, "step").env_steps == 160
