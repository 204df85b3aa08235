"""SIP with real peers: baresip as a phone, SIPp as a trunk and as a PBX, and the example receptionist."""

import base64
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
import jiwer
import pytest
from callers import EXAMPLES, QUIET
from harness import start
from openai import OpenAI
from softphone import Softphone, free_port, softphone, wait_for
from test_examples import MISHEARD
from voice import BYTES_PER_S, LONG_QUESTION, PATIENCE_S, SEED, words

SCENARIOS = Path(__file__).parent / "sipp"
GREETING = "Thank you for calling."
SECRET = "whsec_" + base64.b64encode(b"a secret for signing").decode()
NO_MODELS = ("--asr=none", "--thinker=none", "--talker=none")


def sipp(*arguments):
    own = ["-i", "127.0.0.1", "-p", str(free_port()), "-mi", "127.0.0.1"]
    control = ["-ci", "127.0.0.1", "-nostdin", "-timeout", f"{PATIENCE_S}s"]
    command = ["sipp", *own, *control, "-timeout_error", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def metric(url, series):
    lines = httpx.get(url.replace("/v1", "/metrics")).text.splitlines()
    values = (
        line.split()[-1] for line in lines if line.startswith(f"antiphon_{series} ")
    )
    return float(next(values, 0))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass
class Desk:
    """A server whose calls the example takes, with a second phone for the staff."""

    url: str
    port: int
    staff: Softphone
    log: list[str]
    records: Path

    def call_ids(self):
        return [path.stem.split("-", 1)[1] for path in self.records.glob("*.jsonl")]


@pytest.fixture(scope="module")
def desk(pytestconfig, tmp_path_factory):
    port, webhook_port, log = free_port(), free_port(), []
    records = tmp_path_factory.mktemp("records")
    flags = (
        "--profile=tiny",
        f"--sip-port={port}",
        f"--sip-webhook=http://127.0.0.1:{webhook_port}/",
        f"--sip-greeting={GREETING}",
        f"--records={records}",
    )
    secret = {"ANTIPHON_SIP_WEBHOOK_SECRET": SECRET}
    binary = pytestconfig.getoption("binary")
    with (
        start(binary, *flags, variables=secret) as (_, url),
        softphone(";answermode=auto;mediaenc=srtp-mand") as staff,
    ):
        env = {
            "PATH": os.environ["PATH"],
            "ANTIPHON_URL": url,
            "PORT": str(webhook_port),
            "OPENAI_WEBHOOK_SECRET": SECRET,
            "STAFF_URI": staff.uri,
            "PYTHONDONTWRITEBYTECODE": "1",
            **QUIET,
        }
        command = [sys.executable, EXAMPLES / "phone_receptionist.py"]
        with subprocess.Popen(
            command, env=env, stderr=subprocess.PIPE, text=True
        ) as app:
            reading = threading.Thread(
                target=lambda: [log.append(line) for line in app.stderr]
            )
            reading.start()
            try:
                wait_for(lambda: is_listening(webhook_port), "the receptionist")
                assert (
                    httpx.post(f"http://127.0.0.1:{webhook_port}/").status_code == 400
                )
                yield Desk(url, port, staff, log, records)
            finally:
                app.kill()
                reading.join()
                print(*log)
    assert not [line for line in log if line.startswith(("Error", "Traceback"))]


class Line:
    """A phone in a call, and a sideband of the test's own that watches it."""

    def __init__(self, phone, sideband, hang_up, voice):
        self.phone, self.sideband, self.hang_up = phone, sideband, hang_up
        self.voice, self.events = voice, []
        threading.Thread(
            target=lambda: [self.events.append(e) for e in sideband], daemon=True
        ).start()

    def all(self, kind):
        return [event for event in self.events if event.type == kind]

    def first(self, kind):
        return wait_for(lambda: self.all(kind), kind)[0]

    def steer(self, **settings):
        self.events.clear()
        self.sideband.session.update(session={"type": "realtime", **settings})
        self.first("session.updated")

    def say(self, text):
        self.events.clear()
        self.phone.say(self.voice.say(text))

    def ask_for(self, tool, text):
        """The tiny model seldom picks a tool by itself, so this turn's reply must call it."""
        detection = {"type": "server_vad", "create_response": False}
        audio = {"input": {"turn_detection": detection}}
        self.steer(audio=audio, tool_choice="none", max_output_tokens=30, **SEED)
        self.say(text)
        self.first("conversation.item.input_audio_transcription.completed")
        choice = {"type": "function", "name": tool}
        self.sideband.response.create(response={"tool_choice": choice})

    def spoken_reply(self):
        """Its words, which must also be what the phone played after the caller's turn."""
        self.first("input_audio_buffer.speech_stopped")
        since = len(self.phone.heard())
        played = self.first("output_audio_buffer.stopped").response_id
        transcripts = self.all("response.output_audio_transcript.done")
        [said] = [e.transcript for e in transcripts if e.response_id == played]
        time.sleep(0.3)
        heard = self.voice.hear(self.phone.heard()[max(0, since - BYTES_PER_S // 2) :])
        print(f"said: {said}\nheard: {heard}")
        assert jiwer.wer(*(" ".join(words(t)) for t in (said, heard))) <= MISHEARD
        return words(said)


@contextmanager
def calling(desk, voice, account="", parameters=""):
    before = set(desk.call_ids())
    with (
        softphone(account) as phone,
        OpenAI(base_url=desk.url, api_key="unused") as client,
    ):
        phone.command("dial", f"sip:desk@127.0.0.1:{desk.port}{parameters}")
        phone.event("CALL_ESTABLISHED")
        [call_id] = wait_for(lambda: set(desk.call_ids()) - before, "the call's record")
        with client.realtime.connect(call_id=call_id) as sideband:
            yield Line(
                phone, sideband, partial(client.realtime.calls.hangup, call_id), voice
            )
    wait_for(lambda: metric(desk.url, "calls") == 0, "the end of the call")


def test_a_phone_is_greeted_answered_interrupts_presses_keys_and_hangs_up(desk, voice):
    with calling(desk, voice) as line:
        line.first("output_audio_buffer.stopped")
        time.sleep(0.3)
        assert words(voice.hear(line.phone.heard())) == words(GREETING)
        line.steer(
            instructions="You are a helpful voice assistant.",
            tool_choice="none",
            **SEED,
        )

        line.say(LONG_QUESTION)
        story = line.first("output_audio_buffer.started").response_id
        time.sleep(1.5)
        line.say("Now tell me the capital of Italy.")
        assert line.first("output_audio_buffer.cleared").response_id == story
        assert line.first("conversation.item.truncated").audio_end_ms > 1500
        assert "rome" in line.spoken_reply()

        line.phone.command("sndcode", "1*9#")
        keys = "input_audio_buffer.dtmf_event_received"
        wait_for(lambda: len(line.all(keys)) >= 4, "four keys")
        assert [key.event for key in line.all(keys)] == list("1*9#")
        line.phone.command("hangup")
        line.phone.event("CALL_CLOSED")
    assert metric(desk.url, 'media_calls_total{cause="client",transport="sip"}') == 1


def test_the_receptionist_takes_a_message_and_transfers_an_encrypted_call(desk, voice):
    with calling(desk, voice, ";mediaenc=srtp-mand", ";transport=tcp") as line:
        line.first("output_audio_buffer.stopped")
        line.ask_for("take_message", "Please tell the doctor that I will be late.")
        assert "late" in line.first("response.function_call_arguments.done").arguments
        wait_for(lambda: [e for e in desk.log if "Tool: take_message" in e], "the tool")
        line.spoken_reply()

        line.ask_for("transfer_call", "I would like to speak to a person.")
        desk.staff.event("CALL_ESTABLISHED")
        wait_for(lambda: metric(desk.url, "calls") == 0, "the end of our leg")
        desk.staff.command("hangup")


def test_the_server_hangs_up(desk, voice):
    with calling(desk, voice) as line:
        line.hang_up()
        line.phone.event("CALL_CLOSED")


@pytest.mark.parametrize("transport", ["u1", "t1"])
def test_a_trunks_caller_presses_zero_for_a_person(desk, transport):
    scenario = ("-sf", SCENARIOS / "call.xml", "-t", transport, "-m", 1)
    assert sipp(*scenario, f"127.0.0.1:{desk.port}").wait() == 0


@pytest.fixture
def certificate(tmp_path):
    paths = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1"
    files = ["-out", paths[0], "-keyout", paths[1]]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return paths


def test_a_phone_proves_its_password_over_tls_and_a_full_server_says_503(
    pytestconfig, certificate
):
    port, binary = free_port(), pytestconfig.getoption("binary")
    tls = (f"--tls-cert={certificate[0]}", f"--tls-key={certificate[1]}")
    flags = (f"--sip-tls-port={port}", "--sip-username=phone", "--max-sessions=1")
    password = {"ANTIPHON_SIP_PASSWORD": "secret"}
    with (
        start(binary, *NO_MODELS, *tls, *flags, variables=password) as (server, _),
        softphone(";auth_pass=guess") as stranger,
        softphone(";auth_pass=secret;mediaenc=srtp-mand") as first,
        softphone(";auth_pass=secret") as second,
    ):
        uri = f"sip:desk@127.0.0.1:{port};transport=tls"
        stranger.command("dial", uri)
        assert stranger.event("CALL_CLOSED")["param"].startswith("403")
        first.command("dial", uri)
        first.event("CALL_ESTABLISHED")
        second.command("dial", uri)
        assert second.event("CALL_CLOSED")["param"].startswith("503")
        server.terminate()
        first.event("CALL_CLOSED")


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_an_extension_registers_is_busy_when_full_and_withdraws(
    pytestconfig, transport
):
    port, pbx_port, binary = free_port(), free_port(), pytestconfig.getoption("binary")
    scenario = ("-sf", SCENARIOS / "registrar.xml", "-t", f"{transport[0]}1", "-m", 1)
    flags = (
        f"--sip-port={port}",
        f"--sip-registrar=sip:127.0.0.1:{pbx_port};transport={transport}",
        "--sip-username=desk",
        "--max-sessions=1",
    )
    password = {"ANTIPHON_SIP_PASSWORD": "secret"}
    with (
        sipp(*scenario, "-p", pbx_port) as pbx,
        start(binary, *NO_MODELS, *flags, variables=password) as (server, url),
        softphone() as phone,
    ):
        wait_for(lambda: metric(url, "sip_registered") == 1, "the registration")
        # They come from the PBX's address, so they need no password.
        with sipp("-sn", "uac", "-d", 3000, "-m", 1, f"127.0.0.1:{port}") as trunk:
            wait_for(lambda: metric(url, "calls") == 1, "the first call")
            phone.command("dial", f"sip:desk@127.0.0.1:{port}")
            assert phone.event("CALL_CLOSED")["param"].startswith("486")
            assert trunk.wait() == 0
        server.terminate()
        assert pbx.wait() == 0
