"""A battery that buys and sells electricity by the hour. The reward is its profit in euros."""

import gymnasium as gym
import numpy as np

CAPACITY = 4.0  # MWh
POWER = 1.0  # MW
EFFICIENCY = 0.95  # each way
HOURS = 72  # in an episode


class Battery(gym.Env):
    # The price and its mean over the last day in hundreds of euros, the share of charge, and the hour as a circle.
    observation_space = gym.spaces.Box(-np.inf, np.inf, (5,), np.float32)
    # From selling at full power to buying at full power.
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, prices, months):
        table = np.loadtxt(prices, delimiter=",", skiprows=1)
        self.prices = table[:, 1]
        allowed = np.isin(table[:, 0], months)
        # An episode, and the day before it, lie wholly within the given months.
        self.starts = [
            hour for hour in range(24, len(table) - HOURS, 24) if allowed[hour - 24 : hour + HOURS + 1].all()
        ]
        if not self.starts:
            raise ValueError(f"{prices} has no prices for the months {months}.")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start = self.hour = self.np_random.choice(self.starts)
        self.charge = 0.0
        return self._observe(), {}

    def step(self, action):
        price = self.prices[self.hour]
        stored = np.clip(POWER * float(action[0]), -self.charge, CAPACITY - self.charge)
        bought = stored / EFFICIENCY if stored > 0 else stored * EFFICIENCY
        self.charge += stored
        self.hour += 1
        info = {"price": price, "bought": bought}
        return self._observe(), -price * bought, False, self.hour - self.start == HOURS, info

    def _observe(self):
        prices = self.prices[self.hour], self.prices[self.hour - 24 : self.hour].mean()
        angle = 2 * np.pi * self.hour / 24
        return np.array([*np.divide(prices, 100), self.charge / CAPACITY, np.sin(angle), np.cos(angle)], np.float32)
