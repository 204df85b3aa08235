"""A caller's end of a Realtime call: G.711 in real time, or text, with tools answered."""

import asyncio
import base64
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
from websockets.asyncio.client import ClientConnection

Json = dict[str, Any]

# Of samples, and so of bytes.
RATE = 8000
PACKET = RATE // 50
SILENCE = b"\xff"
# A caller starts its next line this long after a reply, or this far into one.
TURN_GAP_S = 0.7
INTERRUPTION_S = 1.0
# After this long with no sign that a line was heard, the caller goes on.
UNHEARD_S = 8.0
# An agent that keeps calling tools gets no further reply until the caller speaks.
MOST_TOOL_ROUNDS = 5
# A request for a reply may cross with one that the server starts itself.
ALREADY_REPLYING = "conversation_already_has_active_response"


def to_g711(pcm: bytes) -> bytes:
    """24 kHz PCM as 8 kHz mu-law, within the telephone's band of 300 to 3,400 Hz."""
    taps = np.arange(-120, 121)
    high, low = (2 * hz / 24_000 for hz in (3400, 300))
    band = high * np.sinc(high * taps) - low * np.sinc(low * taps)
    wide = np.frombuffer(pcm, "<i2")
    samples = np.convolve(wide, band * np.hamming(len(taps)), "same")[::3]
    biased = np.minimum(np.abs(samples), 32_635).astype(int) + 132
    segment = np.log2(biased).astype(int) - 7
    code = (samples < 0) * 0x80 | segment << 4 | (biased >> (segment + 3)) & 0xF
    return bytes((code ^ 0xFF).astype(np.uint8))


class Phone:
    def __init__(
        self,
        socket: ClientConnection,
        use_tool: Callable[[str, str], Awaitable[Json]],
        note: Callable[[str, str], None],
        patience_s: float,
    ) -> None:
        self.socket = socket
        self.use_tool = use_tool
        self.note = note
        self.patience_s = patience_s
        self.replies: list[str] = []
        self.unsent = bytearray()
        self.tool_rounds = 0
        # Of "hearing", "transcribing", "owed", "replying" and "tools".
        self.busy: set[str] = set()
        self.unheard_until = 0.0
        self.last_event = time.monotonic()
        self.playing_item = ""
        self.playing_from = 0.0
        self.playing_until = 0.0
        self.spoke_until = 0.0

    async def send(self, kind: str, **fields: object) -> None:
        await self.socket.send(json.dumps({"type": kind, **fields}))

    async def ask_for_reply(self) -> None:
        self.busy.add("owed")
        self.last_event = time.monotonic()
        await self.send("response.create")

    async def write(self, text: str) -> None:
        self.tool_rounds = 0
        content = [{"type": "input_text", "text": text}]
        item = {"type": "message", "role": "user", "content": content}
        await self.send("conversation.item.create", item=item)
        await self.ask_for_reply()

    async def speak(self, g711: bytes) -> None:
        self.tool_rounds = 0
        self.unsent += g711
        while self.unsent:
            await asyncio.sleep(0.02)
        self.spoke_until = self.last_event = time.monotonic()
        self.unheard_until = self.spoke_until + UNHEARD_S

    async def wait_for_turn(self, interrupting: bool) -> None:
        while True:
            now = time.monotonic()
            heard_from = self.playing_from + INTERRUPTION_S
            is_the_answer = self.playing_from > self.spoke_until
            if interrupting and is_the_answer and heard_from < now < self.playing_until:
                return
            quiet_from = max(self.playing_until + TURN_GAP_S, self.unheard_until)
            if not self.busy and now > quiet_from:
                return
            if now > max(self.last_event, quiet_from) + self.patience_s:
                raise TimeoutError(f"the server went quiet while {sorted(self.busy)}")
            await asyncio.sleep(0.02)

    async def transmit(self) -> None:
        """Sends a packet every 20 ms, of speech or of silence."""
        due = time.monotonic()
        while True:
            packet = bytes(self.unsent[:PACKET]).ljust(PACKET, SILENCE)
            del self.unsent[:PACKET]
            audio = base64.b64encode(packet).decode()
            await self.send("input_audio_buffer.append", audio=audio)
            due += PACKET / RATE
            await asyncio.sleep(due - time.monotonic())

    async def listen(self) -> None:
        async with asyncio.TaskGroup() as tools:
            while True:
                event = json.loads(await self.socket.recv())
                self.last_event = time.monotonic()
                if event["type"] != "response.done":
                    await self._hear(event)
                elif calls := self._end_reply(event["response"]):
                    self.busy.add("tools")
                    tools.create_task(self._answer(calls))

    async def _hear(self, event: Json) -> None:
        now = time.monotonic()
        match event["type"]:
            case "error" if event["error"]["code"] == ALREADY_REPLYING:
                self.busy.discard("owed")
            case "error" | "conversation.item.input_audio_transcription.failed":
                raise RuntimeError(event["error"]["message"])
            case "input_audio_buffer.speech_started":
                self.busy.add("hearing")
                await self._stop_playing()
            case "input_audio_buffer.speech_stopped":
                self.busy = self.busy - {"hearing"} | {"transcribing"}
            case "conversation.item.input_audio_transcription.completed":
                self.note("heard", event["transcript"] or "(nothing)")
                # A turn without words gets no reply.
                if event["transcript"] and "transcribing" in self.busy:
                    self.unheard_until = now + UNHEARD_S
                self.busy.discard("transcribing")
            case "response.created":
                self.busy = self.busy - {"owed", "transcribing"} | {"replying"}
                self.unheard_until = 0.0
            case "response.output_audio.delta":
                start = max(now, self.playing_until)
                if event["item_id"] != self.playing_item:
                    self.playing_item, self.playing_from = event["item_id"], start
                seconds = len(base64.b64decode(event["delta"])) / RATE
                self.playing_until = start + seconds

    async def _stop_playing(self) -> None:
        now = time.monotonic()
        if now < self.playing_until:
            self.playing_until = now
            await self.send(
                "conversation.item.truncate",
                item_id=self.playing_item,
                content_index=0,
                audio_end_ms=max(0, int((now - self.playing_from) * 1000)),
            )

    def _end_reply(self, response: Json) -> list[Json]:
        """Gives its whole calls."""
        self.busy.discard("replying")
        if response["status"] == "failed":
            raise RuntimeError(f"a reply failed: {response['status_details']}")
        items = response["output"]
        parts = [part for item in items for part in item.get("content", [])]
        said = "".join(p.get("transcript") or p.get("text") or "" for p in parts)
        ending = "" if response["status"] == "completed" else f" [{response['status']}]"
        if said or ending:
            self.replies.append(said)
            self.note("agent", (said + ending).strip())
        calls = [item for item in items if item["type"] == "function_call"]
        return [call for call in calls if call["status"] == "completed"]

    async def _answer(self, calls: list[Json]) -> None:
        for call in calls:
            result = await self.use_tool(call["name"], call["arguments"])
            item = {
                "type": "function_call_output",
                "call_id": call["call_id"],
                "output": json.dumps(result),
            }
            await self.send("conversation.item.create", item=item)
        self.tool_rounds += 1
        if self.tool_rounds > MOST_TOOL_ROUNDS:
            self.note("note", "the agent keeps calling tools, so the caller goes on")
        # Otherwise the reply to the caller's turn will see the results.
        elif self.busy <= {"tools"} and not self.unsent:
            await self.ask_for_reply()
        self.busy.discard("tools")
