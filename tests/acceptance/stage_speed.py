"""Times each stage over Antiphon's sockets against its fastest peer in process.

PEERS is a folder with peers.py, which wraps CTranslate2, llama.cpp and onnxruntime.
Run this with the Python that has those, on an idle machine. The two sides alternate,
since a machine's speed drifts. With --intelligibility, Whisper listens to both voices.
With --int4, SmolLM2-1.7B races llama.cpp's Q4_0, and then itself in int8.
"""

import argparse
import importlib
import io
import itertools
import json
import re
import statistics
import subprocess
import sys
import time
import wave
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import Request, urlopen

import numpy as np
import q4_0
from harness import normalise, serve

QUESTION = "Would you tell me which river runs through the middle of Paris?"
SENTENCE = (
    "On the last day of the holiday we walked along the cliffs in the morning, "
    "ate our sandwiches beside the old lighthouse, and watched the boats come home "
    "until the rain drove us indoors."
)
PROMPT_TOKENS, DECODED_TOKENS, STREAMS = 128, 32, 8
WIRE_RATE = 24_000
# What a step of SmolLM2-360M reads in int8: its weights with their scales, and 144 tokens of its KV cache.
STEP_GB = (361_758_720 * 66 / 64 + 144 * 40_960) / 1e9
# Long enough for either side's idle threads to stop spinning.
REST_S = 0.15
HEADING = f"{'in a second':<36}{'Antiphon':>10}{'peer':>10}{'ratio':>8}"

# Does the work once, and gives its amount and the seconds that it took.
Work = Callable[[], tuple[float, float]]


class Contest(NamedTuple):
    name: str
    ours: Work
    # The peer's best setting counts.
    theirs: list[Work]


def timed(work: Callable[[], float]) -> Work:
    def run() -> tuple[float, float]:
        start = time.perf_counter()
        return work(), time.perf_counter() - start

    return run


class Antiphon:
    def __init__(self, url: str) -> None:
        self.url = url

    def post(self, route: str, body: bytes, kind: str = "application/json") -> bytes:
        request = Request(f"{self.url}/{route}", body, {"Content-Type": kind})
        with urlopen(request) as response:
            return bytes(response.read())

    def speak(self, text: str, **settings: int) -> bytes:
        request = {"input": text, "response_format": "pcm", **settings}
        return self.post("audio/speech", json.dumps(request).encode())

    def transcribe(self, wav: bytes) -> str:
        head = b'--edge\r\nContent-Disposition: form-data; name="file"\r\n\r\n'
        form = head + wav + b"\r\n--edge--\r\n"
        kind = "multipart/form-data; boundary=edge"
        return str(json.loads(self.post("audio/transcriptions", form, kind))["text"])

    def chat(self, prompt: str, tokens: int) -> Any:
        messages = [{"role": "system", "content": prompt}]
        request = {"messages": messages, "max_tokens": tokens, "ignore_eos": True}
        answer = self.post("chat/completions", json.dumps(request).encode())
        return json.loads(answer)["usage"]


def transcription(peers: Any, server: Antiphon) -> Iterator[Contest]:
    listener, clip = peers.Listener("whisper-base"), peers.Talker().clip(QUESTION)
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, peers.RATE, 0, "NONE", ""))
        writer.writeframes((clip.clip(-1, 1) * 32_767).astype("<i2").tobytes())

    def clips(heard: str) -> float:
        if normalise(heard) != normalise(QUESTION):
            raise RuntimeError(f"a wrong transcript is other work: {heard}")
        return 1

    short_window = peers.Context(2, 0, 250)
    yield Contest(
        f"clips of {len(clip) / peers.RATE:.1f} s transcribed",
        timed(lambda: clips(server.transcribe(file.getvalue()))),
        [timed(lambda: clips(listener.transcribe([clip], short_window)[0]))],
    )


def speech(peers: Any, server: Antiphon) -> Iterator[Contest]:
    talker = peers.Talker(noise=True)
    yield Contest(
        "seconds of a long sentence spoken",
        timed(lambda: len(server.speak(SENTENCE)) / 2 / WIRE_RATE),
        [timed(lambda: len(talker.speak(SENTENCE)) / talker.rate)],
    )


class Thinking:
    """Prefill and decoding over a server's sockets."""

    numbers = itertools.count(1000)

    def __init__(self, server: Antiphon, thinker: Any) -> None:
        self.server, self.pool = server, ThreadPoolExecutor(STREAMS)
        self.tokens = (thinker.tokenize(SENTENCE) * 8)[:PROMPT_TOKENS]
        self.story = thinker.model.detokenize(self.tokens[:-13]).decode()

    def prefill(self) -> float:
        usage = self.server.chat(f"{next(self.numbers)} {self.story}", 1)
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        return float(usage["prompt_tokens"] - cached)

    def decoding(self, streams: int) -> Work:
        prompts = [f"{next(self.numbers)} {self.story}" for _ in range(streams)]

        def decode(count: int) -> float:
            usages = self.pool.map(lambda text: self.server.chat(text, count), prompts)
            return sum(usage["completion_tokens"] for usage in usages)

        def run() -> tuple[float, float]:
            decode(1)
            # The cache keeps whole pages, so even one token pays for some prefill.
            few, base = timed(lambda: decode(1))()
            many, seconds = timed(lambda: decode(1 + DECODED_TOKENS))()
            return many - few, seconds - base

        return run


