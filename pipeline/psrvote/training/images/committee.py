"""Train a committee on panels, with augmented batches that stream from memory or from disk, and with checkpoints."""

import math
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from llvmlite.binding import get_host_cpu_features
from numpy.typing import ArrayLike
from torch import Tensor, nn
from tqdm import tqdm

from psrvote.arrays import Flags, Floats, Integers
from psrvote.atomic import write_atomically
from psrvote.errors import UsageError
from psrvote.images.architecture import ARCHITECTURES
from psrvote.images.model import ImageCommittee, as_images, best_device, precise_sigmoid
from psrvote.images.network import ResidualNet, standardise
from psrvote.images.panels import PANELS, PULSE_COLUMN, SIDE, VERSION, Images
from psrvote.nets.folder import MEMORY, Card
from psrvote.nets.memory import Memory, Sources, group_rows
from psrvote.nets.model import YES_ABOVE
from psrvote.training.committee import training_record
from psrvote.training.descent import cosine_decay
from psrvote.training.recipe import ImageRecipe, Recipe, Split
from psrvote.training.sampling import draw_samples

CHECKPOINT_EVERY_S = 30.0
_NORM_MOMENTUM = 0.1
_REPORT_EVERY = 20  # Steps. Reading the loss makes the CPU wait for the GPU.

_MOST_ZAPPED = SIDE // 4  # Rows of an augmented image.
_MOST_NOISE = 0.4
"""The noise that augmenting adds, in units of a row's own deviation. It costs a pulsar at most 7 % of its S/N."""


def train(
    panels: ArrayLike,
    labels: ArrayLike,
    recipe: ImageRecipe | None = None,
    *,
    sources: Sources | None = None,
    rows: ArrayLike | None = None,
    checkpoint: Path | None = None,
    progress: bool = False,
) -> ImageCommittee:
    """A new committee, from uint8[N, 2, 48, 48] and a label (1 for a pulsar, else 0) for each candidate.

    `panels` may be memory-mapped, and `rows` chooses among them without a copy. Candidates with the same name
    in `sources` go to a net together or not at all. With a `checkpoint` folder, a call with the same recipe
    and data goes on from where the last one stopped.
    """
    recipe, images = recipe or ImageRecipe(), as_images(panels)
    if np.shape(labels) != (len(images),) or not np.isin(labels, (0, 1)).all():
        raise UsageError("each candidate needs a label: 1 for a pulsar, or 0 for anything else")
    is_pulsar = np.asarray(labels, bool)
    allowed = np.zeros(len(images), bool)
    allowed[slice(None) if rows is None else np.asarray(rows)] = True
    drawn = np.zeros((recipe.nets, len(images)), bool)
    drawn[:, allowed] = _draw(is_pulsar[allowed], group_rows(images, sources)[allowed], recipe)

    arrays: dict[str, Floats] = {}
    for net, sample in enumerate(drawn):
        classes = np.flatnonzero(sample & ~is_pulsar), np.flatnonzero(sample & is_pulsar)
        networks = train_net(images, classes, recipe, net, checkpoint, progress)
        for panel, network in zip(recipe.panels, networks, strict=True):
            arrays |= {f"{net}.{panel}.{name}": array for name, array in network.state().items()}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise UsageError("training diverged; lower the recipe's learning_rate")

    card = Card(
        input="panels",
        nets=recipe.nets,
        score_set="panels",
        score_version=VERSION,
        columns=recipe.panels,
        recipe=recipe.model_dump(mode="json"),
    )
    extras = {MEMORY: Memory.record(images, sources, drawn).arrays()} if recipe.remember else {}
    committee = ImageCommittee(card, arrays, extras)
    training = training_record(is_pulsar[allowed], drawn[:, allowed])
    if recipe.split:
        training["test"] = _test(committee, images, is_pulsar, allowed & ~drawn, recipe.split, recipe.seed)
    return replace(committee, card=card.model_copy(update={"training": training}))


def _draw(is_pulsar: Flags, groups: np.ndarray, recipe: ImageRecipe) -> Flags:
    """Whether each net trains on each row, drawn as for a committee on scores."""
    pulsars, others = int(is_pulsar.sum()), int((~is_pulsar).sum())
    if not pulsars or not others:
        raise UsageError(f"training needs both classes, not {pulsars:,} pulsars and {others:,} non-pulsars")
    pulsars_drawn = others_drawn = recipe.drawn
    if split := recipe.split:
        pulsars_needed, others_needed = split.pulsars + split.test_pulsars, split.non_pulsars + split.test_non_pulsars
        if pulsars < pulsars_needed or others < others_needed:
            raise UsageError(
                f"the recipe's split needs {pulsars_needed:,} pulsars and {others_needed:,} non-pulsars, "
                f"and there are {pulsars:,} and {others:,}"
            )
        pulsars_drawn, others_drawn = split.pulsars / pulsars, split.non_pulsars / others
    sampling = Recipe(seed=recipe.seed, nets=recipe.nets, pulsars_drawn=pulsars_drawn, non_pulsars_drawn=others_drawn)
    drawn = draw_samples(is_pulsar, groups, sampling)
    if not (drawn & is_pulsar).any(axis=1).all() or not (drawn & ~is_pulsar).any(axis=1).all():
        raise UsageError("too few different candidates: a net's sample lacks one of the classes")
    return drawn


