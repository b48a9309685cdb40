"""A whole MPPVE training step on Hopper, in the authors' form and in raywm's.

    python -m benchmarks.mppve_speed [--steps 20] [--threads 1]

A step is its updates, plus its share of a refit and of the imagined rollouts. `Plain` is also the tests' oracle.
"""

import argparse
import copy
import math
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks.records import record_table
from raywm.algorithms.base import Host, Iteration
from raywm.data.store import Store
from raywm.models.precision import resolve_precision
from raywm.models.torch_state import threads
from raywm.rollouts.pool import LocalPool, one_thread
from raywm.runs.loading import load_plan

KINDS = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "tanh": nn.Tanh, "swish": nn.SiLU}


def sequential(widths, activation, flat):
    """An ordinary torch MLP from a flat parameter vector."""
    layers, flat = [], torch.as_tensor(flat)
    for rows, columns in pairwise(widths):
        layer = nn.Linear(rows, columns)
        weights, bias, flat = flat.split([rows * columns, columns, len(flat) - (rows + 1) * columns])
        layer.load_state_dict({"weight": weights.view(rows, columns).T, "bias": bias})
        layers += [layer, KINDS[activation]()]
    return nn.Sequential(*layers[:-1])


def modules(mlp):
    return nn.ModuleList(sequential(mlp.widths, mlp.activation, flat) for flat in np.atleast_2d(mlp.numpy()))


def flatten(networks):
    return np.array(
        [torch.cat([p.detach().t().flatten() for p in network.parameters()]).numpy() for network in networks]
    )


def soft_update(target, source, tau):
    for mine, theirs in zip(target.parameters(), source.parameters(), strict=True):
        mine.data.copy_(tau * theirs.data + (1 - tau) * mine.data)


def descend(optimiser, loss, clip=None):
    optimiser.zero_grad()
    loss.backward()
    if clip:
        nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], clip)
    optimiser.step()


def soft_bounds(raw, bounds):
    return bounds[1] + functional.softplus(bounds[0] - functional.softplus(bounds[0] - raw) - bounds[1])


class Plain:
    """MPPVE's update in torch.nn and fp32: one batch at a time, and every elite run on every row."""

    def __init__(self, learner):
        self.settings, self.layout, self.rule = learner.settings, learner.layout, learner.rule
        self.entropy, self.model = learner.entropy, learner.model
        self.actor, self.critics = modules(learner.actor), modules(learner.critic.online)
        self.targets = copy.deepcopy(self.critics)
        self.elites = modules(learner.model.networks)
        self.log_alpha = learner.log_alpha.detach().clone().requires_grad_()
        self.actor_adam = torch.optim.Adam(self.actor.parameters(), self.settings.actor_lr)
        self.critic_adam = torch.optim.Adam(self.critics.parameters(), self.settings.critic_lr)
        self.alpha_adam = torch.optim.Adam([self.log_alpha], self.settings.alpha_lr)

    def act(self, observations, noise):
        mean, log_std = self.actor[0](observations).chunk(2, -1)
        normal = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp(), validate_args=False)
        raw = mean + normal.scale * noise
        log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
        return raw.tanh(), (normal.log_prob(raw) - log_slope).sum(-1)

    @torch.no_grad()
    def predict(self, observations, actions, noise, elite):
        model, size = self.model, noise.shape[1]
        x = (torch.cat([observations, actions], 1) - model.input_mean) / model.input_std
        outputs = torch.stack([network(x) for network in self.elites])
        samples = outputs[..., :size] + (soft_bounds(outputs[..., size : 2 * size], model.bounds) / 2).exp() * noise
        change = samples[elite, torch.arange(len(x))] * model.target_std + model.target_mean
        next_observations = observations + change[:, :-1]
        learned = outputs[elite, torch.arange(len(x)), -1] > 0
        return (
            next_observations,
            change[:, -1],
            torch.tensor(self.rule(next_observations.numpy())) if self.rule else learned,
        )

    def plan(self, observations, noise, length=math.inf):
        """`noise` has the actor's and the model's draws and the elite, for each step. The last prediction is unused."""
        alive, plan, total = torch.ones(len(observations)), [], 0
        for time_step, (acting, predicting, elite) in enumerate(zip(*noise, strict=True)):
            actions, log_density = self.act(observations, acting)
            if time_step > length:
                actions, log_density = actions.detach(), log_density.detach()
            plan.append(actions * alive[:, None])
            total = total + log_density * alive
            observations, _, ended = self.predict(observations, actions, predicting, elite)
            alive = alive * ~ended
        return torch.cat(plan, 1), total

    def noise(self, draws):
        """The tuned learner's draws, as `plan` takes them."""
        steps, rows, _ = draws.actions.shape
        elite = torch.zeros(steps, rows, dtype=torch.int64)
        for time_step, order in enumerate(draws.order):
            for index, group in enumerate(order.tensor_split(len(self.elites))):
                elite[time_step, group] = index
        return draws.actions, functional.pad(draws.model, (0, 0, 0, 0, 0, 1)), elite

    def evaluate_plans(self, batches, draws):
        settings, k = self.settings, self.layout.steps
        noises = zip(*(each.split(batches.shape[1], 1) for each in self.noise(draws)), strict=True)
        for batch, noise in zip(batches, noises, strict=True):
            observations, actions, rewards, terminated, next_observations = self.layout.split(batch)
            inputs = torch.cat([observations, actions], 1)
            with torch.no_grad():
                plan, log_density = self.plan(next_observations, noise)
                future = torch.min(*(q(torch.cat([next_observations, plan], 1))[:, 0] for q in self.targets))
                target = sum(settings.gamma**m * rewards[:, m] for m in range(k))
                target += settings.gamma**k * (1 - terminated) * (future - self.log_alpha.exp() * log_density)
            descend(self.critic_adam, sum(functional.mse_loss(q(inputs)[:, 0], target) for q in self.critics))
            soft_update(self.targets, self.critics, settings.tau)

    def improve_plans(self, observations, draws, length):
        plan, log_density = self.plan(observations, self.noise(draws), length)
        value = torch.min(*(q(torch.cat([observations, plan], 1))[:, 0] for q in self.critics))
        loss = (self.log_alpha.exp().detach() * log_density - value).mean()
        descend(self.actor_adam, loss, self.settings.actor_grad_clip)
        if self.settings.tune_alpha:
            descend(self.alpha_adam, -(self.log_alpha * (log_density.detach() + self.entropy)).mean())

    @torch.no_grad()
    def imagine(self, observations):
        actions, _ = self.act(observations, torch.randn(len(observations), self.layout.actions))
        noise = torch.randn(len(observations), observations.shape[1] + 1)
        return self.predict(observations, actions, noise, torch.randint(len(self.elites), (len(observations),)))


