"""Measures what a heavy client costs a normal caller: fairness.py BINARY [--only NAME]

The caller asks spoken questions in real time, alone and then beside each heavy client, which runs
in a process of its own. First audio is timed at the client, from the last sample of speech. It
needs Linux, and a machine with nothing else to do.
"""

import argparse
import asyncio
import base64
import io
import json
import multiprocessing
import os
import socket
import statistics
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import soundfile
import soxr
from harness import Tally, start
from websockets.asyncio.client import ClientConnection, connect
from websockets.frames import Frame, Opcode

Json = dict[str, Any]
PACKET_S = 0.02
PACKET_BYTES = 960
MOST_RATIO = 1.5
MOST_NOISE_MS = 1.5
MOST_CROWDED_MS = 2000
CROWD = 500
G711 = {"audio": {"input": {"format": {"type": "audio/pcmu"}}}}
QUESTIONS = [
    "What is the capital of France?",
    "How many legs does a spider have?",
    "Which planet is closest to the sun?",
    "What colour is a ripe banana?",
    "Where do penguins live?",
]


def event(kind: str, **fields: object) -> str:
    return json.dumps({"type": kind, **fields})


def append(audio: bytes) -> str:
    return event("input_audio_buffer.append", audio=base64.b64encode(audio).decode())


def dial(url: str) -> connect:
    address = url.replace("http", "ws", 1) + "/realtime"
    return connect(address, max_size=None, ping_interval=None, compression=None)


async def until(call: ClientConnection, kind: str) -> Json:
    while (received := json.loads(await call.recv()))["type"] != kind:
        if received["type"] == "error":
            raise RuntimeError(received)
    return dict(received)


def say(url: str, text: str) -> bytes:
    request = {"input": text, "response_format": "pcm", "seed": 1}
    speech = httpx.post(f"{url}/audio/speech", json=request, timeout=600).content
    samples = np.frombuffer(speech, np.int16)
    return samples[: np.flatnonzero(np.abs(samples) > 500)[-1]].tobytes()


def line_noise(seconds: int) -> bytes:
    """Hiss at about -55 dBFS, in the lowest codes of mu-law."""
    steps = np.random.default_rng(1).normal(0, 7, seconds * 8000).round()
    codes = np.where(steps < 0, 0x7F, 0xFF) - np.minimum(np.abs(steps), 15)
    return codes.astype(np.uint8).tobytes()


async def first_audio_ms(url: str, question: bytes) -> float:
    async with dial(url) as call:
        audio, began = question + bytes(PACKET_BYTES * 1500), time.monotonic()

        async def speak() -> None:
            for number, at in enumerate(range(0, len(audio), PACKET_BYTES), 1):
                await asyncio.sleep(began + number * PACKET_S - time.monotonic())
                await call.send(append(audio[at : at + PACKET_BYTES]))

        speaking = asyncio.create_task(speak())
        try:
            await asyncio.wait_for(until(call, "response.output_audio.delta"), 30)
        except TimeoutError:
            return float("inf")
        finally:
            speaking.cancel()
        spoken_s = len(question) / PACKET_BYTES * PACKET_S
        return (time.monotonic() - began - spoken_s) * 1000


def message(text: str) -> Json:
    return {"type": "message", "role": "user", "content": text}


async def responses(url: str, at_once: int = 8, conversation: str = "none") -> None:
    async with dial(url) as call:
        for number in range(10**9):
            if number >= at_once:
                await until(call, "response.done")
            response = {
                "conversation": conversation,
                "output_modalities": ["text"],
                "max_output_tokens": 16,
                "input": [message(f"{number}. " + "Sum this up, please. " * 30)],
            }
            await call.send(event("response.create", response=response))


async def long_appends(url: str, audio: bytes) -> None:
    text = append(audio)

    async def one() -> None:
        while True:
            async with dial(url) as call:
                await call.send(event("session.update", session=G711))
                await call.send(text)
                await call.send(event("input_audio_buffer.clear"))
                await until(call, "input_audio_buffer.cleared")

    await asyncio.gather(*(one() for _ in range(4)))


async def long_appends_of_speech(url: str) -> None:
    speech = np.frombuffer(say(url, QUESTIONS[0]), np.int16) / 32768
    encoded = io.BytesIO()
    soundfile.write(
        encoded, soxr.resample(speech, 24_000, 8000), 8000, "ULAW", format="RAW"
    )
    await long_appends(url, ((encoded.getvalue() + line_noise(1)) * 300)[: 590 * 8000])


async def unpunctuated_text(url: str) -> None:
    async with httpx.AsyncClient(timeout=600) as http:
        while True:
            for text in ["語言" * 2048, "and then some more " * 215]:
                request = {"input": text, "response_format": "pcm"}
                await http.post(f"{url}/audio/speech", json=request)


async def session_updates(url: str) -> None:
    fields = {
        f"field_{number}": {"enum": [f"value {number}", "no"]} for number in range(22)
    }
    schema = {"type": "object", "properties": fields}
    tool = {
        "type": "function",
        "description": "Does a thing. " * 300,
        "parameters": schema,
    }
    tools = [tool | {"name": f"tool_{number}"} for number in range(128)]
    async with dial(url) as call:
        await call.send(event("session.update", session={"tools": tools}))
        while True:
            await call.recv(decode=False)
            await call.send(event("session.update", session={"instructions": "Hi."}))