def _test(
    committee: ImageCommittee, images: Images, is_pulsar: Flags, unseen: Flags, split: Split, seed: int
) -> list[dict[str, Any]]:
    """The paper's figures for each network, on a draw of candidates that it did not train on."""
    random = np.random.default_rng([seed, 3])
    figures = []
    for net, rows in enumerate(unseen):
        pulsars = random.permutation(np.flatnonzero(rows & is_pulsar))[: split.test_pulsars]
        others = random.permutation(np.flatnonzero(rows & ~is_pulsar))[: split.test_non_pulsars]
        found = (precise_sigmoid(committee.logits(images[pulsars])[:, net]) > YES_ABOVE).sum(axis=0)
        passed = (precise_sigmoid(committee.logits(images[others])[:, net]) > YES_ABOVE).sum(axis=0)
        for panel, hits, alarms in zip(committee.columns, found.tolist(), passed.tolist(), strict=True):
            figures.append(
                {
                    "net": net + 1,
                    "panel": panel,
                    "pulsars": len(pulsars),
                    "non_pulsars": len(others),
                    "f1": 2 * hits / max(len(pulsars) + hits + alarms, 1),
                    "recall": hits / max(len(pulsars), 1),
                    "precision": hits / max(hits + alarms, 1),
                }
            )
    return figures


def train_net(
    panels: Images,
    classes: tuple[Integers, Integers],
    recipe: ImageRecipe,
    net: int,
    checkpoint: Path | None,
    progress: bool,
) -> list[ResidualNet]:
    """Train one net's networks, one for each panel. They see the same batches, and each has a loss of its own.

    `classes` are the rows of the non-pulsars and of the pulsars. A step's batch and its augmentation depend
    on the seed and the step's number alone, so a training that resumes takes the steps that it would have.
    """
    path = checkpoint / f"net{net}-{_stamp(panels, classes, recipe)}.safetensors" if checkpoint else None
    device = torch.device(best_device())
    mixed = _has_bfloat16(device)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(_seed(recipe.seed, net))
        networks = [ResidualNet(ARCHITECTURES[recipe.network]) for _ in recipe.panels]
    module = nn.ModuleList(networks).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.Adam(module.parameters(), recipe.learning_rate, weight_decay=recipe.l2, fused=True)
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    half = recipe.batch_size // 2
    targets = torch.arange(2.0, device=device).repeat_interleave(half)
    steps = math.ceil(recipe.epochs * max(map(len, classes)) / half)
    done = restore_checkpoint(path, module, optimiser) if path else 0

    generator = torch.Generator(device)
    batches = _read_ahead(panels, balanced_rows(classes, half, (recipe.seed, net), range(done, steps)))
    saved_at = time.monotonic()
    title = f"net {net + 1} of {recipe.nets} on {device}"
    with tqdm(desc=title, total=steps, initial=done, unit="batch", disable=not progress) as bar:
        for step, batch in enumerate(batches, done):
            generator.manual_seed(_seed(recipe.seed, net, step))
            annealing = cosine_decay(step, steps) if recipe.anneal else 1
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
                save_checkpoint(path, module, optimiser, step + 1)
                saved_at = time.monotonic()
    return networks


def _has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has bfloat16, which nearly halves a step's time. Emulated, it is far slower than float32."""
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
    """The images of each batch, read from the disk while the one before it trains."""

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


def augment(images: Tensor, generator: torch.Generator) -> Tensor:
    """Standardised images, float[N, 1, 48, 48], flipped, shifted, partly zapped and with more noise.

    Each change leaves a pulsar a pulsar. Both classes get them alike, or the network would learn to recognise them.
    """
    count, device = len(images), images.device

    def uniform() -> Tensor:
        return torch.rand((count, 1, 1, 1), generator=generator, device=device)

    def happens(chance: float) -> Tensor:
        return uniform() < chance

    images = torch.where(happens(0.5), images.flip(2), images)

    columns = torch.arange(SIDE, device=device) - PULSE_COLUMN
    shift = happens(0.3) * ((5 * uniform()).long() - 2)
    columns = (torch.where(happens(0.5), -columns, columns) + PULSE_COLUMN + shift) % SIDE
    images = images.gather(3, columns.expand_as(images))

    rows = (torch.arange(SIDE, device=device)[:, None] + SIDE * uniform()) % SIDE
    live = (rows >= happens(0.2) * _MOST_ZAPPED * uniform()) & (images != 0).any(dim=3, keepdim=True)
    level = happens(0.3) * _MOST_NOISE * uniform()
    noise = torch.randn(images.shape, generator=generator, device=device)
    return (images + level * noise) * live / (1 + level**2).sqrt()


def save_checkpoint(path: Path, module: nn.Module, optimiser: torch.optim.Optimizer, steps: int) -> None:
    """Write the networks, Adam's moments and the number of steps taken, all or nothing."""
    tensors = {"steps": torch.tensor(steps), **module.state_dict()}
    for index, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"adam.{index}.{name}": moment for name, moment in moments.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as partial:
        partial.write_bytes(safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()}))


def restore_checkpoint(path: Path, module: nn.Module, optimiser: torch.optim.Optimizer) -> int:
    """Load a checkpoint. Returns the number of steps taken, which is 0 if there is no readable one."""
    try:
        tensors = safetensors.torch.load(path.read_bytes())
    except (FileNotFoundError, safetensors.SafetensorError):
        return 0
    module.load_state_dict({name: tensors[name] for name in module.state_dict()})
    for index, parameter in enumerate(module.parameters()):
        # Fused Adam needs each moment laid out in memory as its parameter is.
        optimiser.state[parameter] = {
            "exp_avg": torch.empty_like(parameter).copy_(tensors[f"adam.{index}.exp_avg"]),
            "exp_avg_sq": torch.empty_like(parameter).copy_(tensors[f"adam.{index}.exp_avg_sq"]),
            "step": tensors[f"adam.{index}.step"].to(parameter.device),
        }
    return int(tensors["steps"])
