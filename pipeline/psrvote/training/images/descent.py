"""Gradient descent for one net, on batches that stream from memory or from disk."""

import math
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn
from tqdm import tqdm

from psrvote.arrays import Integers
from psrvote.images.model import best_device
from psrvote.images.network import ResidualNet, standardise
from psrvote.images.panels import PANELS, Images
from psrvote.training.images import checkpoints
from psrvote.training.images.augment import augment
from psrvote.training.images.recipe import ImageRecipe

CHECKPOINT_EVERY_S = 30.0
_NORM_MOMENTUM = 0.1
_REPORT_EVERY = 20  # Steps. Reading the loss makes the CPU wait for the GPU.


def train_net(
    panels: Images,
    classes: tuple[Integers, Integers],
    recipe: ImageRecipe,
    net: int,
    checkpoint: Path | None,
    progress: bool,
) -> list[ResidualNet]:
    """One net's networks. They see the same batches, and each has a loss of its own.

    `classes` are the rows of the non-pulsars and of the pulsars. A step's batch and its augmentation depend
    on the seed and the step's number alone, so a training that resumes takes the steps that it would have.
    """
    path = checkpoint / f"net{net}-{_stamp(panels, classes, recipe)}.safetensors" if checkpoint else None
    device = torch.device(best_device())
    mixed = _has_bfloat16(device)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(_seed(recipe.seed, net))
        networks = [ResidualNet() for _ in recipe.panels]
    module = nn.ModuleList(networks).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.Adam(module.parameters(), recipe.learning_rate, weight_decay=recipe.l2, fused=True)
    norms = [each for each in module.modules() if isinstance(each, nn.BatchNorm2d)]
    half = recipe.batch_size // 2
    targets = torch.arange(2.0, device=device).repeat_interleave(half)
    steps = math.ceil(recipe.epochs * max(map(len, classes)) / half)
    done = checkpoints.restore(path, module, optimiser) if path else 0

    generator = torch.Generator(device)
    batches = _read_ahead(panels, balanced_rows(classes, half, (recipe.seed, net), range(done, steps)))
    saved_at = time.monotonic()
    title = f"net {net + 1} of {recipe.nets} on {device}"
    with tqdm(desc=title, total=steps, initial=done, unit="batch", disable=not progress) as bar:
        for step, batch in enumerate(batches, done):
            generator.manual_seed(_seed(recipe.seed, net, step))
            annealing = (1 + math.cos(math.pi * step / steps)) / 2 if recipe.anneal else 1
            optimiser.param_groups[0]["lr"] = recipe.learning_rate * annealing
            for norm in norms:
                # A plain mean at first, or a short training would end with the initial statistics.
                norm.momentum = max(_NORM_MOMENTUM, 1 / (step + 1))
            images = batch.to(device, non_blocking=True)
            optimiser.zero_grad()
            losses = {}
            for panel, network in zip(recipe.panels, networks, strict=True):
                inputs = augment(standardise(images[:, PANELS.index(panel)]), generator)
                with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
                    logits = network(inputs)
                losses[panel] = nn.functional.binary_cross_entropy_with_logits(logits.float(), targets)
                losses[panel].backward()
            optimiser.step()

            if step % _REPORT_EVERY == 0:
                bar.set_postfix({f"{name} loss": f"{loss.item():.3f}" for name, loss in losses.items()}, refresh=False)
            bar.update()
            if path and (step + 1 == steps or time.monotonic() - saved_at >= CHECKPOINT_EVERY_S):
                checkpoints.save(path, module, optimiser, step + 1)
                saved_at = time.monotonic()
    return networks


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware, where it nearly halves the time of a step. Emulated, it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return get_host_cpu_features().get("avx512bf16", False)


def balanced_rows(
    classes: tuple[Integers, Integers], half: int, seed: tuple[int, int], steps: range
) -> Iterator[Integers]:
    """For each step, `half` non-pulsars and then `half` pulsars. A class is reshuffled when it runs out."""

    def draws(label: int) -> Iterator[Integers]:
        rows = classes[label]
        turn, skipped = divmod(steps.start * half, len(rows))
        waiting = rows[:0]
        while True:
            shuffled = np.random.default_rng((*seed, label, turn)).permutation(rows)
            waiting = np.append(waiting, shuffled[skipped:])
            turn, skipped = turn + 1, 0
            while len(waiting) >= half:
                yield waiting[:half]
                waiting = waiting[half:]

    return (np.concatenate(halves) for _, *halves in zip(steps, draws(0), draws(1), strict=False))


def _read_ahead(panels: Images, batches: Iterator[Integers]) -> Iterator[Tensor]:
    """Each batch is read from the disk while the one before it trains."""

    def read() -> Images | None:
        rows = next(batches, None)
        return None if rows is None else np.take(panels, rows, axis=0)

    with ThreadPoolExecutor(1) as reader:
        upcoming = reader.submit(read)
        while (batch := upcoming.result()) is not None:
            upcoming = reader.submit(read)
            yield torch.from_numpy(np.asarray(batch))


def _seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def _stamp(panels: Images, classes: tuple[Integers, Integers], recipe: ImageRecipe) -> str:
    """Names a checkpoint after everything that decides the training."""
    checksum = zlib.crc32(recipe.model_dump_json().encode())
    for rows in classes:
        for part in np.array_split(rows, len(rows) // 1024 + 1):
            checksum = zlib.crc32(np.take(panels, part, axis=0).data, checksum)
    return f"{len(classes[0])}-{len(classes[1])}-{checksum:08x}"
