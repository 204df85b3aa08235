"""Packs all that the steps need on a card into one archive of under 50 MB.

CONFIGS has a folder for each published model, named as it is, with its JSON files and
no weights. Needs numpy and strip:

    python tests/gpu/pack.py target/release/antiphon CONFIGS antiphon-gpu.tar.xz
"""

import argparse
import importlib
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from steps import PUBLISHED

HERE = Path(__file__).resolve().parent
REFERENCE = HERE.parent / "reference"
LIMIT_BYTES = 50_000_000
TOKENIZER = ["vocab.json", "merges.txt", "tokenizer_config.json", "chat_template.json"]

sys.path.append(str(REFERENCE))
seeded = importlib.import_module("seeded")


def write_weights(listing: Path) -> None:
    """The seeded tensors of a tensors.tsv, in bf16, as a safetensors file beside it."""
    header, data = {}, bytearray()
    for line in listing.read_text().splitlines()[1:]:
        name, sizes, _ = line.split("\t")
        shape, start = [int(size) for size in sizes.split(",")], len(data)
        data += (seeded.values(name, shape).view("u4") >> 16).astype("<u2").tobytes()
        offsets = [start, len(data)]
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    file = listing.with_name("model.safetensors")
    file.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_small_checkpoints(folder: Path) -> None:
    shutil.copytree(REFERENCE / "omni", folder / "omni")
    shutil.copy(REFERENCE / "question.wav", folder)
    for model in ("asr", "tts", "vl"):
        shutil.copytree(REFERENCE / "qwen3" / model, folder / model)
        for file in TOKENIZER:
            shutil.copy(REFERENCE / "omni" / file, folder / model)
    for listing in folder.rglob("tensors.tsv"):
        write_weights(listing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("binary", "configs", "archive"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home, unneeded = Path(scratch) / "antiphon-gpu", ["__pycache__", "pack.py"]
        shutil.copytree(HERE, home, ignore=shutil.ignore_patterns(*unneeded))
        subprocess.run(["strip", "-o", home / "antiphon", options.binary], check=True)
        shutil.copytree(HERE.parents[1] / "kernels/cu", home / "cu")
        for model in PUBLISHED.values():
            (options.configs / model / "config.json").stat()
            for file in (options.configs / model).rglob("*config.json"):
                copy = home / "configs" / file.relative_to(options.configs)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        write_small_checkpoints(home / "small")
        with tarfile.open(options.archive, "w:xz", preset=2) as archive:
            archive.add(home, home.name)
    size = options.archive.stat().st_size
    print(f"{options.archive}: {size / 1e6:.1f} MB")
    sys.exit(size >= LIMIT_BYTES)


if __name__ == "__main__":
    main()
