"""WebRTC in Chromium: OpenAI's Agents SDK on its default transport, and the page."""

import base64
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jiwer
from browser import Visitor
from playwright.sync_api import expect
from test_examples import MISHEARD
from voice import (
    INTERRUPTION,
    LONG_QUESTION,
    QUESTION,
    SEED,
    TOOL_QUESTION,
    wav,
    words,
)

pytest_plugins = ["test_page_fixtures"]

# As published. `@openai/agents/realtime` re-exports this package.
SDK = Path(__file__).parents[2] / "node_modules/@openai/agents-realtime/dist/bundle"

# Only the microphone is replaced, by one that can be made to speak at any time.
CONNECT = """async ({ apiKey, url }) => {
    const { RealtimeAgent, RealtimeSession, tool } = await import("/openai-realtime-agents.mjs");
    window.audio = new AudioContext();
    window.microphone = audio.createMediaStreamDestination();
    navigator.mediaDevices.getUserMedia = async () => microphone.stream;
    Object.assign(window, { events: [], cities: [] });
    const weather = tool({
        name: "get_weather",
        description: "Get the weather in a city.",
        parameters: {
            type: "object", properties: { city: { type: "string" } }, required: ["city"], additionalProperties: false,
        },
        execute({ city }) {
            cities.push(city);
            session.transport.sendEvent({ type: "session.update", session: { type: "realtime", tool_choice: "auto" } });
            return `It is sunny in ${city}.`;
        },
    });
    const instructions = "You are a helpful voice assistant.";
    const agent = new RealtimeAgent({ name: "Assistant", instructions, tools: [weather] });
    window.session = new RealtimeSession(agent, { tracingDisabled: true });
    session.on("transport_event", (event) => events.push(event));
    session.on("error", ({ error }) => events.push({ type: "error", error }));
    await session.connect({ apiKey, url });
    return session.transport.callId;
}"""
SAY = """async (file) => {
    const buffer = await audio.decodeAudioData(Uint8Array.fromBase64(file).buffer);
    const source = new AudioBufferSourceNode(audio, { buffer });
    source.connect(microphone);
    source.start();
}"""
RECORD = """() => {
    const [{ track }] = session.transport.connectionState.peerConnection.getReceivers();
    window.recorder = new MediaRecorder(new MediaStream([track]));
    recorder.start();
}"""
RECORDED = """() => new Promise((resolve) => {
    recorder.ondataavailable = async ({ data }) => resolve((await data.bytes()).toBase64());
    recorder.stop();
})"""


@contextmanager
def another_site():
    handler = partial(SimpleHTTPRequestHandler, directory=SDK)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}/"
        site.shutdown()


class Agent:
    def __init__(self, visitor, client, voice):
        self.visitor, self.page = visitor, visitor.page
        self.client, self.voice = client, voice

    def say(self, text):
        """Starts to speak, and forgets the events so far."""
        assert not self.all("error")
        self.page.evaluate("events.length = 0")
        self.page.evaluate(SAY, base64.b64encode(wav(self.voice.say(text))).decode())

    def all(self, kind):
        return self.page.evaluate("kind => events.filter(e => e.type === kind)", kind)

    def first(self, kind):
        self.visitor.wait_until(lambda: self.all(kind) or self.all("error"))
        assert not self.all("error")
        return self.all(kind)[0]

    def spoken_reply(self):
        """Its words, which must also be what the browser played after the caller's turn."""
        self.first("input_audio_buffer.speech_stopped")
        self.page.evaluate(RECORD)
        played = self.first("output_audio_buffer.stopped")["response_id"]
        self.page.wait_for_timeout(500)
        file = base64.b64decode(self.page.evaluate(RECORDED))
        heard = self.client.audio.transcriptions.create(model="whisper-1", file=file)
        transcripts = self.all("response.output_audio_transcript.done")
        [said] = [e["transcript"] for e in transcripts if e["response_id"] == played]
        print(f"said: {said}\nheard: {heard.text}")
        assert jiwer.wer(*(" ".join(words(t)) for t in (said, heard.text))) <= MISHEARD
        return words(said)


def test_the_agents_sdk_takes_a_turn_an_interruption_and_a_tool_call(
    browser, base_url, client, voice
):
    visitor = Visitor(*browser)
    secret = client.realtime.client_secrets.create(session={"type": "realtime", **SEED})
    with another_site() as site:
        visitor.page.goto(site)
        visitor.page.mouse.click(500, 500)
        call_id = visitor.page.evaluate(
            CONNECT, {"apiKey": secret.value, "url": f"{base_url}/realtime/calls"}
        )
    agent = Agent(visitor, client, voice)
    agent.say(QUESTION)
    assert "paris" in agent.spoken_reply()

    agent.say(LONG_QUESTION)
    story = agent.first("output_audio_buffer.started")["response_id"]
    visitor.page.wait_for_timeout(1500)
    agent.say(INTERRUPTION)
    assert agent.first("output_audio_buffer.cleared")["response_id"] == story
    assert agent.first("conversation.item.truncated")["audio_end_ms"] > 1500
    assert "rome" in agent.spoken_reply()

    with client.realtime.connect(call_id=call_id) as sideband:
        sideband.session.update(session={"type": "realtime", "tool_choice": "required"})
        next(event for event in sideband if event.type == "session.updated")
        agent.say(TOOL_QUESTION)
        assert {"sunny", "sunshine"} & set(agent.spoken_reply())
        assert visitor.page.evaluate("cities") == ["London"]
        visitor.page.evaluate("session.close()")
        # The sideband ends with the call.
        assert "response.function_call_arguments.done" in [e.type for e in sideband]
    visitor.context.close()


def test_the_page_converses_over_webrtc(visitor, base_url, voice, sent):
    visitor.open(base_url)
    visitor.page.get_by_label("Connect over").select_option("webrtc")
    visitor.say(voice.say(LONG_QUESTION))
    visitor.hear_a_while()
    visitor.say(voice.say(INTERRUPTION))
    expect(visitor.replies.first).to_contain_text("interrupted")
    assert visitor.replies.first.locator(".words span").inner_text()
    assert visitor.replies.first.locator(".words s").inner_text()
    expect(visitor.replies.last).to_contain_text("Rome")
    expect(visitor.status).to_have_text("Listening")
    expect(visitor.problem).to_be_hidden()
    assert not sent

    visitor.page.get_by_label("Connect over").select_option("websocket")
    visitor.wait_until(lambda: "conversation.item.create" in sent)
