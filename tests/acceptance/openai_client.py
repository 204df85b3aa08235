"""Holds a spoken conversation and calls each REST route with OpenAI's own client.

The client is given only the base URL and a dummy key; the server runs its default profile.
"""

import argparse
import asyncio
import base64
import io
import json
import wave
from dataclasses import dataclass, field
from pathlib import Path

from harness import Tally, normalise, serve
from openai import AsyncOpenAI, BadRequestError
from openai.resources.realtime.realtime import AsyncRealtimeConnection
from openai.types import Model
from openai.types.audio import Transcription
from openai.types.chat import (
    ChatCompletion,
    ChatCompletionChunk,
    ChatCompletionMessageParam,
)
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter, ValidationError

RATE_HZ = 24_000
PACKET_S = 0.02
PACKET_BYTES = round(RATE_HZ * PACKET_S) * 2
PATIENCE_S = 120
# Unseeded, the voice differs every time, and now and then Whisper mishears it.
SEED = {"seed": 1}

QUESTION = "What is the capital of France?"
# The follow-up names no place, so only the history can answer it.
CONVERSATION = [
    (QUESTION, "paris"),
    ("Which language do people speak there?", "french"),
]

SERVER_EVENT: TypeAdapter[RealtimeServerEvent] = TypeAdapter(RealtimeServerEvent)


@dataclass
class Turn:
    """What the server sent from the start of a question to the end of its answer."""

    heard: str = ""
    transcript: str = ""
    audio: bytes = b""
    status: str | None = None
    events: int = 0
    faults: list[str] = field(default_factory=list)


async def say(client: AsyncOpenAI, text: str) -> bytes:
    speech = await client.audio.speech.create(
        model="tts-1",
        voice="alloy",
        input=text,
        response_format="pcm",
        extra_body=SEED,
    )
    return speech.content


async def hear(client: AsyncOpenAI, pcm: bytes) -> str:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, RATE_HZ, 0, "NONE", ""))
        writer.writeframes(pcm)
    heard = await client.audio.transcriptions.create(
        model="whisper-1", file=file.getvalue()
    )
    return heard.text


async def microphone(call: AsyncRealtimeConnection, pcm: bytes) -> None:
    """Streams `pcm` in real time, then silence until it is cancelled."""
    clock = asyncio.get_running_loop().time
    due = clock()
    while True:
        packet, pcm = pcm[:PACKET_BYTES].ljust(PACKET_BYTES, b"\0"), pcm[PACKET_BYTES:]
        await call.input_audio_buffer.append(audio=base64.b64encode(packet).decode())
        due += PACKET_S
        await asyncio.sleep(due - clock())


async def listen(call: AsyncRealtimeConnection) -> Turn:
    turn = Turn()
    while True:
        message = await call.recv_bytes()
        turn.events += 1
        # The SDK builds its events without validating them.
        try:
            SERVER_EVENT.validate_json(message, strict=True)
        except ValidationError as error:
            turn.faults.append(f"{json.loads(message)['type']}: {error}")
        event = call.parse_event(message)
        if event.type == "conversation.item.input_audio_transcription.completed":
            turn.heard = event.transcript
        elif event.type == "response.output_audio_transcript.delta":
            turn.transcript += event.delta
        elif event.type == "response.output_audio.delta":
            turn.audio += base64.b64decode(event.delta)
        elif event.type == "error":
            raise RuntimeError(event.error.message)
        elif event.type == "response.done":
            turn.status = event.response.status
            return turn


async def ask(call: AsyncRealtimeConnection, question: bytes) -> Turn:
    """Speaks, then waits until the answer has played, so as not to interrupt it."""
    async with asyncio.timeout(PATIENCE_S), asyncio.TaskGroup() as tasks:
        speaking = tasks.create_task(microphone(call, question))
        turn = await listen(call)
        await asyncio.sleep(len(turn.audio) / 2 / RATE_HZ)
        speaking.cancel()
    return turn


async def check_conversation(client: AsyncOpenAI, tally: Tally) -> None:
    async with client.realtime.connect(model="gpt-realtime") as call:
        await call.send_raw(json.dumps({"type": "session.update", "session": SEED}))
        for question, answer in CONVERSATION:
            turn = await ask(call, await say(client, question))
            said, heard = normalise(turn.transcript), await hear(client, turn.audio)
            understood = normalise(turn.heard) == normalise(question)
            tally.check("the question is heard", understood, turn.heard)
            tally.check("the answer is right", answer in said.split(), turn.transcript)
            tally.check("the answer is whole", turn.status == "completed", turn.status)
            tally.check(
                "its audio says its transcript", normalise(heard) == said, heard
            )
            seen = turn.faults or f"{turn.events} events"
            tally.check("every event fits the SDK's types", not turn.faults, seen)


async def check_audio_routes(client: AsyncOpenAI, tally: Tally) -> None:
    speech = await client.audio.speech.create(
        model="gpt-4o-mini-tts", voice="coral", input=QUESTION, extra_body=SEED
    )
    kind = speech.response.headers["content-type"]
    tally.check("speech is MP3 by default", kind == "audio/mpeg", kind)
    heard = await client.audio.transcriptions.create(
        model="gpt-4o-mini-transcribe", file=speech.content
    )
    Transcription.model_validate(heard.to_dict())
    same = normalise(heard.text) == normalise(QUESTION)
    tally.check("that speech is transcribed", same, heard.text)

    code = None
    try:
        await client.audio.transcriptions.create(model="whisper-1", file=b"not audio")
    except BadRequestError as error:
        code = error.code
    tally.check("bad audio raises BadRequestError", code == "invalid_audio", code)


async def check_chat(client: AsyncOpenAI, tally: Tally) -> None:
    messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": QUESTION}]
    whole = await client.chat.completions.create(model="gpt-4o", messages=messages)
    ChatCompletion.model_validate(whole.to_dict())
    answer = whole.choices[0].message.content or ""
    tally.check("chat answers", "Paris" in answer, answer)

    streamed = ""
    async for chunk in await client.chat.completions.create(
        model="gpt-4o", messages=messages, stream=True
    ):
        ChatCompletionChunk.model_validate(chunk.to_dict())
        streamed += chunk.choices[0].delta.content or ""
    tally.check("a chat stream gives the same answer", streamed == answer, streamed)


async def check_models(client: AsyncOpenAI, tally: Tally) -> None:
    ids = [Model.model_validate(m.to_dict()).id async for m in client.models.list()]
    tally.check("three models are listed", len(ids) == 3, ids)
    fetched = [(await client.models.retrieve(name)).id for name in ids]
    tally.check("each can be retrieved", fetched == ids, fetched)


async def check_all(base_url: str, tally: Tally) -> None:
    async with AsyncOpenAI(base_url=base_url, api_key="unused") as client:
        for check in (check_conversation, check_audio_routes, check_chat, check_models):
            with tally.section(check.__name__):
                await asyncio.wait_for(check(client, tally), 3 * PATIENCE_S)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the antiphon executable")
    binary: Path = parser.parse_args().binary
    tally = Tally()
    with tally.section("the server runs"), serve(binary) as base_url:
        asyncio.run(check_all(base_url, tally))
    tally.finish()


if __name__ == "__main__":
    main()
