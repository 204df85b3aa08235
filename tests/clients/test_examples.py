"""Each example holds the same call, with a framework that has been told only where to connect."""

import asyncio
import base64
import json

import jiwer
import pytest
from callers import at_the_pipes, on_the_phone
from voice import (
    BYTES_PER_S,
    INTERRUPTION,
    LONG_QUESTION,
    QUESTION,
    TOOL_QUESTION,
    words,
)
from wiretap import until, wiretap

# What a framework may keep back of a reply's end, for want of a whole packet.
SLACK_S = 0.1
# What may be played past the point of an interruption. A phone reports only whole chunks.
OVERRUN_S = 1.5
# The share of a reply's words that the smallest Whisper may get wrong.
MISHEARD = 0.5


class Conversation:
    def __init__(self, tap, caller, voice, wire_bytes_per_s=BYTES_PER_S):
        self.tap, self.caller, self.voice = tap, caller, voice
        self.wire_bytes_per_s = wire_bytes_per_s
        self.last_heard_s = 0
        tap.on_turn_end = self.listen_afresh

    def listen_afresh(self):
        self.last_heard_s = self.heard_s() or self.last_heard_s
        self.caller.heard.clear()

    async def say(self, text):
        """Starts to speak, and returns the number of events that came before."""
        pcm = await asyncio.to_thread(self.voice.say, text)
        self.caller.unsaid += pcm
        return len(self.tap.events)

    async def captioned(self, speaker, text):
        def shown():
            return words(text) in map(words, self.caller.captions(speaker))

        await until(shown, f"the caption {speaker}: {text}")

    async def spoken_reply(self, since):
        """Waits until a whole reply has been played, and returns its transcript."""

        def finished():
            assert not self.tap.faults
            responses = (e["response"] for e in self.tap.all("response.done", since))
            whole = (r["output"][0] for r in responses if r["status"] == "completed")
            return next((item for item in whole if item["type"] == "message"), None)

        item = await until(finished, "a completed reply")
        reply_s = self.sent_s(item["id"])
        transcript = item["content"][0]["transcript"]
        await until(lambda: self.heard_s() > reply_s - SLACK_S, "the reply's playback")
        await self.captioned("Assistant", transcript)
        return transcript

    def sent_s(self, item_id):
        deltas = self.tap.all("response.output_audio.delta")
        audio = (
            base64.b64decode(e["delta"]) for e in deltas if e["item_id"] == item_id
        )
        return sum(map(len, audio)) / self.wire_bytes_per_s

    def heard_s(self):
        return len(self.caller.heard) / BYTES_PER_S

    async def assert_played(self, transcript):
        heard = await asyncio.to_thread(self.voice.hear, bytes(self.caller.heard))
        said = " ".join(words(transcript))
        assert jiwer.wer(said, " ".join(words(heard))) <= MISHEARD, (transcript, heard)

    async def take_a_turn(self, question=QUESTION, keyword="paris"):
        since = await self.say(question)
        answer = await self.spoken_reply(since)
        assert keyword in words(answer)
        heard = await self.tap.first(
            "conversation.item.input_audio_transcription.completed", since
        )
        await self.captioned("You", heard["transcript"])
        await self.assert_played(answer)

    async def interrupt(self):
        since = await self.say(LONG_QUESTION)
        story = await self.tap.first("response.output_audio.delta", since)
        await until(lambda: self.heard_s() > 1.5, "the story's start")
        since = await self.say(INTERRUPTION)
        await self.tap.first("input_audio_buffer.speech_started", since)
        stopped = (await self.tap.first("response.done", since))["response"]
        assert stopped["status_details"]["reason"] == "turn_detected"
        assert stopped["output"][0]["id"] == story["item_id"]

        cut = await self.tap.first("conversation.item.truncated", since)
        assert cut["item_id"] == story["item_id"]
        await self.tap.first("input_audio_buffer.speech_stopped", since)
        assert 0 < self.last_heard_s < cut["audio_end_ms"] / 1000 + OVERRUN_S
        answer = await self.spoken_reply(since)
        assert "rome" in words(answer)
        await self.assert_played(answer)

    async def use_a_tool(self):
        await self.tap.require_tool()
        since = await self.say(TOOL_QUESTION)
        call = await self.tap.first("response.function_call_arguments.done", since)
        assert call["name"] == "get_weather"
        city = json.loads(call["arguments"])["city"]
        await self.captioned("Tool", city)
        result = (await self.tap.first("conversation.item.create", since))["item"]
        assert result["call_id"] == call["call_id"]
        answer = await self.spoken_reply(since)
        # Its wording depends on how much of the story was played before the interruption.
        assert {"sunny", "sunshine"} & set(words(answer))
        await self.assert_played(answer)
        assert len(self.caller.captions("Tool")) == 1


@pytest.mark.parametrize(
    "example",
    [
        "openai_python.py",
        "openai_node.mjs",
        "agents_python.py",
        "agents_node.mjs",
        "pipecat_bot.py",
        "livekit_agent.py",
    ],
)
async def test_a_turn_an_interruption_and_a_tool_call(example, base_url, voice):
    async with wiretap(base_url) as tap, at_the_pipes(example, tap.base_url) as caller:
        conversation = Conversation(tap, caller, voice)
        await tap.first("session.updated")
        if example == "pipecat_bot.py":
            await conversation.assert_played(await conversation.spoken_reply(0))
        await conversation.take_a_turn()
        await conversation.interrupt()
        await conversation.use_a_tool()


async def test_a_phone_call_in_mu_law(base_url, voice):
    async with (
        wiretap(base_url) as tap,
        on_the_phone("phone_bridge.py", tap.base_url) as caller,
    ):
        conversation = Conversation(tap, caller, voice, wire_bytes_per_s=8000)
        await tap.first("session.updated")
        # At 8 kHz, the smallest Whisper mishears the usual question.
        await conversation.take_a_turn("Tell me the capital of Italy.", "rome")
        await conversation.interrupt()
