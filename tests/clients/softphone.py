"""baresip, a real softphone, with WAV files as its microphone and its earpiece."""

import json
import socket
import subprocess
import tempfile
import threading
import time
import wave
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import soxr
from numpy import frombuffer, int16
from voice import PATIENCE_S, RATE_HZ

T = TypeVar("T")
Event = dict[str, Any]

PHONE_HZ = 8000
WAV_HEADER_BYTES = 44
# It hangs up when its microphone's file ends.
SILENCE_S = 600
# With no module for STUN or ICE, it contacts only whom it is told to call.
MODULES = "g711 aufile aubridge sndfile srtp"
APPLICATIONS = "account menu ctrl_tcp"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for(condition: Callable[[], T | None], what: str) -> T:
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, f"never seen: {what}"
        time.sleep(0.02)
    return found


def resampled(pcm: bytes, from_hz: int, to_hz: int) -> bytes:
    return bytes(soxr.resample(frombuffer(pcm, int16), from_hz, to_hz).tobytes())


def write_speech(path: Path, pcm: bytes) -> Path:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, PHONE_HZ, 0, "NONE", ""))
        file.writeframes(pcm + bytes(2 * PHONE_HZ * SILENCE_S))
    return path


class Softphone:
    def __init__(self, folder: Path, control: socket.socket, port: int) -> None:
        self.folder, self.control = folder, control
        self.uri = f"sip:phone@127.0.0.1:{port}"
        self.events: list[Event] = []
        self.utterances = 0
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        """Its messages are netstrings."""
        with self.control.makefile("rb") as stream:
            length = b""
            while byte := stream.read(1):
                if byte == b":":
                    self.events.append(json.loads(stream.read(int(length) + 1)[:-1]))
                length = b"" if byte == b":" else length + byte

    def command(self, name: str, parameters: str = "") -> None:
        message = json.dumps({"command": name, "params": parameters})
        self.control.sendall(f"{len(message)}:{message},".encode())

    def event(self, kind: str) -> Event:
        """Waits for the first of this kind, and forgets it and those before it."""
        found = wait_for(
            lambda: [e for e in self.events if e.get("type") == kind], kind
        )
        del self.events[: self.events.index(found[0]) + 1]
        return found[0]

    def say(self, pcm: bytes) -> None:
        self.utterances += 1
        path = self.folder / f"{self.utterances}.wav"
        speech = bytes(PHONE_HZ // 2) + resampled(pcm, RATE_HZ, PHONE_HZ)
        self.command("ausrc", f"aufile,{write_speech(path, speech)}")

    def heard(self) -> bytes:
        """All that its latest call has played, at the wire's rate."""
        dump = max(self.folder.glob("dump-*-dec.wav")).read_bytes()[WAV_HEADER_BYTES:]
        return resampled(dump[: len(dump) // 2 * 2], PHONE_HZ, RATE_HZ)


@contextmanager
def softphone(account: str = "") -> Iterator[Softphone]:
    """`account` has parameters of baresip's, such as `;mediaenc=srtp-mand`."""
    with tempfile.TemporaryDirectory() as name:
        folder, port, control_port = Path(name), free_port(), free_port()
        settings = [
            f"sip_listen 127.0.0.1:{port}",
            "net_interface 127.0.0.1",
            "dns_server 127.0.0.1:53",
            f"ctrl_tcp_listen 127.0.0.1:{control_port}",
            f"audio_source aufile,{write_speech(folder / 'silence.wav', b'')}",
            "audio_player aubridge,earpiece",
            "audio_alert aubridge,bell",
            f"snd_path {folder}",
            "module_path /usr/lib/baresip/modules",
            *(f"module {module}.so" for module in MODULES.split()),
            *(f"module_app {module}.so" for module in APPLICATIONS.split()),
        ]
        (folder / "config").write_text("\n".join(settings) + "\n")
        (folder / "accounts").write_text(f"<sip:phone@127.0.0.1>;regint=0{account}\n")

        def connect() -> socket.socket | None:
            try:
                return socket.create_connection(("127.0.0.1", control_port))
            except ConnectionRefusedError:
                return None

        command = ["baresip", "-4", "-f", name]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, cwd=name) as process:
            try:
                with wait_for(connect, "baresip's control port") as control:
                    yield Softphone(folder, control, port)
            finally:
                process.kill()
