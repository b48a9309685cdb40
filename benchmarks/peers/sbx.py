"""SBX's SAC, which is Stable-Baselines3's on JAX, with the same settings. It needs `pip install sbx-rl`."""

from sbx import SAC
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.peers.referee import Referee, run
from benchmarks.peers.sb3 import learn


def sac(referee: Referee) -> None:
    learn(referee, SAC, make_vec_env(referee.task))


if __name__ == "__main__":
    run(sac=sac)
