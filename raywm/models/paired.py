"""A dream of one M, which the controller's own M follows as it would follow reality."""

import torch
from torch import Tensor

from raywm.models import world_model
from raywm.models.mdn_rnn import Prediction, sample
from raywm.models.torch_state import load_module
from raywm.stored import Tree


def disagreement(one: Prediction, other: Prediction) -> Tensor:  # -> [B]
    """The root mean square distance of the expected z and the scaled reward from the mean of the two."""
    gaps = torch.cat([one.expected() - other.expected(), (one.reward - other.reward)[:, None]], 1)
    return gaps.square().mean(1).sqrt() / 2


class Paired:
    """The controller reads the follower's h, which therefore cannot give away what the dreamer is about to do."""

    def __init__(self, follower: world_model.WorldModel, dreamer: world_model.WorldModel, penalty: float) -> None:
        self.device = follower.device
        self._follower = follower
        self._dreamer = dreamer
        self._penalty = penalty

    def dream(
        self,
        z: Tensor,
        action: Tensor,
        h: Tensor,
        unread: Tensor,
        temperature: Tensor,
        uniform: Tensor,
        normal: Tensor,
        mask: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """As `WorldModel.dream`. In the place of c, `unread` [B, 3H] holds it with the dreamer's h and c."""
        c, *state = unread.chunk(3, 1)
        dreamer = self._dreamer.m
        with self._follower.mixed():
            h, c = self._follower.m.advance(z, action, h, c)
            dreamer_h, dreamer_c = dreamer.advance(z, action, state[0], state[1], mask)
            prediction = dreamer.predict(z, dreamer_h)
            doubt = disagreement(prediction, self._follower.m.predict(z, h)) if self._penalty else 0
        reward = (prediction.reward - self._penalty * doubt) * dreamer.reward_scale
        ended = (prediction.done - dreamer.done_shift).sigmoid()
        next_z = sample(prediction, temperature, uniform, normal)
        return next_z, h, torch.cat([c, dreamer_h, dreamer_c], 1), reward, ended


def load(tree: Tree, device: str, precision: str) -> Paired:
    follower, dreamer = (world_model.load(tree["model"], device, precision) for _ in range(2))
    load_module(dreamer.m, tree["dreamer"])
    return Paired(follower, dreamer, tree["penalty"])
