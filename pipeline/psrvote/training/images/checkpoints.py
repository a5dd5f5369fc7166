"""A training's state on disk, as safetensors: the networks, Adam's moments and the number of steps taken."""

from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from psrvote.atomic import write_atomically


def save(path: Path, module: nn.Module, optimiser: torch.optim.Optimizer, steps: int) -> None:
    tensors = {"steps": torch.tensor(steps), **module.state_dict()}
    for index, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"adam.{index}.{name}": moment for name, moment in moments.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as partial:
        partial.write_bytes(safetensors.torch.save({name: each.contiguous() for name, each in tensors.items()}))


def restore(path: Path, module: nn.Module, optimiser: torch.optim.Optimizer) -> int:
    """Returns the number of steps taken, which is 0 if there is no readable checkpoint."""
    try:
        tensors = safetensors.torch.load(path.read_bytes())
    except (FileNotFoundError, safetensors.SafetensorError):
        return 0
    module.load_state_dict({name: tensors[name] for name in module.state_dict()})
    for index, parameter in enumerate(module.parameters()):
        # Fused Adam needs each moment laid out in memory as its parameter is.
        optimiser.state[parameter] = {
            name: torch.empty_like(parameter).copy_(tensors[f"adam.{index}.{name}"])
            for name in ("exp_avg", "exp_avg_sq")
        } | {"step": tensors[f"adam.{index}.step"].to(parameter.device)}
    return int(tensors["steps"])
