"""Settings of `algorithm: td3`."""

from pydantic import NonNegativeFloat

from raywm.algorithms.off_policy.settings import BaselineExperiment, OffPolicyExperiment, Updates

DRAWN = 64  # Batches that are gathered from the replay at a time.


class DeterministicExperiment(OffPolicyExperiment):
    """What TD3 and CEM-RL have in common."""

    action_noise: NonNegativeFloat = 0.1
    """Standard deviation of the noise on training actions, which span [-1, 1]."""
    target_noise: NonNegativeFloat = 0.2
    """Standard deviation of the noise on the target actor's actions."""
    target_noise_clip: NonNegativeFloat = 0.5
    """The largest such noise."""
    saturation_penalty: NonNegativeFloat = 0.0
    """Holds the actor's outputs within ±2. Further out tanh passes no gradient, so an action sticks. Try 0.01."""


class TD3Experiment(DeterministicExperiment, BaselineExperiment):
    policy_delay: Updates = 2
    """Critic updates for each update of the actor and the targets."""
