"""Whole small checkpoints through the routes, against what their references gave.

tests/server holds the CPU and the emulator to the same values, in the same way.
"""

import base64
import json
from array import array
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from typing import Any

import recordings
from runner import SMALL, Record, Runner

SETTINGS = """max_batch = 3
max_sessions = 4
turns.model = "none"
talker.greedy = true
thinker.prefill_chunk = 110
thinker.cache_tokens = 4096
thinker.image_pixels = 65536
"""
SAMPLE_TOLERANCE = 1.5e-4
LOG_PROBABILITY_TOLERANCE = 2e-4
# Random weights leave many near ties, which rounding turns. A wrong kernel leaves none.
LEAST_EQUAL_TEXTS = {"bf16": 0.7, "fp8": 0.3, "int4": 0.2}

Case = dict[str, Any]


def expected(model: str) -> Any:
    return json.loads((SMALL / model / "expected.json").read_text())


class Client:
    def __init__(self, runner: Runner, url: str) -> None:
        self.runner, self.address = runner, url.removeprefix("http://")

    def post(self, route: str, body: bytes, kind: str = "application/json") -> bytes:
        connection = HTTPConnection(self.address, timeout=self.runner.time_left())
        connection.request("POST", f"/v1/{route}", body, {"Content-Type": kind})
        response = connection.getresponse()
        if response.status != 200:
            raise RuntimeError(f"{route}: {response.read()!r}")
        return response.read()

    def chat(self, **request: object) -> Any:
        body = json.dumps({"temperature": 0, **request}).encode()
        return json.loads(self.post("chat/completions", body))["choices"][0]["message"]


def as_part(part: dict[str, str]) -> dict[str, object]:
    """From transformers' form of a message's part to OpenAI's."""
    if part["type"] == "text":
        return {**part}
    data = base64.b64encode((SMALL / "omni" / part[part["type"]]).read_bytes()).decode()
    if part["type"] == "audio":
        return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}


def sounds_like(pcm: bytes, waveform: Case) -> bool:
    samples = array("h", pcm)
    pairs = zip(samples[::211], waveform["every_211th"], strict=False)
    return len(samples) == waveform["length"] and all(
        abs(own / 32768 - theirs) < SAMPLE_TOLERANCE for own, theirs in pairs
    )


def omni_answers(client: Client, case: Case, *, exactly: bool) -> bool:
    def content(parts: str | list[dict[str, str]]) -> object:
        return parts if isinstance(parts, str) else [as_part(part) for part in parts]

    audio = client.chat(
        messages=[{**it, "content": content(it["content"])} for it in case["messages"]],
        max_tokens=len(case["reply"]),
        modalities=["text", "audio"],
        audio={"voice": case["voice"], "format": "pcm16"},
    )["audio"]
    pcm = base64.b64decode(audio["data"])
    is_spoken = sounds_like(pcm, case["waveform"]) if exactly else any(pcm)
    return is_spoken and audio["transcript"] == case["text"]


def vl_answers(client: Client, case: Case) -> bool:
    parts = [{"type": "image", "image": file} for file in case["pictures"]]
    parts.append({"type": "text", "text": case["question"]})
    messages = [{"role": "user", "content": [as_part(part) for part in parts]}]
    return bool(client.chat(messages=messages, max_tokens=5)["content"] == case["text"])


def tts_says(client: Client, script: Case) -> bool:
    request = {**script, "waveform": None, "temperature": 0, "response_format": "pcm"}
    pcm = client.post("audio/speech", json.dumps(request).encode())
    return sounds_like(pcm, script["waveform"])


def asr_hears(client: Client, clip: Case) -> bool:
    question, end = (
        recordings.read(SMALL / "question.wav"),
        clip["start"] + clip["samples"],
    )
    samples = (question * (end // len(question) + 1))[clip["start"] : end]
    fields = {key: clip[key].encode() for key in ("language", "prompt")}
    fields |= {"file": recordings.as_wav(samples), "include[]": b"logprobs"}
    mark = b"antiphon-parity-boundary"
    part = b'--%b\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
    form = b"".join(part % (mark, key.encode(), value) for key, value in fields.items())
    kind = f"multipart/form-data; boundary={mark.decode()}"
    heard = json.loads(
        client.post("audio/transcriptions", form + b"--%b--\r\n" % mark, kind)
    )
    pairs = zip(heard["logprobs"], clip["log_probabilities"], strict=False)
    return heard["text"] == clip["text"] and all(
        abs(own["logprob"] - theirs) < LOG_PROBABILITY_TOLERANCE
        for own, theirs in pairs
    )


def tally(record: Record, cases: list[Callable[[], bool]], least: float = 1) -> None:
    """Three at a time, so that they share batches."""
    with ThreadPoolExecutor(3) as pool:
        record["equal"] = list(pool.map(lambda case: case(), cases))
    verdict = f"{sum(record['equal'])} of {len(cases)} equal their references"
    print(verdict)
    if sum(record["equal"]) < least * len(cases):
        raise AssertionError(verdict)


def step(runner: Runner) -> None:
    """The small checkpoints against their references: all in f32, and Omni in the rest."""
    config = runner.config(SETTINGS)
    for precision in ("f32", *LEAST_EQUAL_TEXTS):
        flags = [config, f"--precision={precision}", f"--omni={SMALL / 'omni'}"]
        with (
            runner.part(f"Qwen3-Omni in {precision}") as record,
            runner.serve(record, *flags) as url,
        ):
            answers = partial(
                omni_answers, Client(runner, url), exactly=precision == "f32"
            )
            cases = [
                it for it in expected("omni")["cases"] if "realtime" not in it["name"]
            ]
            least = LEAST_EQUAL_TEXTS.get(precision, 1)
            tally(record, [partial(answers, case) for case in cases], least)

    stages = {"asr": "asr", "thinker": "vl", "talker": "tts"}
    flags = [f"--{stage}={SMALL / model}" for stage, model in stages.items()]
    with (
        runner.part("Qwen3-ASR, Qwen3-VL and Qwen3-TTS in f32") as record,
        runner.serve(record, config, "--precision=f32", *flags) as url,
    ):
        client = Client(runner, url)
        checks = [
            (asr_hears, expected("asr")["clips"]),
            (vl_answers, expected("vl")["cases"]),
            (tts_says, expected("tts")["scripts"]),
        ]
        tally(
            record,
            [partial(it, client, case) for it, cases in checks for case in cases],
        )
