"""Recordings for the steps, cut from those of the small checkpoints."""

import io
import random
import wave
from array import array
from pathlib import Path

RATE_HZ = 16_000
QUESTION_S = 3


def read(path: Path) -> "array[int]":
    with wave.open(str(path)) as file:
        return array("h", file.readframes(file.getnframes()))


def as_wav(samples: "array[int]") -> bytes:
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, RATE_HZ, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return buffer.getvalue()


def write_questions(source: Path, folder: Path, count: int) -> None:
    """Each starts elsewhere in the source, and has its own speed and level.

    So no two share an embedding, a cached prefix or their choice of experts.
    """
    speech, chance = read(source), random.Random(0)
    for number in range(count):
        start, speed = chance.randrange(len(speech)), chance.uniform(0.7, 1.4)
        level = chance.uniform(0.3, 1)
        places = (start + int(at * speed) for at in range(QUESTION_S * RATE_HZ))
        samples = array("h", (int(speech[at % len(speech)] * level) for at in places))
        (folder / f"{number:04}.wav").write_bytes(as_wav(samples))
