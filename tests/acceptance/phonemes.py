"""Checks that Whisper understands Piper as well on the built-in phonemes as on espeak's.

BASELINE is a build with `--features espeak`. Each binary speaks every sentence once for
each seed, and BASELINE transcribes both, so only the phonemes differ.
"""

import argparse
import hashlib
import json
import random
from dataclasses import dataclass
from pathlib import Path

import jiwer
from harness import Tally, normalise, serve
from openai import OpenAI

MARGIN_POINTS = 0.5
RESAMPLES = 2000
SENTENCES = Path(__file__).with_name("names_and_rare_words.txt")


@dataclass(frozen=True)
class Trial:
    baseline: Path
    voice: str
    recogniser: str
    sentences: list[str]

    def hear(self, binary: Path, seed: int) -> list[str]:
        speaker = ("--asr=none", "--thinker=none", f"--talker={self.voice}")
        listener = (f"--asr={self.recogniser}", "--thinker=none", "--talker=none")
        with serve(binary, *speaker) as url, connect(url) as client:
            clips = [speak(client, sentence, seed) for sentence in self.sentences]
        with serve(self.baseline, *listener) as url, connect(url) as client:
            return [transcribe(client, clip) for clip in clips]

    def recall(self, binary: Path, seed: int, cache: Path) -> list[str]:
        """As `hear`, which runs only once for the same binary and settings."""
        key = hashlib.sha256(binary.read_bytes() + repr((self, seed)).encode())
        path = cache / f"{key.hexdigest()[:16]}.json"
        if not path.exists():
            cache.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(self.hear(binary, seed), indent=0))
        return list(json.loads(path.read_text()))


def connect(base_url: str) -> OpenAI:
    return OpenAI(base_url=base_url, api_key="unused", max_retries=0)


def speak(client: OpenAI, sentence: str, seed: int) -> bytes:
    return client.audio.speech.create(
        model="tts-1",
        voice="alloy",
        input=sentence,
        response_format="wav",
        extra_body={"seed": seed},
    ).read()


def transcribe(client: OpenAI, clip: bytes) -> str:
    create = client.audio.transcriptions.create
    return create(model="whisper-1", file=("clip.wav", clip), language="en").text


def word_errors(said: str, heard: str) -> int:
    counts = jiwer.process_words(normalise(said), normalise(heard))
    return counts.substitutions + counts.deletions + counts.insertions


def interval(differences: list[int]) -> tuple[int, int]:
    """Where 95% of their sums lie, when the sentences are drawn again."""
    draw = random.Random(0).choices
    sums = sorted(sum(draw(differences, k=len(differences))) for _ in range(RESAMPLES))
    return sums[RESAMPLES // 40], sums[-RESAMPLES // 40]


def check(trial: Trial, binary: Path, seeds: int, cache: Path, tally: Tally) -> None:
    def errors_by_sentence(speaker: Path) -> list[int]:
        takes = [trial.recall(speaker, seed, cache) for seed in range(1, seeds + 1)]
        return [
            sum(word_errors(said, take[index]) for take in takes)
            for index, said in enumerate(trial.sentences)
        ]

    espeak, built_in = errors_by_sentence(trial.baseline), errors_by_sentence(binary)
    words = seeds * sum(len(normalise(said).split()) for said in trial.sentences)
    low, high = interval([new - old for new, old in zip(built_in, espeak, strict=True)])
    tally.check(
        f"word errors in {words} words are within {MARGIN_POINTS} points of espeak's",
        100 * (sum(built_in) - sum(espeak)) / words <= MARGIN_POINTS,
        f"{sum(built_in) / words:.2%} against {sum(espeak) / words:.2%}; the difference"
        f" lies between {100 * low / words:+.1f} and {100 * high / words:+.1f} points",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the antiphon executable")
    parser.add_argument("baseline", type=Path, metavar="BASELINE")
    parser.add_argument("cache", type=Path, help="a folder to keep the transcripts in")
    parser.add_argument("--voice", default="en_US-ljspeech-medium")
    parser.add_argument("--asr", default="openai/whisper-base")
    parser.add_argument("--sentences", type=Path, default=SENTENCES)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    lines = options.sentences.read_text("utf-8").splitlines()
    sentences = [line for line in lines if line and not line.startswith("#")]
    trial = Trial(options.baseline, options.voice, options.asr, sentences)
    tally = Tally()
    with tally.section("the sentences are scored"):
        check(trial, options.binary, options.seeds, options.cache, tally)
    tally.finish()


if __name__ == "__main__":
    main()
