"""The residual network in torch."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from psrvote.arrays import Floats
from psrvote.images.architecture import ARCHITECTURES, NORM_EPSILON, Architecture, architecture_of
from psrvote.images.panels import GREY_PER_SIGMA, GREY_ZERO


class ResidualNet(nn.Module):
    """Takes float[N, 1, 48, 48] from `standardise` and gives N logits, whose sigmoid is the answer."""

    def __init__(self, architecture: Architecture = ARCHITECTURES["published"]) -> None:
        super().__init__()
        self.architecture = architecture
        self.convolutions = nn.ModuleList(
            nn.Conv2d(layer.inputs, layer.outputs, layer.kernel, layer.stride, layer.kernel // 2, bias=False)
            for layer in architecture.layers
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(layer.outputs, NORM_EPSILON) for layer in architecture.layers)
        self.dense = nn.Linear(torch.Size(architecture.feature_shape).numel(), 1)

    @classmethod
    def of(cls, state: Mapping[str, Floats]) -> "ResidualNet":
        """A trained network, ready to evaluate."""
        net = cls(architecture_of(state))
        net.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
        return net.eval()

    def state(self) -> dict[str, Floats]:
        """A copy of the arrays that a model's file holds for it."""
        tensors = self.state_dict()
        return {name: tensors[name].cpu().numpy().copy() for name in self.architecture.state_shapes}

    def features(self, x: Tensor) -> Tensor:
        kept: dict[int, Tensor] = {}
        layers = zip(self.architecture.layers, self.convolutions, self.norms, strict=True)
        for index, (layer, convolve, norm) in enumerate(layers):
            x = norm(convolve(x))
            for skip in layer.skips:
                x = x + kept[skip]
            x = torch.relu(x)
            if index in self.architecture.skipped_from:
                kept[index] = x
        return x

    def forward(self, x: Tensor) -> Tensor:
        return self.dense(self.features(x).flatten(1)).squeeze(1)


def standardise(images: Tensor) -> Tensor:
    """uint8[N, 48, 48] as the network's input, in units of each row's standard deviation."""
    return (images.unsqueeze(1).float() - GREY_ZERO) / GREY_PER_SIGMA