def thinking(peers: Any, server: Antiphon) -> Iterator[Contest]:
    thinkers = [peers.Thinker(peers.LLMS[1], STREAMS, flash) for flash in (False, True)]
    ours = Thinking(server, thinkers[0])
    yield from against_llama_cpp(ours, thinkers)
    one_stream = ours.decoding(1)

    def our_reading() -> tuple[float, float]:
        tokens, seconds = one_stream()
        return tokens * STEP_GB, seconds

    yield Contest("GB read, against the roofline", our_reading, [roofline(peers)])


def roofline(peers: Any) -> Work:
    """The best rate at which the peers' roofline.c reads 2 GB."""
    source, program = (
        Path(peers.__file__).with_name("roofline.c"),
        peers.ROOT / "roofline",
    )
    flags = ["-O2", "-mavx2", "-mfma", "-pthread"]
    subprocess.run(["cc", *flags, source, "-o", program], check=True)

    def run() -> tuple[float, float]:
        report = subprocess.check_output([program, str(peers.THREADS)], text=True)
        return max(map(float, re.findall(r"2000 MB.* ([\d.]+) GB/s", report))), 1

    return run


def int4(peers: Any, binary: Path, rounds: int) -> None:
    thinkers = [q4_0.thinker(peers, STREAMS, flash) for flash in (False, True)]
    flags = ["--device=cpu", f"--thinker={q4_0.MODEL}", "--asr=none", "--talker=none"]
    with (
        serve(binary, *flags, "--precision=int4") as url,
        serve(binary, *flags, "--precision=int8") as int8_url,
    ):
        ours, int8 = (Thinking(Antiphon(it), thinkers[0]) for it in (url, int8_url))
        for contest in against_llama_cpp(ours, thinkers):
            race(contest, rounds)
        name = "tokens decoded, against int8"
        race(Contest(name, ours.decoding(1), [int8.decoding(1)]), rounds)


def against_llama_cpp(ours: Thinking, thinkers: list[Any]) -> Iterator[Contest]:
    tokens = ours.tokens

    def their_prefill(thinker: Any) -> float:
        thinker.forget(0)
        thinker.step([tokens], 0)
        return PROMPT_TOKENS

    def their_decoding(thinker: Any, streams: int) -> Work:
        def decode() -> float:
            latest, steps = tokens[:streams], DECODED_TOKENS // 4
            for place in range(PROMPT_TOKENS, PROMPT_TOKENS + steps):
                latest = thinker.step([[token] for token in latest], place)
            return streams * steps

        def run() -> tuple[float, float]:
            thinker.forget(PROMPT_TOKENS)
            for stream in range(1, streams):
                thinker.context.kv_cache_seq_cp(0, stream, -1, -1)
            return timed(decode)()

        return run

    prefills = [timed(partial(their_prefill, thinker)) for thinker in thinkers]
    yield Contest("tokens prefilled", timed(ours.prefill), prefills)
    for streams in (1, STREAMS):
        yield Contest(
            f"tokens decoded, {streams} at once",
            ours.decoding(streams),
            [their_decoding(thinker, streams) for thinker in thinkers],
        )


def race(contest: Contest, rounds: int) -> None:
    def rate(work: Work) -> float:
        time.sleep(REST_S)
        return max(amount / seconds for amount, seconds in (work(), work()))

    rates = [
        (rate(contest.ours), max(map(rate, contest.theirs))) for _ in range(rounds)
    ]
    ours, theirs = map(statistics.median, zip(*rates, strict=True))
    print(
        f"{contest.name:<36}{ours:>10.1f}{theirs:>10.1f}{ours / theirs:>8.2f}",
        flush=True,
    )


def intelligibility(peers: Any, server: Antiphon, sentences: list[str]) -> None:
    jiwer, soxr = map(importlib.import_module, ("jiwer", "soxr"))
    listener, talker = peers.Listener("whisper-base"), peers.Talker(noise=True)

    def ours(text: str) -> Any:
        samples = np.frombuffer(server.speak(text), "<i2").astype("f") / 32_768
        return soxr.resample(samples, WIRE_RATE, peers.RATE)

    for name, voice in (("Antiphon", ours), ("Piper", talker.clip)):
        window = peers.Context(2, 15)
        heard = [listener.transcribe([voice(text)], window)[0] for text in sentences]
        errors = jiwer.wer([*map(normalise, sentences)], [*map(normalise, heard)])
        print(f"{name}: {errors:.1%} word errors in {len(sentences)} sentences")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("peers", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=("transcription", "speech", "thinking"))
    parser.add_argument("--intelligibility", type=Path, help="sentences, one a line")
    parser.add_argument("--int4", action="store_true")
    options = parser.parse_args()
    sys.path.insert(0, str(options.peers))
    peers = importlib.import_module("peers")
    if options.int4:
        print(HEADING)
        return int4(peers, options.binary, options.rounds)
    with serve(options.binary, "--device=cpu") as url:
        server = Antiphon(url)
        if options.intelligibility:
            lines = options.intelligibility.read_text().splitlines()
            intelligibility(peers, server, [line for line in lines if line])
            return
        print(HEADING)
        for stage in (transcription, speech, thinking):
            if options.only in (None, stage.__name__):
                for contest in stage(peers, server):
                    race(contest, options.rounds)


if __name__ == "__main__":
    main()
