"""The tests' mouth and ears, which are the server's own, and what they say."""

import io
import wave

from harness import normalise
from openai import OpenAI

RATE_HZ = 24_000
BYTES_PER_S = 2 * RATE_HZ
# How long anything may take before it counts as never. No test depends on speed.
PATIENCE_S = 120
# Unseeded, the voice differs every time, and now and then Whisper mishears it.
SEED = {"seed": 1}

QUESTION = "What is the capital of France?"
LONG_QUESTION = "Tell me a long story about a dragon."
INTERRUPTION = "Now tell me the capital of Italy."
TOOL_QUESTION = "Tell me the weather in London."


class Voice:
    def __init__(self, client: OpenAI) -> None:
        self.client = client
        self.recorded: dict[str, bytes] = {}

    def say(self, text: str) -> bytes:
        if text not in self.recorded:
            self.recorded[text] = self.client.audio.speech.create(
                model="tts-1",
                voice="alloy",
                input=text,
                response_format="pcm",
                extra_body=SEED,
            ).content
        return self.recorded[text]

    def hear(self, pcm: bytes) -> str:
        transcriptions = self.client.audio.transcriptions
        return transcriptions.create(model="whisper-1", file=wav(pcm)).text


def wav(pcm: bytes) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, RATE_HZ, 0, "NONE", ""))
        writer.writeframes(pcm)
    return file.getvalue()


def words(text: str) -> list[str]:
    # The normaliser drops what is in parentheses, which the voice does say.
    return normalise(text.replace("(", " ").replace(")", " ")).split()
