"""Every check and benchmark for a real GPU, as steps of under ten minutes each.

They need no network. Run them in the order given, which has the most telling first.
Each writes STEP.json, and exits with 1 if a part failed. A missed target is no failure.
"""

import argparse
import importlib.util
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import parity
import recordings
from runner import BINARY, CONFIGS, HOME, SMALL, Record, Runner

PUBLISHED = {
    "omni": "Qwen3-Omni-30B-A3B-Instruct",
    "tts": "Qwen3-TTS-12Hz-1.7B-CustomVoice",
    "asr": "Qwen3-ASR-1.7B",
}
# On one H100: first audio at the median for one alone, and how many must not stall.
TARGETS = {"omni": (100, 32), "tts": (20, 64)}
TURNS = 3
# With its number in front it is 10 s of speech, at four frames for each byte.
TEXT = "The boats came home early."
# For the emulator, where a bucket takes seconds to capture.
SMALL_SETTINGS = 'turns.model = "none"\nthinker.prefill_chunk = 30\n'


def folder_of(runner: Runner, model: str) -> Path:
    return SMALL / model if runner.is_small else CONFIGS / PUBLISHED[model]


def settings(runner: Runner, at_once: int, more: str = "") -> list[str]:
    lines = f"max_batch = {at_once}\n" + SMALL_SETTINGS * runner.is_small + more
    return [runner.config(lines), "--random-weights"]


def bench(runner: Runner, record: Record, url: str, *flags: str) -> list[Record]:
    """Returns the runs. No two turns or requests in them send the same thing."""
    fixed = [f"--url={url}", "--distinct", "--streams=0", "--timeout=5m"]
    runner.run(record, BINARY, "bench", *fixed, *flags)
    return list(record["result"]["servers"][0]["runs"])


def questions(runner: Runner, count: int) -> str:
    folder = runner.new_folder()
    recordings.write_questions(SMALL / "omni/long.wav", folder, count)
    return f"--questions={folder}"


def judge(record: Record, model: str, first_audio_ms: float, stalled: int) -> None:
    target_ms, many = TARGETS[model]
    record["targets"] = {
        f"first audio within {target_ms} ms alone": first_audio_ms <= target_ms,
        f"no stall for {many}": stalled == 0,
    }
    record.update(first_audio_ms=first_audio_ms, stalled=stalled)
    print(record["targets"])


def check(runner: Runner) -> None:
    """Each kernel against the CPU in each precision, and its speed."""
    for precision in ("bf16", "int4", "fp8", "f32"):
        sizes = ["--max-batch=32", "--large"]
        if runner.is_small:
            sizes = [runner.config(SMALL_SETTINGS), "--max-batch=2"]
        timed = ["--bench"] * (precision != "f32")
        with runner.part(f"check in {precision}") as record:
            runner.run(
                record, BINARY, "check", f"--precision={precision}", *sizes, *timed
            )


def time_omni(runner: Runner, precision: str) -> None:
    many = 2 if runner.is_small else TARGETS["omni"][1]
    turns = 1 if runner.is_small else TURNS
    flags = ["--profile=qwen3-omni", f"--omni={folder_of(runner, 'omni')}"]
    flags += [f"--precision={precision}", f"--max-sessions={many}"]
    with runner.part(f"Qwen3-Omni in {precision}") as record:
        asked = questions(runner, (1 + many) * turns)
        with runner.serve(record, *flags, *settings(runner, many)) as url:
            callers = [f"--callers=1,{many}", f"--turns={turns}", "--commit", asked]
            callers += ["--reply-tokens=2", "--arrivals=0"] * runner.is_small
            alone, crowd = (
                run["calls"] for run in bench(runner, record, url, *callers)
            )
        judge(record, "omni", alone["first_audio_ms"]["p50"], crowd["stalled"])


def omni(runner: Runner) -> None:
    """Full-size Qwen3-Omni in bf16, for an 80 GB card, and in int4, for 48 GB."""
    for precision in ("bf16", "int4"):
        time_omni(runner, precision)


