"""SmolLM2-1.7B in llama.cpp's Q4_0. As a script, it prints that model's perplexity.

PEERS is the folder that stage_speed.py takes. The passages are those of the Rust test
perplexity_on_the_cpu: the first 16 of 256 tokens, each scored from its second token on.
"""

import argparse
import ctypes
import importlib
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
PASSAGES, PASSAGE_TOKENS = 16, 256


def folder(peers: Any) -> Path:
    """Holds the model, quantised once, under the name that peers.Thinker looks for."""
    place = Path(peers.ROOT) / "q4_0"
    file = place / f"{Path(MODEL).name}-q8_0.gguf"
    if file.exists():
        return place
    llama, hub = map(importlib.import_module, ("llama_cpp", "huggingface_hub"))
    patterns = ["*.json", "*.txt", "model.safetensors"]
    source = hub.snapshot_download(
        MODEL, allow_patterns=patterns, ignore_patterns="*/*"
    )
    converter = peers.ROOT / "llama/vendor/llama.cpp/convert_hf_to_gguf.py"
    place.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=place) as scratch:
        exact, rounded = Path(scratch, "bf16.gguf"), Path(scratch, "q4_0.gguf")
        flags = ["--outtype=bf16", f"--outfile={exact}"]
        subprocess.run([sys.executable, converter, source, *flags], check=True)
        settings = llama.llama_model_quantize_default_params()
        settings.ftype = llama.LLAMA_FTYPE_MOSTLY_Q4_0
        if llama.llama_model_quantize(
            bytes(exact), bytes(rounded), ctypes.byref(settings)
        ):
            raise RuntimeError(f"llama.cpp could not quantise {MODEL}")
        rounded.rename(file)
    return place


def thinker(peers: Any, streams: int, flash_attention: bool) -> Any:
    models, peers.MODELS = peers.MODELS, folder(peers)
    try:
        return peers.Thinker(Path(MODEL).name, streams, flash_attention)
    finally:
        peers.MODELS = models


def perplexity(model: Any, text: str) -> float:
    tokens, batch, surprisals = model.tokenize(text), model.batch, []
    for start in range(0, PASSAGES * PASSAGE_TOKENS, PASSAGE_TOKENS):
        passage = tokens[start : start + PASSAGE_TOKENS]
        model.forget(0)
        batch.set_batch(passage[:-1], n_past=0, logits_all=True)
        model.context.decode(batch)
        for row, token in enumerate(passage[1:]):
            pointer = model.context.get_logits_ith(row)
            logits = np.ctypeslib.as_array(pointer, (model.model.n_vocab(),))
            surprisals.append(np.log(np.exp(logits, dtype="d").sum()) - logits[token])
    return float(np.exp(np.mean(surprisals)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path)
    parser.add_argument("text", type=Path)
    options = parser.parse_args()
    sys.path.insert(0, str(options.peers))
    model = thinker(importlib.import_module("peers"), 1, False)
    print(f"Q4_0: perplexity {perplexity(model, options.text.read_text()):.3f}")


if __name__ == "__main__":
    main()
