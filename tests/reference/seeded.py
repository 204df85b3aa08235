"""Weights made from their own names: the bit-exact twin of models/src/loading/seeded.rs."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

TABLE_LENGTH = 1_048_573


@cache
def table() -> NDArray[np.float32]:
    """Uniform values of unit variance, from SplitMix64 seeded with zero."""
    steps = np.arange(1, TABLE_LENGTH + 1, dtype=np.uint64)
    bits = steps * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    signed = (bits >> np.uint64(40)).astype(np.float32) / np.float32(2**23) - 1
    return np.asarray(signed * np.sqrt(np.float32(3)), dtype=np.float32)


def offset(name: str) -> int:
    """Where a tensor starts in the table, by FNV-1a."""
    state = 0xCBF29CE484222325
    for byte in name.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return state % TABLE_LENGTH


def gain(name: str, shape: Sequence[int]) -> float:
    if ".conv2d" in name:
        return 2.0
    if name.endswith((".conv1.conv.weight", ".conv2.conv.weight")):
        return 0.5
    if len(shape) == 3 and shape[0] == 1:
        return 0.125
    return 1.0


def centre_and_scale(name: str, shape: Sequence[int]) -> tuple[float, float]:
    last = name.rsplit(".", 1)[-1]
    if last == "bias":
        return 0.0, 0.05
    if last in ("alpha", "beta"):
        return 0.0, 0.3
    if last in ("scale", "gamma"):
        return 0.5, 0.1
    if name.endswith("language_model.norm.weight"):
        return 0.0, 0.25
    if len(shape) < 2:
        return 1.0, 0.2
    if last != "weight" or (len(shape) == 2 and "embed" in name):
        return 0.0, 1.0
    return 0.0, gain(name, shape) / math.sqrt(math.prod(shape[1:]))


def values(name: str, shape: Sequence[int]) -> NDArray[np.float32]:
    """The tensor with this name and shape on disk. Each value is exact in bf16."""
    centre, scale = centre_and_scale(name, shape)
    entries = table()[(offset(name) + np.arange(math.prod(shape))) % TABLE_LENGTH]
    bits = (entries * np.float32(scale) + np.float32(centre)).view(np.uint32)
    nearest = (bits + np.uint32(0x8000)) & np.uint32(0xFFFF0000)
    return np.asarray(nearest.view(np.float32).reshape(shape), dtype=np.float32)