def time_tts(runner: Runner, name: str, more: str) -> None:
    many = 2 if runner.is_small else TARGETS["tts"][1]
    # Requests get half of the talker's slots.
    flags = ["--asr=none", "--thinker=none", f"--max-sessions={2 * many}"]
    flags += [f"--talker={folder_of(runner, 'tts')}", *settings(runner, many, more)]
    with runner.part(name) as record:
        with runner.serve(record, *flags) as url:
            load = ["--rest=speech", f"--concurrency=1,{many}"]
            load += (
                ["--text=Hi", "--requests=2"] if runner.is_small else [f"--text={TEXT}"]
            )
            alone, crowd = (
                run["requests"] for run in bench(runner, record, url, *load)
            )
        judge(record, "tts", alone["first_output_ms"]["p50"], crowd["stalled"])


def tts(runner: Runner) -> None:
    """Qwen3-TTS 1.7B, and again with each setting that only a card can judge."""
    time_tts(runner, "Qwen3-TTS", "")
    for key in ("cuda.prefer_cublas", "cuda.bf16_vocoder"):
        time_tts(runner, f"Qwen3-TTS with {key}", f"{key} = true\n")


def sanitize(runner: Runner) -> None:
    """NVIDIA's compute-sanitizer over `check`, if it is installed."""
    sanitizer, config = shutil.which("compute-sanitizer"), runner.config(SMALL_SETTINGS)
    for tool in ("memcheck", "racecheck"):
        # Its check runs the kernels of bf16 and f32 too.
        with runner.part(f"{tool} in int4") as record:
            if sanitizer is None:
                record.update(verdict="skipped", reason="no compute-sanitizer")
                continue
            under = [sanitizer, f"--tool={tool}", "--error-exitcode=1"]
            flags = ["--precision=int4", "--max-batch=2", config]
            runner.run(record, *under, BINARY, "check", *flags)


def baseline(runner: Runner) -> None:
    """The same shapes in PyTorch and transformers, if they are installed."""
    for model, (_, many) in TARGETS.items():
        with runner.part(f"{PUBLISHED[model]} in PyTorch") as record:
            if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
                record.update(verdict="skipped", reason="no torch or no transformers")
                continue
            script = [sys.executable, "-B", str(HOME / "baseline.py")]
            batch = f"--batch={2 if runner.is_small else many}"
            runner.run(record, *script, folder_of(runner, model), batch)


def rest(runner: Runner) -> None:
    """Qwen3-ASR 1.7B, and Qwen3-Omni in fp8."""
    many, requests = (2, 2) if runner.is_small else (64, 128)
    flags = ["--thinker=none", "--talker=none", f"--asr={folder_of(runner, 'asr')}"]
    with runner.part("Qwen3-ASR") as record:
        load = ["--rest=transcriptions", f"--concurrency=1,{many}"]
        load += [f"--requests={requests}", questions(runner, 2 * requests)]
        with runner.serve(record, *flags, *settings(runner, many)) as url:
            bench(runner, record, url, *load)
    time_omni(runner, "fp8")


STEPS: dict[str, Callable[[Runner], None]] = {
    "check": check,
    "omni": omni,
    "tts": tts,
    "parity": parity.step,
    "sanitize": sanitize,
    "baseline": baseline,
    "rest": rest,
}


def main() -> None:
    listed = "".join(f"\n  {name:10}{step.__doc__}" for name, step in STEPS.items())
    parser = argparse.ArgumentParser(
        prog="run",
        description=f"{__doc__}{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("step", choices=STEPS)
    parser.add_argument("--out", type=Path, default=Path(os.getenv("OUT", "results")))
    parser.add_argument("--small", action="store_true", help="sizes for the emulator")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    runner = Runner(options.out / f"{options.step}.json", options.small)
    with runner.scratch:
        STEPS[options.step](runner)
    sys.exit(any(record["verdict"] == "failed" for record in runner.records))


if __name__ == "__main__":
    main()
