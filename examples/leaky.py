"""A kind of network in NumPy: a linear policy with a leaky memory."""

import numpy as np
from gymnasium.spaces import flatdim


class Leaky:
    def __init__(self, observation_space, outputs, leak=0.1):
        inputs = flatdim(observation_space)
        self.shapes = [(inputs, outputs), (inputs, outputs)]  # The arrays that are searched.
        self.memory = [inputs]  # The width of each array that is carried, which starts at zero.
        self.leak = leak

    def initial(self, rng):
        return [np.zeros(shape) for shape in self.shapes]

    def forward(self, parameters, x, memory):  # [P, *shape], [P, E, inputs], [P, E, width]
        present, past = parameters
        trace = (1 - self.leak) * memory[0] + self.leak * x
        return x @ present + trace @ past, [trace]

    def onnx(self, graph, parameters, x, memory):  # Only an export needs this.
        present, past = parameters
        trace = graph.op("Add", graph.op("Mul", memory[0], 1 - self.leak), graph.op("Mul", x, self.leak))
        return graph.op("Add", graph.affine(x, present, None), graph.affine(trace, past, None)), [trace]
