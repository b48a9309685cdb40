"""RLlib's PPO and SAC, with the settings of its tuned examples, in rllib/examples/algorithms/ of Ray's repository."""

from collections.abc import Callable

import numpy as np
import ray
import torch
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from benchmarks.peers.referee import CORES, Referee, run


def ppo(referee: Referee) -> None:
    """ppo/benchmark_ppo_mujoco.py, which covers all three tasks. Its 32 runners become 32 environments on two."""
    model = DefaultModelConfig(fcnet_hiddens=[64, 64], fcnet_activation="tanh", vf_share_layers=True)
    config = (
        PPOConfig()
        .env_runners(num_env_runners=CORES, num_envs_per_env_runner=32 // CORES, rollout_fragment_length=512)
        .training(
            lr=3e-4,
            lambda_=0.95,
            vf_loss_coeff=0.01,
            num_epochs=15,
            train_batch_size_per_learner=32 * 512,
            minibatch_size=4096,
        )
        .rl_module(model_config=model)
    )
    train(referee, config, squash=lambda mean: mean)


def sac(referee: Referee) -> None:
    """sac/halfcheetah_sac.py, for all three tasks. It samples in the learner's process, five steps to an update."""
    model = DefaultModelConfig(
        fcnet_hiddens=[256, 256],
        fcnet_activation="relu",
        fcnet_kernel_initializer=torch.nn.init.xavier_uniform_,
        head_fcnet_hiddens=[],
        head_fcnet_activation=None,
        head_fcnet_kernel_initializer="orthogonal_",
        head_fcnet_kernel_initializer_kwargs={"gain": 0.01},
    )
    replay = {"type": "PrioritizedEpisodeReplayBuffer", "capacity": 100_000, "alpha": 0.6, "beta": 0.4}
    config = (
        SACConfig()
        .training(
            actor_lr=2e-4,
            critic_lr=8e-4,
            alpha_lr=9e-4,
            initial_alpha=1.001,
            n_step=(1, 5),
            tau=0.005,
            target_network_update_freq=1,
            train_batch_size_per_learner=256,
            replay_buffer_config=replay,
            num_steps_sampled_before_learning_starts=10_000,
        )
        .rl_module(model_config=model)
    )
    # RLlib's own deterministic action leaves out the tanh that SAC trains with.
    train(referee, config, squash=torch.tanh, warm_up=config.num_steps_sampled_before_learning_starts)


def train(
    referee: Referee, config: AlgorithmConfig, squash: Callable[[torch.Tensor], torch.Tensor], warm_up: int = 0
) -> None:
    ray.init("local", num_cpus=CORES, include_dashboard=False, log_to_driver=False)
    algorithm = config.environment(referee.task).training(gamma=referee.gamma).debugging(seed=referee.seed).build_algo()
    torch.set_num_threads(CORES)  # runners wait while the learner works

    @torch.no_grad()
    def act(observations: np.ndarray) -> np.ndarray:
        batch = {Columns.OBS: torch.as_tensor(observations, dtype=torch.float32)}
        mean, _ = algorithm.get_module().forward_inference(batch)[Columns.ACTION_DIST_INPUTS].chunk(2, -1)
        return squash(mean).numpy()

    referee.begin(warm_up)
    while True:
        referee.tick(algorithm.train()["num_env_steps_sampled_lifetime"], lambda: act)


if __name__ == "__main__":
    run(ppo=ppo, sac=sac)