async def items(url: str) -> None:
    async with dial(url) as call:
        while True:
            for _ in range(100):
                await call.send(event("conversation.item.create", item=message("Hi.")))
            for _ in range(200):
                await call.recv()


async def live_transcription(url: str) -> None:
    turn = say(url, "and then we went on to the next town " * 12) + bytes(48_000)
    async with dial(url) as call:
        await call.send(event("session.update", session={"type": "transcription"}))
        while True:
            for at in range(0, len(turn), 5 * PACKET_BYTES):
                await call.send(append(turn[at : at + 5 * PACKET_BYTES]))
                await asyncio.sleep(5 * PACKET_S)
            await until(call, "conversation.item.input_audio_transcription.completed")


async def held_silence(url: str) -> None:
    async with dial(url) as call:
        await call.send(event("session.update", session=G711))
        await call.send(event("session.update", session={"turn_detection": None}))
        while True:
            await call.send(append(b"\xff" * 590 * 8000))
            await call.send(event("input_audio_buffer.clear"))
            await until(call, "input_audio_buffer.cleared")


def crowd(url: str, calls: int, packet_ms: int) -> None:
    """Streams line noise in real time. Its frames are made beforehand, to leave the cores free."""

    def frame(text: str) -> bytes:
        return Frame(Opcode.TEXT, text.encode()).serialize(mask=True)

    noise, size = line_noise(10), packet_ms * 8
    frames = [frame(append(noise[at : at + size])) for at in range(0, len(noise), size)]
    server, sockets = httpx.URL(url), []
    for _ in range(calls):
        sockets.append(socket.create_connection((server.host, server.port or 80)))
        sockets[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sockets[-1].sendall(
            b"GET /v1/realtime HTTP/1.1\r\nhost: localhost\r\n"
            b"connection: upgrade\r\nupgrade: websocket\r\n"
            b"sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        )
        if not sockets[-1].recv(4096).startswith(b"HTTP/1.1 101"):
            raise RuntimeError(f"call {len(sockets)} was refused")
        sockets[-1].sendall(frame(event("session.update", session=G711)))
    began, groups = time.monotonic(), packet_ms // 5
    for tick in range(10**9):
        time.sleep(max(0, began + tick * 0.005 - time.monotonic()))
        for each in sockets[tick % groups :: groups]:
            each.sendall(frames[tick // groups % len(frames)])


HEAVY: dict[str, Callable[[str], Awaitable[None]]] = {
    "out-of-band": responses,
    "back-to-back": lambda url: responses(url, 1, "auto"),
    "long-appends": lambda url: long_appends(url, line_noise(590)),
    "long-appends-of-speech": long_appends_of_speech,
    "unpunctuated-text": unpunctuated_text,
    "session-updates": session_updates,
    "items": items,
    "live-transcription": live_transcription,
    "held-silence": held_silence,
}


def run_heavy(name: str, url: str) -> None:
    async def run() -> None:
        await HEAVY[name](url)

    asyncio.run(run())


def cpu_seconds(pid: int, threads: str) -> float:
    """Of the threads whose names start with `threads`."""
    ticks = 0
    for stat in Path(f"/proc/{pid}/task").glob("*/stat"):
        name, _, rest = stat.read_text().partition("(")[2].rpartition(")")
        ticks += sum(map(int, rest.split()[11:13])) if name.startswith(threads) else 0
    return ticks / os.sysconf("SC_CLK_TCK")


def check_noise_cost(pid: int, tally: Tally) -> None:
    before = np.array([cpu_seconds(pid, "ingest"), cpu_seconds(pid, "")])
    time.sleep(10)
    after = np.array([cpu_seconds(pid, "ingest"), cpu_seconds(pid, "")])
    ingest, whole = (after - before) / 10 / CROWD * 1000
    seen = f"{ingest:.2f} ms, and {whole:.2f} ms with the sockets"
    tally.check("ingest of a second of line noise", 0 < ingest <= MOST_NOISE_MS, seen)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--only", action="append", choices=[*HEAVY, "line-noise"])
    parser.add_argument("--packet-ms", type=int, default=20, help="of the line noise")
    options, tally = parser.parse_args(), Tally()
    with start(options.binary, f"--max-sessions={CROWD + 20}") as (server, url):
        questions = [say(url, question) for question in QUESTIONS]

        def measure() -> tuple[float, float]:
            times = [asyncio.run(first_audio_ms(url, each)) for each in questions]
            return statistics.median(times), max(times)

        alone, _ = measure()
        print(f"alone: {alone:.0f} ms", flush=True)
        for name in options.only or [*HEAVY, "line-noise"]:
            if name in HEAVY:
                heavy = multiprocessing.Process(target=run_heavy, args=(name, url))
            else:
                heavy = multiprocessing.Process(
                    target=crowd, args=(url, CROWD, options.packet_ms)
                )
            heavy.start()
            with tally.section(name):
                time.sleep(6)
                if name not in HEAVY:
                    time.sleep(6)
                    check_noise_cost(server.pid, tally)
                median, worst = measure()
                most = MOST_RATIO * alone if name in HEAVY else MOST_CROWDED_MS
                seen = f"{median:.0f} ms, {median / alone:.2f} of alone; at worst {worst:.0f} ms"
                tally.check(f"beside {name}", median <= most and heavy.is_alive(), seen)
            heavy.kill()
            heavy.join()
    tally.finish()


if __name__ == "__main__":
    main()
