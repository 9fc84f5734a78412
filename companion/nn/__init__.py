"""Pooling layers as ordinary PyTorch modules: tensors in, tensors out.

Each takes descriptors `[B, N, D]` or a map `[B, D, H, W]`, and each pooling takes `weights`
`[B, N]` that sum to one (`None` is uniform). Under autocast the output is float32.
`NetVLAD` and `AttentionMaps` have hand-written backward passes, so their second derivatives go
through `torch.func`, all of whose transforms work on every layer.
"""

from companion.nn.attention import AttentionMaps, token_attention
from companion.nn.average import AveragePool
from companion.nn.bilinear import BilinearPool
from companion.nn.compact import RandomMaclaurin, TensorSketch
from companion.nn.descriptors import as_descriptors
from companion.nn.fisher import FisherVector
from companion.nn.lowrank import LowRankBilinear, frobenius_hinge
from companion.nn.normalize import signed_sqrt
from companion.nn.second_order import gram, matrix_sqrt
from companion.nn.vlad import NetBoW, NetVLAD

__all__ = [
    "AttentionMaps",
    "AveragePool",
    "BilinearPool",
    "FisherVector",
    "LowRankBilinear",
    "NetBoW",
    "NetVLAD",
    "RandomMaclaurin",
    "TensorSketch",
    "as_descriptors",
    "frobenius_hinge",
    "gram",
    "matrix_sqrt",
    "signed_sqrt",
    "token_attention",
]
