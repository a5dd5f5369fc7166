"""The committee as an ordinary `torch.nn.Module`. It is what trains; a run votes without importing torch."""

from collections.abc import Sequence
from dataclasses import asdict

import torch
from torch import Tensor, nn

from psrvote.arrays import Floats
from psrvote.nets.scaling import Scaling


class Nets(nn.Module):
    """Nets of one shape. They are so small that each layer of them all is one batched product."""

    def __init__(self, layers: Sequence[Floats]) -> None:
        """Each layer is [net, output, input + 1], with the bias last."""
        super().__init__()
        self.weights = nn.ParameterList(torch.tensor(layer[:, :, :-1]).mT.contiguous() for layer in layers)
        self.biases = nn.ParameterList(torch.tensor(layer[:, :, -1:]).mT.contiguous() for layer in layers)

    def forward(self, values: Tensor) -> Tensor:
        """From scaled scores as [net, row, column] to [net, row, output], before any sigmoid."""
        for depth, (weight, bias) in enumerate(zip(self.weights.parameters(), self.biases.parameters(), strict=True)):
            values = torch.baddbmm(bias, values.relu_() if depth else values, weight)
        return values

    def layers(self) -> tuple[Floats, ...]:
        pairs = zip(self.weights, self.biases, strict=True)
        return tuple(torch.cat(pair, 1).mT.detach().contiguous().cpu().numpy() for pair in pairs)


class CommitteeModule(nn.Module):
    """From rows of scores to each net's output, as [row, net]. A net says yes above 0.5."""

    low: Tensor
    high: Tensor
    centre: Tensor
    width: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, scaling: Scaling, layers: Sequence[Floats]) -> None:
        super().__init__()
        self.nets = Nets(layers)
        for name, values in asdict(scaling).items():
            self.register_buffer(name, torch.tensor(values))

    def forward(self, scores: Tensor) -> Tensor:
        clipped = scores[:, : len(self.low)].to(self.low.dtype).clamp(self.low, self.high)
        scaled = (torch.asinh((clipped - self.centre) / self.width) - self.mean) / self.deviation
        return self.nets(scaled.expand(len(self.nets.biases[0]), -1, -1)).sigmoid()[:, :, 0].T
