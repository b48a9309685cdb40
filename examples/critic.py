"""A critic with layer normalisation, for SAC, TD3, CEM-RL or MPPVE."""

import copy

import torch
from torch import nn


class LayerNormCritic:
    def __init__(self, spec, width=64):
        layers = nn.Linear(spec.observations + spec.actions, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, 1)
        self.online = nn.Sequential(*layers).to(spec.device)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.adam = torch.optim.Adam(self.online.parameters(), spec.lr)
        self.tau = spec.tau

    def value(self, observations, actions, first_only):  # [estimates, batch]
        return self.online(torch.cat([observations, actions], 1)).T

    def learn(self, batch, update_target):
        ahead = self.target(torch.cat([batch.next_observations, batch.next_actions], 1))[:, 0]
        error = self.value(batch.observations, batch.actions, False)[0] - (batch.rewards + batch.discounts * ahead)
        loss = error.square().mean()
        self.adam.zero_grad()
        loss.backward()
        self.adam.step()
        if update_target:
            for old, new in zip(self.target.parameters(), self.online.parameters(), strict=True):
                old.lerp_(new.detach(), self.tau)
        return loss.detach()

    def state(self):
        return [part.state_dict() for part in (self.online, self.target, self.adam)]

    def load(self, state):
        for part, saved in zip((self.online, self.target, self.adam), state, strict=True):
            part.load_state_dict(saved)
