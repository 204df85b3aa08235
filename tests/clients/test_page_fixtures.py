"""What the page's tests share. Each of their modules names this one as a plugin."""

import base64
import json
from urllib.parse import urlsplit

import pytest
from browser import SCREENS, Visitor, chromium
from playwright.sync_api import expect
from voice import BYTES_PER_S


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visitor(browser):
    """Fails its test if a page throws, breaks its policy or asks another host for anything."""
    visitor, faults, hosts = Visitor(*browser, touch=True), [], set()
    context = visitor.context
    context.on("weberror", lambda thrown: faults.append(thrown.error))
    context.on("console", lambda m: "Security Policy" in m.text and faults.append(m))
    context.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
    yield visitor
    print(visitor.page.locator("main").inner_text())
    context.close()
    assert not faults
    assert len(hosts) == 1


@pytest.fixture
def sent(visitor):
    """The events that the page sends, by type."""
    events = {}

    def keep(frame):
        event = json.loads(frame)
        events.setdefault(event["type"], []).append(event)

    visitor.page.on("websocket", lambda socket: socket.on("framesent", keep))
    return events


@pytest.fixture
def look(visitor, pytestconfig):
    """Checks that the page fits every screen, and saves pictures if asked to."""

    def look(name, screens=SCREENS):
        page, folder = visitor.page, pytestconfig.getoption("screenshots")
        for device in screens:
            page.set_viewport_size(SCREENS[device])
            for part in page.locator("#dock, #problem button:visible").all():
                expect(part).to_be_in_viewport(ratio=1)
            for box in page.locator("html, #scroller, #panel").all():
                assert box.evaluate("box => box.scrollWidth <= box.clientWidth")
            for scheme in ("dark", "light") if folder else ():
                page.emulate_media(color_scheme=scheme)
                path = folder / f"{name}-{device}-{scheme}.png"
                page.screenshot(path=path, animations="disabled")

    return look


class Wire:
    """Stands between the page and the server's calls, and replies in the model's place."""

    def __init__(self):
        self.calls = []
        # For the latest call: the messages that it was told, and its settings.
        self.told, self.session = [], {}
        # A reply's phrases, each with its length in seconds, and how the reply ends, if it does.
        self.phrases, self.status = [("Noted.", 0.1)], "completed"
        self.replies = 0
        self.silent = False
        # A message that reaches the server too long for it.
        self.oversized = None

    def connect(self, page):
        self.calls.append(page)
        self.told = []
        server = page.connect_to_server()
        page.on_message(
            lambda message: self.silent or self._pass(message, page, server)
        )

    def drop(self):
        self.calls[-1].close(code=1011)

    def fail_reply(self):
        event = {"type": "response.done", "response": {"status": "failed"}}
        self.calls[-1].send(json.dumps(event))

    def _pass(self, message, page, server):
        event = json.loads(message)
        if event["type"] == "response.create":
            return self._reply(page)
        if event["type"] == "conversation.item.create":
            [part] = event["item"]["content"]
            self.told.append(part["text"])
            if part["text"] == self.oversized:
                part["text"] = "word " * 60_000
                message = json.dumps(event)
        self.session |= event.get("session", {})
        server.send(message)

    def _reply(self, page):
        self.replies += 1
        item = {"id": f"reply_{self.replies}"}

        def send(kind, **fields):
            event = {"type": f"response.{kind}", "item_id": item["id"], **fields}
            page.send(json.dumps(event))

        send("output_item.added", item=item)
        for words, seconds in self.phrases:
            audio = base64.b64encode(bytes(round(seconds * BYTES_PER_S)))
            send("output_audio_transcript.delta", delta=words)
            send("output_audio.delta", delta=audio.decode())
        if self.status:
            send("done", response={"status": self.status})


@pytest.fixture
def wire(visitor):
    wire = Wire()
    visitor.context.route_web_socket("**/realtime", wire.connect)
    return wire
