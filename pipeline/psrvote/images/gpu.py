"""Inference on an NVIDIA GPU, in half precision, through torch and cuDNN. Nothing is compiled."""

import os
import threading

import numpy as np
import torch
from torch import Tensor

from psrvote.arrays import Floats
from psrvote.images.architecture import Weights
from psrvote.images.cpu import CpuNet
from psrvote.images.network import standardise
from psrvote.images.panels import PULSE_COLUMN, SIDE, Images

BATCH = 512
"""Every batch is padded to this size, so that an image always meets the same cuDNN kernels."""

_TENSOR_CORE_CHANNELS = 8


class GpuNet:
    """One network, recorded as a CUDA graph. Raises `RuntimeError` on a GPU that cannot run it."""

    def __init__(self, weights: Weights) -> None:
        # The workers of a node spread over its GPUs.
        self._device = torch.device("cuda", os.getpid() % torch.cuda.device_count())
        self._architecture = weights.architecture
        self._lock = threading.Lock()
        stem = np.pad(weights.kernels[0], ((0, 0), (0, _TENSOR_CORE_CHANNELS - 1), (0, 0), (0, 0)))
        self._kernels = [
            self._tensor(kernel).half().contiguous(memory_format=torch.channels_last)
            for kernel in (stem, *weights.kernels[1:])
        ]
        self._biases = [self._tensor(bias).half() for bias in weights.biases]
        self._dense = self._tensor(weights.dense.transpose(1, 2, 0).ravel())
        self._dense_bias = weights.dense_bias
        self._images = torch.zeros((BATCH, SIDE, SIDE), dtype=torch.uint8, device=self._device)
        self._input = torch.zeros(
            (BATCH, SIDE, SIDE, _TENSOR_CORE_CHANNELS), dtype=torch.half, device=self._device
        ).permute(0, 3, 1, 2)
        with torch.cuda.device(self._device):
            self._forward()  # cuDNN must have chosen its kernels before they can be recorded.
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._logits = self._forward()

        # Half precision has given NaN on some cards (github.com/pytorch/pytorch/issues/58123).
        trial = np.random.default_rng(0).integers(40, 150, (16, SIDE, SIDE), np.uint8)
        trial[::2, :, PULSE_COLUMN] += 60
        if not np.allclose(self.logits(trial), CpuNet(weights).logits(trial), rtol=0.03, atol=0.1):
            raise RuntimeError("its logits differ from the CPU's")

    def logits(self, images: Images) -> Floats:
        """The logit of each of `images`, which are uint8[N, 48, 48]."""
        with self._lock, torch.cuda.device(self._device):
            logits = torch.empty(len(images), device=self._device)
            for start in range(0, len(images), BATCH):
                batch = torch.from_numpy(np.require(images[start : start + BATCH], np.uint8, ["C", "W"]))
                self._images[: len(batch)].copy_(batch, non_blocking=True)
                self._graph.replay()
                logits[start : start + BATCH] = self._logits[: len(batch)]
            return logits.cpu().numpy()

    def _tensor(self, array: Floats) -> Tensor:
        return torch.tensor(array, device=self._device)

    def _forward(self) -> Tensor:
        kept: dict[int, Tensor] = {}
        x = self._input
        x[:, :1] = standardise(self._images)
        layers = zip(self._architecture.layers, self._kernels, self._biases, strict=True)
        for index, (layer, kernel, bias) in enumerate(layers):
            geometry = [layer.stride] * 2, [layer.kernel // 2] * 2, [1, 1], 1
            if layer.skips:
                first, *others = (kept[skip] for skip in layer.skips)
                x = torch.cudnn_convolution_add_relu(x, kernel, sum(others, first), 1, bias, *geometry)
            else:
                x = torch.cudnn_convolution_relu(x, kernel, bias, *geometry)
            if index in self._architecture.skipped_from:
                kept[index] = x
        return x.permute(0, 2, 3, 1).flatten(1).float() @ self._dense + self._dense_bias
