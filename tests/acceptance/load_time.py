"""Measures the host's share of loading weights onto a GPU, beside another build's.

The emulator's card is set to do none of its work, so the CPU time of loading is all the
host's. A small model's is taken from a large one's, which leaves the cost of each
gigabyte. The files are in the page cache. It needs Linux and g++, and downloads 3.7 GB:

    python tests/acceptance/load_time.py target/release/antiphon OLDER_BINARY

It exits with 1 unless the first takes at most a fifth of the second's time.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

EMULATOR = Path(__file__).resolve().parents[2] / "kernels/emulator/run"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GIGABYTES_APART = 2 * (1_711_376_384 - 134_515_008) / 1e9
TARGET = 0.2


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def loading_seconds(binary: Path, model: str) -> float:
    env = {k: v for k, v in os.environ.items() if not k.startswith("ANTIPHON_")}
    env |= {"EMULATED_GPU_IDLE": "1", "EMULATED_GPU_MEMORY": str(16 << 30)}
    flags = ["--host=127.0.0.1", "--port=0", "--device=cuda", f"--thinker={model}"]
    flags += ["--asr=none", "--talker=none", "--max-batch=1", "--max-sessions=1"]
    command = [str(EMULATOR), str(binary), "serve", *flags]
    with subprocess.Popen(
        command, env=env, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            began, line = 0.0, ""
            for line in server.stderr or []:
                if "loading the thinker" in line:
                    began = cpu_seconds(server.pid)
                if "the thinker's cache holds" in line:
                    return cpu_seconds(server.pid) - began
            raise RuntimeError(f"{model} did not load: {line}")
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, nargs=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    def per_gigabyte(binary: Path) -> float:
        large, small = (loading_seconds(binary, model) for model in (LARGE, SMALL))
        return (large - small) / GIGABYTES_APART

    # The first round downloads, compiles the kernels and fills the page cache.
    rounds = [
        list(map(per_gigabyte, options.binaries)) for _ in range(1 + options.rounds)
    ]
    own, other = map(statistics.median, zip(*rounds[1:], strict=True))
    print(f"{own:.3f} CPU seconds a gigabyte, against {other:.3f}: {own / other:.2f}")
    sys.exit(own / other > TARGET)


if __name__ == "__main__":
    main()
