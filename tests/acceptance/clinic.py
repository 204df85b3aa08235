"""Plays a dental clinic's scripted calls, and counts those that reach their goal.

SCENARIO is a JSON file with the agent's instructions and tools, the tools' results,
and calls, each with the caller's lines and the tool call that is its goal. In a line,
|0.7| is a pause in seconds, and a leading ! speaks over the reply. The agent greets
first, and the caller keeps to its lines whatever the agent says.

Flags that are not listed here, such as --profile=agent, go to a server that the script
starts. It exits with 1 if a call misses its goal, breaks off, or has markup in a reply.
"""

import argparse
import asyncio
import json
import re
import time
from contextlib import nullcontext
from pathlib import Path

import httpx
from harness import Tally, serve
from phone import RATE, SILENCE, Json, Phone, to_g711
from websockets.asyncio.client import connect

PAUSE = re.compile(r"\|([\d.]+)\|")
MARKUP = [
    r"</?(tool|function)|<\||\[/?TOOL_|```",
    r"""\{\s*["']?\w+["']?\s*:""",
    r'"\w+"\s*:\s*["\[{\d]|"(arguments|parameters)"',
]
# So that a model that rambles does not hold a call for minutes.
REPLY_TOKENS = 150


def written(line: str) -> str:
    return " ".join(PAUSE.sub("", line).removeprefix("!").split())


def spoken(line: str, url: str, voice: str) -> bytes:
    audio = b""
    for index, piece in enumerate(PAUSE.split(line.removeprefix("!"))):
        if index % 2:
            audio += SILENCE * int(float(piece) * RATE)
        elif piece.strip():
            request = {"model": "tts-1", "voice": voice, "input": piece.strip()}
            speech = httpx.post(
                f"{url}/audio/speech",
                json=request | {"response_format": "pcm", "seed": 1},
                timeout=600,
            )
            if speech.is_error:
                raise SystemExit(f"cannot speak {piece!r}: {speech.text}")
            audio += trimmed(to_g711(speech.content))
    return audio


def trimmed(g711: bytes) -> bytes:
    """Without the voice's own silence, which would lengthen the script's pauses."""
    # The quietest of mu-law's eight segments, of either sign.
    return g711.strip(bytes([*range(0x70, 0x80), *range(0xF0, 0x100)]))


def result_of(scenario: Json, tool: str, arguments: Json) -> Json:
    results = scenario["results"]

    def slots(day: str) -> list[Json]:
        return [
            slot | {"slot_id": day.lower()[:3] + slot["slot_id"][3:]}
            for slot in results["list_slots"]["slots"]
        ]

    if tool == "lookup_patient":
        phone = re.sub(r"\D", "", str(arguments.get("phone")))
        return dict(results[tool].get(phone, {"error": "No patient has that number."}))
    if tool == "list_slots":
        return {"slots": slots(str(arguments.get("day")))}
    if tool == "book_appointment":
        patients = [found["patient_id"] for found in results["lookup_patient"].values()]
        slot_id = str(arguments.get("slot_id"))
        if arguments.get("patient_id") not in patients:
            return {"booked": False, "error": "There is no such patient."}
        if slot_id not in [slot["slot_id"] for slot in slots(slot_id)]:
            return {"booked": False, "error": "There is no such slot."}
    return dict(results.get(tool, {"error": "There is no such tool."}))


