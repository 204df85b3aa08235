"""Checks that dictation stays one turn, and which sounds interrupt a reply.

FOLDER holds cases/, with the recordings named below, digits/, whose files are named
DIGIT_SPEAKER_TAKE.wav, and clinic.json, whose `single_turns` are lines with pauses.
It also prints how soon "stop, wait" interrupts, which is a time and so is not checked.
"""

import argparse
import base64
import json
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from harness import Tally, serve
from numpy.typing import NDArray
from openai import OpenAI
from websockets.sync.client import ClientConnection, connect

Audio = NDArray[np.int16]
Json = dict[str, Any]

RATE = 24_000
PACKET_S = 0.02
VOICES = ["en_US-ljspeech-medium", "en_US-john-medium"]
STARTED = "input_audio_buffer.speech_started"
STORY = "Tell me a very long story about a lighthouse keeper."


def silence(seconds: float) -> Audio:
    return np.zeros(int(seconds * RATE), np.int16)


def load(path: Path) -> Audio:
    samples, rate = soundfile.read(path, dtype="int16")
    return np.asarray(soxr.resample(samples, rate, RATE), np.int16)


def spoken(base_url: str, line: str, voice: str, seed: int = 1) -> Audio:
    """Starts and ends with its speech. `|0.5|` in the line is a pause, in seconds."""
    parts = []
    with OpenAI(base_url=base_url, api_key="unused", max_retries=0) as client:
        for index, part in enumerate(line.split("|")):
            if index % 2:
                parts.append(silence(float(part)))
                continue
            speech = client.audio.speech.create(
                model="tts-1",
                voice=voice,
                input=part,
                response_format="pcm",
                extra_body={"seed": seed},
            )
            samples = np.frombuffer(speech.content, np.int16)
            loud = np.flatnonzero(abs(samples) > 0.02 * abs(samples).max())
            parts.append(samples[loud[0] : loud[-1]])
    return np.concatenate(parts)


def send(socket: ClientConnection, kind: str, **fields: object) -> None:
    socket.send(json.dumps({"type": kind, **fields}))


def append(socket: ClientConnection, audio: Audio) -> None:
    encoded = base64.b64encode(audio.tobytes()).decode()
    send(socket, "input_audio_buffer.append", audio=encoded)


def receive(socket: ClientConnection, patience_s: float = 120) -> Json:
    event: Json = json.loads(socket.recv(patience_s))
    if event["type"] == "error":
        raise RuntimeError(event["error"])
    return event


@contextmanager
def call(base_url: str, **detection: object) -> Iterator[ClientConnection]:
    with connect(base_url.replace("http", "ws", 1) + "/realtime") as socket:
        session = {"audio": {"input": {"turn_detection": detection}}}
        send(socket, "session.update", session=session)
        yield socket


def waits_ms(base_url: str, audio: Audio) -> list[int]:
    """When semantic_vad ends each turn, counted from the end of the audio."""
    ends = []
    with call(base_url, type="semantic_vad", create_response=False) as socket:
        append(socket, np.concatenate([silence(0.5), audio, silence(5)]))
        send(socket, "input_audio_buffer.clear")
        while (event := receive(socket))["type"] != "input_audio_buffer.cleared":
            if event["type"] == "input_audio_buffer.speech_stopped":
                ends.append(event["audio_end_ms"] - 500 - len(audio) * 1000 // RATE)
    return ends


def telephone_number(folder: Path, speaker: str, chance: random.Random) -> Audio:
    """Ten digits in groups of three, three and four, with 0.9 s between the groups."""
    parts = []
    for index in range(10):
        digit = chance.randrange(2 if index == 0 else 0, 10)
        takes = sorted(folder.glob(f"{digit}_{speaker}_*.wav"))
        parts += [silence(0.9 if index in (3, 6) else 0.08), load(chance.choice(takes))]
    return np.concatenate(parts)


def interruption_ms(base_url: str, sound: Audio) -> float | None:
    """From the start of a sound, 2 s into a reply, to speech_started if that comes."""
    with call(base_url, type="server_vad") as socket:
        content = [{"type": "input_text", "text": STORY}]
        item = {"type": "message", "role": "user", "content": content}
        send(socket, "conversation.item.create", item=item)
        send(socket, "response.create", response={"instructions": "Tell stories."})
        while receive(socket)["type"] != "response.output_audio.delta":
            pass
        audio, began = np.concatenate([silence(2), sound, silence(1.5)]), time.time()
        size = int(PACKET_S * RATE)
        for start in range(0, len(audio), size):
            # A microphone has a packet only once all of it has been said.
            while (left := began + (start + size) / RATE - time.time()) > 0:
                try:
                    if receive(socket, left)["type"] == STARTED:
                        return (time.time() - began - 2) * 1000
                except TimeoutError:
                    break
            append(socket, audio[start : start + size])
    return None


def check_dictation(base_url: str, folder: Path, seed: int, tally: Tally) -> None:
    cases = ["phone-number", "spelled-name"]
    turns = {name: load(folder / "cases" / f"{name}.flac") for name in cases}
    lines = json.loads((folder / "clinic.json").read_bytes())["single_turns"]
    turns |= {name: spoken(base_url, line, VOICES[1]) for name, line in lines.items()}
    for name, audio in turns.items():
        waits = waits_ms(base_url, audio)
        tally.check(f"{name} is one turn", len(waits) == 1, f"ended at {waits} ms")

    digits, chance = folder / "digits", random.Random(seed)
    speakers = {file.name.split("_")[1] for file in digits.glob("*.wav")}
    numbers = {s: telephone_number(digits, s, chance) for s in sorted(speakers)}
    ends = {name: waits_ms(base_url, audio) for name, audio in numbers.items()}
    whole = sum(len(waits) == 1 for waits in ends.values())
    rule = "ten digits are one turn for all voices but one"
    tally.check(rule, whole >= len(speakers) - 1, ends)


def check_barge_in(base_url: str, folder: Path, rounds: int, tally: Tally) -> None:
    delay = interruption_ms(base_url, load(folder / "cases" / "uh-huh.flac"))
    tally.check("uh-huh does not interrupt", delay is None)
    delays = [
        interruption_ms(base_url, spoken(base_url, "Stop, wait.", voice, seed))
        for seed in range(rounds)
        for voice in VOICES
    ]
    obeyed = [round(delay) for delay in delays if delay is not None]
    seen = f"after {obeyed} ms, median {statistics.median(obeyed or [0]):.0f}"
    tally.check("stop, wait interrupts", len(obeyed) == len(delays), seen)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the antiphon executable")
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--seed", type=int, default=1, help="chooses the digits")
    parser.add_argument("--rounds", type=int, default=1, help="of interruptions")
    arguments, tally = parser.parse_args(), Tally()
    with serve(arguments.binary, f"--voices={VOICES[1]}") as base_url:
        with tally.section("dictation is heard out"):
            check_dictation(base_url, arguments.folder, arguments.seed, tally)
        with tally.section("sounds over a reply are judged"):
            check_barge_in(base_url, arguments.folder, arguments.rounds, tally)
    tally.finish()


if __name__ == "__main__":
    main()
