"""Writes recordings and transformers' Mimi codes for them, for an ignored Rust test.

Needs transformers 5, which applies Mimi's sliding window, soundfile and soxr:

    python tests/reference/make_mimi.py mimi.safetensors RECORDING...
    MIMI_REFERENCE=$PWD/mimi.safetensors cargo test --release -p antiphon-models \\
        mimi -- --ignored --nocapture

The file has NAME.samples, the first 30 s at 24 kHz, and NAME.codes, [frames, codebooks].
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
from safetensors.numpy import save_file
from transformers import MimiModel

RATE_HZ = 24_000
LONGEST_S = 30


def main() -> None:
    torch.set_grad_enabled(False)
    model = MimiModel.from_pretrained("kyutai/mimi", dtype=torch.float32)
    output, *recordings = map(Path, sys.argv[1:])
    tensors = {}
    for path in recordings:
        channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
        samples = soxr.resample(channels.mean(1), rate, RATE_HZ)[: LONGEST_S * RATE_HZ]
        codes = model.encode(torch.from_numpy(samples)[None, None]).audio_codes[0].T
        tensors[f"{path.stem}.samples"] = samples
        tensors[f"{path.stem}.codes"] = np.ascontiguousarray(codes.numpy(), np.uint32)
    save_file(tensors, output)


if __name__ == "__main__":
    main()