class Call:
    def __init__(self, name: str, scenario: Json, options: argparse.Namespace) -> None:
        self.name = name
        self.scenario = scenario
        self.script = scenario["calls"][name]
        self.options = options
        self.speech: dict[str, bytes] = {}
        self.began = 0.0
        self.dialogue: list[str] = []
        self.reached_goal = False
        self.markup: list[str] = []
        self.errors: list[str] = []

    def note(self, who: str, text: str) -> None:
        seconds = time.monotonic() - self.began
        self.dialogue.append(f"{seconds:6.1f}  {who:6}  {' '.join(text.split())}")
        if self.options.at_once == 1:
            print(self.name, self.dialogue[-1], flush=True)

    def settings(self) -> Json:
        session = {key: self.scenario[key] for key in ("instructions", "tools")}
        session |= {"type": "realtime", "max_output_tokens": REPLY_TOKENS}
        if self.options.seed is not None:
            session["seed"] = self.options.seed
        if self.options.text:
            return session | {"output_modalities": ["text"]}
        g711 = {"format": {"type": "audio/pcmu"}}
        hearing = {
            "turn_detection": {"type": self.options.detector},
            "transcription": {"model": "whisper-1"},
        }
        return session | {"audio": {"input": g711 | hearing, "output": g711}}

    async def use_tool(self, tool: str, text: str) -> Json:
        self.note("call", f"{tool} {text}")
        arguments = json.loads(text)
        goal, wanted = self.script["goal"]
        self.reached_goal |= tool == goal and wanted.items() <= arguments.items()
        if not self.options.text:
            await asyncio.sleep(self.script.get("tool_delay", 0))
        result = result_of(self.scenario, tool, arguments)
        self.note("result", json.dumps(result))
        return result

    async def converse(self, phone: Phone) -> None:
        await phone.send("session.update", session=self.settings())
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(phone.listen())]
            if not self.options.text:
                tasks.append(group.create_task(phone.transmit()))
            await phone.ask_for_reply()
            for line in self.script["lines"]:
                await phone.wait_for_turn(interrupting=line.startswith("!"))
                self.note("caller", written(line) if self.options.text else line)
                if self.options.text:
                    await phone.write(written(line))
                else:
                    await phone.speak(self.speech[line])
            await phone.wait_for_turn(interrupting=False)
            for task in tasks:
                task.cancel()

    async def play(self, url: str, lines_free: asyncio.Semaphore) -> None:
        realtime = url.replace("http", "ws", 1) + "/realtime"
        async with lines_free, connect(realtime, ping_interval=None) as socket:
            self.began = time.monotonic()
            phone = Phone(socket, self.use_tool, self.note, self.options.timeout)
            try:
                await self.converse(phone)
            except* Exception as group:  # noqa: BLE001
                self.errors = [repr(error) for error in group.exceptions]
        names = [re.escape(tool["name"]) for tool in self.scenario["tools"]]
        markup = re.compile("|".join(MARKUP + names))
        self.markup = [reply for reply in phone.replies if markup.search(reply)]
        if self.options.at_once > 1:
            print(*(f"{self.name} {line}" for line in self.dialogue), sep="\n")
        print(flush=True)


async def play_all(calls: list[Call], url: str, at_once: int) -> None:
    lines_free = asyncio.Semaphore(at_once)
    await asyncio.gather(*(call.play(url, lines_free) for call in calls))


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("scenario", type=Path, metavar="SCENARIO")
    add("server", help="a server's URL, or the antiphon executable")
    add("--calls", metavar="NAME,...", help="play only these")
    add("--at-once", type=int, default=1, metavar="N", help="calls side by side")
    add("--text", action="store_true", help="write the lines, and read the replies")
    add("--voice", default="alloy", help="the caller's, among the server's voices")
    add("--detector", default="server_vad", choices=["server_vad", "semantic_vad"])
    add("--seed", type=int, help="makes the agent's sampling repeatable")
    add("--timeout", type=float, default=120, help="seconds to wait for the server")
    return parser


def main() -> None:
    options, flags = parser().parse_known_args()
    scenario = json.loads(options.scenario.read_bytes())
    names = options.calls.split(",") if options.calls else list(scenario["calls"])
    is_running = "://" in options.server
    if not set(names) <= set(scenario["calls"]):
        parser().error(f"the calls are {', '.join(scenario['calls'])}")
    if options.at_once < 1:
        parser().error("--at-once is at least 1")
    if is_running and flags:
        parser().error(f"a running server takes no flags: {' '.join(flags)}")
    calls = [Call(name, scenario, options) for name in names]
    with (
        nullcontext(options.server)
        if is_running
        else serve(Path(options.server), *flags)
    ) as address:
        url = address.rstrip("/").removesuffix("/v1") + "/v1"
        # Spoken beforehand, so that the caller's voice does not slow the agent.
        for call in [] if options.text else calls:
            for line in call.script["lines"]:
                call.speech[line] = spoken(line, url, options.voice)
        asyncio.run(play_all(calls, url, options.at_once))

    tally = Tally()
    for call in calls:
        goal, arguments = call.script["goal"]
        tally.check(call.name, call.reached_goal, f"{goal} {json.dumps(arguments)}")
        for error in call.errors:
            tally.check(f"{call.name} broke off", False, error)
        for reply in call.markup:
            tally.check(f"{call.name} had markup in a reply", False, repr(reply))
    reached = sum(call.reached_goal for call in calls)
    print(f"{reached} of {len(calls)} calls reached their goal")
    tally.finish()


if __name__ == "__main__":
    main()
