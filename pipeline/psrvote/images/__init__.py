"""The residual network: a second opinion from a candidate's two panels, each brought to 48×48.

Only training, and inference on a GPU, import torch.
"""
