"""A simulator that plays a batch of Pendulum episodes in NumPy."""

import numpy as np


class Pendulums:
    width = 4096  # The most episodes at once.
    exact = False  # Its starts are not Gymnasium's, so validation runs there.

    def obstacle(self, request):
        return None if request.env.id == "Pendulum-v1" else "it knows only Pendulum"

    def open(self, request):
        return Swinging(request.max_steps)


class Swinging:
    def __init__(self, max_steps):
        self.max_steps = max_steps

    def reset(self, seeds, tasks):
        starts = [np.random.default_rng(seed).uniform([-np.pi, -1], [np.pi, 1]) for seed in seeds]
        self.angle, self.speed = np.transpose(starts)
        self.steps = self.time = 0
        return self.observe()

    def step(self, actions):  # Actions are in [-1, 1].
        torque = 2 * actions[:, 0]
        from_top = (self.angle + np.pi) % (2 * np.pi) - np.pi
        rewards = -(from_top**2 + 0.1 * self.speed**2 + 0.001 * torque**2)
        self.speed = np.clip(self.speed + 0.05 * (15 * np.sin(self.angle) + 3 * torque), -8, 8)
        self.angle = self.angle + 0.05 * self.speed
        self.steps += len(actions)
        self.time += 1
        return self.observe(), rewards, np.zeros(len(actions), bool), np.full(len(actions), self.time == self.max_steps)

    def keep(self, live):  # Finished episodes are dropped.
        self.angle, self.speed = self.angle[live], self.speed[live]

    def observe(self):
        return np.column_stack([np.cos(self.angle), np.sin(self.angle), self.speed])