class PlainEnsemble:
    def __init__(self, ensemble, rate, weight_decay):
        self.networks, self.bounds = modules(ensemble.networks), ensemble.bounds.detach().clone().requires_grad_()
        self.adam = torch.optim.Adam([*self.networks.parameters(), self.bounds], rate)
        self.decays = [weight_decay * share for share in (0.25, 0.5, 0.75, 0.75, 1)]

    def update(self, inputs, targets):
        loss = 0.01 * (self.bounds[0].sum() - self.bounds[1].sum())
        for network, x, y in zip(self.networks, inputs, targets, strict=True):
            mean, raw = network(x).chunk(2, -1)
            log_variance = soft_bounds(raw, self.bounds)
            loss = loss + ((mean - y) ** 2 * torch.exp(-log_variance) + log_variance).mean()
            loss = loss + sum(
                d * each.weight.square().sum() / 2 for d, each in zip(self.decays, network[::2], strict=True)
            )
        descend(self.adam, loss)


def seconds(work, repeats=1, clock=None):
    """On one thread, processor time by default, which other work on the machine disturbs least."""
    clock = clock or (time.process_time if torch.get_num_threads() == 1 else time.perf_counter)
    began = clock()
    for _ in range(repeats):
        work()
    return (clock() - began) / repeats


def warmed_up(precision, folder):
    changes = {"precision": precision, "workers": 0, "resources.threads": 1, "dynamics.first_batches": 300}
    settings = load_plan("hopper-mppve-paper", changes).first
    algorithm = settings.build(Host(LocalPool(), Store(Path(folder))))
    while algorithm.real.steps < settings.random_steps:
        algorithm.step()
    return algorithm


def tuned(algorithm, steps):
    """Seconds of a step's updates, of a fit, and of its rollouts."""
    done = Iteration()
    refit = done.metrics
    both = seconds(lambda: algorithm.prepare(done, is_new=True))
    fit = both * refit["seconds_fit"] / (refit["seconds_fit"] + refit["seconds_rollouts"])
    algorithm.act_and_learn(done, algorithm.pacing.segments - 2)
    updates = seconds(lambda: algorithm.act_and_learn(done, algorithm.pacing.segments - steps)) / steps
    return updates, fit * 300 / refit["model_batches"], both - fit


def plain(algorithm, steps):
    """The same work. The fit is timed on a tenth of its 300 batches, and its looks at the holdout are left out."""
    learner, settings, rng = algorithm.learner, algorithm.settings, np.random.default_rng(0)
    oracle = Plain(learner)
    ensemble = PlainEnsemble(algorithm.ensemble, settings.dynamics.lr, settings.dynamics.weight_decay)

    def update():
        batches, states = algorithm.sample(rng)
        oracle.evaluate_plans(batches, learner.draw(batches[..., 0].numel(), rng))
        oracle.improve_plans(states, learner.draw(len(states), rng), 1)

    examples = algorithm.examples()
    picks = rng.integers(len(examples.inputs), size=(settings.dynamics.networks, settings.dynamics.batch_size))
    batch = learner.tensor(examples.inputs[picks]), learner.tensor(examples.targets[picks])
    starts = algorithm.real.windows.sample(settings.rollouts.starts, rng, "cpu")[:, : learner.layout.observations]
    update()
    ensemble.update(*batch)
    fit = 300 * seconds(lambda: ensemble.update(*batch), 30)
    return seconds(update, max(1, steps // 4)), fit, seconds(lambda: oracle.imagine(starts))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=20, help="real steps to time")
    parser.add_argument("--threads", type=int, default=1, help="for both forms; the tuned rollouts keep to one")
    steps, count = vars(parser.parse_args()).values()
    with tempfile.TemporaryDirectory() as folder, one_thread(), threads(count):
        exact = warmed_up("fp32", folder)
        rows = {"tuned fp32": tuned(exact, steps)}
        if resolve_precision("auto") == "bf16":
            rows["tuned bf16"] = tuned(warmed_up("bf16", folder), steps)
        rows = {"plain fp32": plain(exact, steps), **rows}
    steps_served = [1, exact.settings.refit_every, exact.settings.refit_every]
    milliseconds = {name: 1000 * np.array(row) / steps_served for name, row in rows.items()}
    table = [
        {
            "Form": name,
            **dict(zip(("Updates, ms", "Fit, ms", "Rollouts, ms"), parts.round(1).tolist(), strict=True)),
            "Whole step, ms": round(parts.sum(), 1),
            "Speed-up": round(milliseconds["plain fp32"].sum() / parts.sum(), 1),
        }
        for name, parts in milliseconds.items()
    ]
    record_table("mppve_speed", table)


if __name__ == "__main__":
    main()
