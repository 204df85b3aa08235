"""Checks that short, quiet, mixed and noisy speech is heard, and that no word is added.

FOLDER holds three others. cases/ has the recordings named below, digits/ has single
digits in files whose names start with the digit, and orders/ has a session.json whose
enums are the context that must stay out of all of them.
"""

import argparse
import base64
import io
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr
from harness import Tally, serve
from numpy.typing import NDArray
from openai import OpenAI
from websockets.sync.client import connect

Audio = NDArray[np.int16]

RATE = 24_000
MARGIN_POINTS = 3
DIGITS = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
# What each transcript must match, in lower case with no punctuation and with digits apart.
CASES = {
    "digit-two": "2",
    "digit-six": "6",
    "digit-eight": "8",
    "eight-zeros": r"\D+ 4( 0){8} 1 2",
    "english-spanish-english": "he could wait no longer .*cantidad de gente.* his belly .*",
    "loud-then-quiet": ".* tuesday morning please leave the parcel with my neighbou?r",
    "rumble": "he began a confused complaint against the wizard .* on the left .{20,}",
}


def load(path: Path) -> Audio:
    """With half a second of silence on each side, as a turn has."""
    samples, rate = soundfile.read(path, dtype="int16")
    return np.pad(soxr.resample(samples, rate, RATE), RATE // 2)


def words(text: str) -> list[str]:
    found = re.findall(r"\d|[^\W\d]+", text.lower())
    return [str(DIGITS.index(word)) if word in DIGITS else word for word in found]


def transcribe(base_url: str, clips: list[Audio]) -> list[list[str]]:
    heard = []
    with OpenAI(base_url=base_url, api_key="unused", max_retries=0) as client:
        for clip in clips:
            file = io.BytesIO()
            soundfile.write(file, clip, RATE, format="WAV")
            create = client.audio.transcriptions.create
            heard.append(words(create(model="whisper-1", file=file.getvalue()).text))
    return heard


def hear_in_calls(base_url: str, session: Path, clips: list[Audio]) -> list[list[str]]:
    settings = json.loads(session.read_bytes())
    settings["audio"] = {"input": {"turn_detection": None}}
    heard = []
    for clip in clips:
        with connect(base_url.replace("http", "ws", 1) + "/realtime") as socket:
            socket.send(json.dumps({"type": "session.update", "session": settings}))
            audio = base64.b64encode(clip.tobytes()).decode()
            append = {"type": "input_audio_buffer.append", "audio": audio}
            socket.send(json.dumps(append))
            socket.send(json.dumps({"type": "input_audio_buffer.commit"}))
            while "transcript" not in (event := json.loads(socket.recv(120))):
                if "error" in event:
                    raise RuntimeError(event["error"])
            heard.append(words(event["transcript"]))
    return heard


def check(binary: Path, folder: Path, tally: Tally) -> None:
    files = sorted((folder / "digits").glob("*.wav"))
    digits = [load(file) for file in files]
    cases = [load(folder / "cases" / f"{name}.flac") for name in CASES]
    session = folder / "orders" / "session.json"
    noise = np.random.default_rng(1).normal(0, 1000, 2 * RATE).astype(np.int16)
    others = [*digits, *cases, noise, np.zeros_like(noise)]

    def percent_right(heard: list[list[str]]) -> float:
        right = [text == [file.name[0]] for text, file in zip(heard, files)]
        return 100 * sum(right) / len(right)

    flags = ("--thinker=HuggingFaceTB/SmolLM2-135M-Instruct",)
    with serve(binary, *flags) as base_url:
        for (name, pattern), text in zip(CASES.items(), transcribe(base_url, cases)):
            tally.check(name, bool(re.fullmatch(pattern, " ".join(text))), text)
        plain = transcribe(base_url, others)
        in_calls = hear_in_calls(base_url, session, others)
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "full_window.toml")
        config.write_text("[asr]\nshort_window = false\n")
        with serve(binary, f"--config={config}", *flags) as base_url:
            reference = percent_right(transcribe(base_url, digits))

    for where, heard in [("uploads", plain), ("calls", in_calls)]:
        doubled = [text for text in heard[: len(files)] if len(set(text)) < len(text)]
        tally.check(f"no digit is doubled in {where}", not doubled, doubled)
        tally.check(
            f"{len(files)} digits in {where} are within {MARGIN_POINTS} points",
            percent_right(heard) >= reference - MARGIN_POINTS,
            f"{percent_right(heard):.1f}% right, {reference:.1f}% on the full window",
        )
    enums = re.findall(r'"enum": (\[.*?\])', session.read_text(encoding="utf-8"))
    context = {word for word in words(" ".join(enums)) if not word.isdigit()}
    added = [a for a, b in zip(in_calls, plain) if context & set(a) - set(b)]
    tally.check(f"{len(context)} words of context stay out", not added, added)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the antiphon executable")
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    tally = Tally()
    with tally.section("the recordings are scored"):
        check(arguments.binary, arguments.folder, tally)
    tally.finish()


if __name__ == "__main__":
    main()
