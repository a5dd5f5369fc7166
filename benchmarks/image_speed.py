"""Inference of the residual network beside eager float32 PyTorch on the same weights.

Both start from uint8 images in the host's memory and end with logits there. PyTorch is given the batch size
that suits it best. The images are simulated. A GPU is measured too if there is one.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from psrvote.images.architecture import Weights
from psrvote.images.model import best_device, engine
from psrvote.images.network import ResidualNet, standardise
from psrvote.nets.loading import SHIPPED_IMAGES, load_model
from psrvote.store.chunk_files import read_panels, write_panels
from psrvote.training.images.simulated import simulated_examples

EAGER_BATCHES = {"cpu": (8, 16, 32, 128), "cuda": (128, 1024, 4096)}
TIMED_IMAGES = {"cpu": 1024, "cuda": 65_536}


@torch.inference_mode()
def eager(network, images, batch):
    device = network.dense.weight.device
    parts = torch.from_numpy(images).split(batch)
    return torch.cat([network(standardise(part.to(device))) for part in parts]).cpu().numpy()


def rates(contenders, images, repeats):
    """Median images a second. The contenders take turns, so that all meet the same machine."""
    seconds = {name: [] for name in contenders}
    for _ in range(1 + repeats):
        for name, logits in contenders.items():
            start = time.perf_counter()
            logits(images)
            seconds[name].append(time.perf_counter() - start)
    return {name: len(images) / np.median(times[1:]) for name, times in seconds.items()}


def stored_rate(model, panels, count, repeats):
    """Images a second from a chunk's stored panels to its probabilities, as the images job goes about it."""
    with tempfile.TemporaryDirectory() as folder:
        shard, rows = Path(folder, "shard"), np.arange(count)
        write_panels(shard, {row: panels[row % len(panels)].tobytes() for row in rows}, count)

        def job(_):
            stored = b"".join(read_panels(shard, rows, count).values())
            return model.outputs(np.frombuffer(stored, np.uint8).reshape(count, *panels.shape[1:]))

        return rates({"job": job}, range(2 * count), repeats)["job"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SHIPPED_IMAGES)
    parser.add_argument("--candidates", type=int, default=5000, help="on which decisions are compared")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    model = load_model(options.model)
    with tempfile.TemporaryDirectory() as folder:
        panels = np.array(simulated_examples(Path(folder), options.candidates, 77)[1])
    images = [np.ascontiguousarray(panels[:, index]) for index in range(2)]
    states = [model.state(0, panel) for panel in ("time", "frequency")]

    torch.set_num_threads(1)
    # The reference is true float32. The timed baseline keeps PyTorch's defaults, which allow TF32.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        networks = [ResidualNet.of(state).to(best_device()) for state in states]
        reference = np.concatenate([eager(*pair, 32) for pair in zip(networks, images, strict=True)])

    print("Images a second:\n")
    print(
        "| Device | psrvote | From stored panels | Eager (best batch) | Eager (128) | psrvote ÷ best eager "
        "| Same decision | RMS logit error |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for device in sorted({"cpu", best_device()}):
        engines = [engine(Weights.of(state), device) for state in states]
        logits = np.concatenate([each.logits(part) for each, part in zip(engines, images, strict=True)])
        network = ResidualNet.of(states[0]).to(device)
        contenders = {batch: partial(eager, network, batch=batch) for batch in EAGER_BATCHES[device]}
        timed = np.resize(images[0], (TIMED_IMAGES[device], *images[0].shape[1:]))
        rate = rates({"ours": engines[0].logits, **contenders}, timed, options.repeats)
        best = max(contenders, key=rate.get)
        stored = stored_rate(replace(model, device=device), panels, TIMED_IMAGES[device] // 2, options.repeats)
        same = (logits > 0) == (reference > 0)
        print(
            f"| {'one CPU core' if device == 'cpu' else torch.cuda.get_device_name()} | {rate['ours']:,.0f} "
            f"| {stored:,.0f} | {rate[best]:,.0f} ({best}) | {rate[128]:,.0f} "
            f"| {rate['ours'] / rate[best]:.1f} "
            f"| {same.mean():.3%} of {len(same):,} | {np.sqrt(np.mean((logits - reference) ** 2)):.4f} |"
        )


if __name__ == "__main__":
    main()
