"""Headless Chromium on the page, with a WAV file as its microphone."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import (
    Browser,
    Locator,
    Page,
    ViewportSize,
    expect,
    sync_playwright,
)
from voice import BYTES_PER_S, PATIENCE_S, wav

DESKTOP: ViewportSize = {"width": 1180, "height": 760}
PHONE: ViewportSize = {"width": 375, "height": 760}
LANDSCAPE: ViewportSize = {"width": 667, "height": 320}
SCREENS = {"landscape": LANDSCAPE, "phone": PHONE, "desktop": DESKTOP}
# Not localhost to the browser, so not secure, though it leads there. No other name resolves.
INSECURE_HOST = "insecure.test"
HOSTS = f"MAP {INSECURE_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

expect.set_options(timeout=1000 * PATIENCE_S)


@contextmanager
def chromium() -> Iterator[tuple[Browser, Path]]:
    """The browser, and the file that it plays each time a page opens the microphone."""
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        recording = Path(folder, "microphone.wav")
        yield (
            playwright.chromium.launch(
                executable_path=shutil.which(os.getenv("CHROMIUM", "chromium")),
                timeout=1000 * PATIENCE_S,
                args=[
                    "--use-fake-device-for-media-stream",
                    f"--use-file-for-fake-audio-capture={recording}%noloop",
                    f"--host-resolver-rules={HOSTS}",
                    "--no-proxy-server",
                    "--disable-background-networking",
                    "--disable-gpu",
                    "--disable-quic",
                ],
            ),
            recording,
        )


class Visitor:
    """Someone with the page open."""

    def __init__(
        self, browser: Browser, recording: Path, scale: float = 1, touch: bool = False
    ) -> None:
        self.recording = recording
        self.context = browser.new_context(
            viewport=DESKTOP,
            device_scale_factor=scale,
            has_touch=touch,
            permissions=["microphone"],
        )
        self.context.set_default_timeout(1000 * PATIENCE_S)
        self.new_tab()

    def new_tab(self) -> None:
        self.turn_to(self.context.new_page())

    def turn_to(self, page: Page) -> None:
        self.page = page
        self.message = self.page.get_by_role("textbox", name="Message")
        self.earlier = self.page.locator("#earlier .reopen")
        self.lines = self.page.locator("#transcript .words")
        self.status = self.page.get_by_role("status")
        self.problem = self.page.get_by_role("alert")
        self.questions = self.page.locator("#transcript .user")
        self.replies = self.page.locator("#transcript .assistant")

    def open(self, base_url: str) -> None:
        self.page.goto(base_url.removesuffix("v1"))
        expect(self.status).to_have_text("Ready")

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name)

    def say(self, pcm: bytes) -> None:
        if self.button("Mute").is_visible():
            self.button("Mute").click()
        # The page must be listening before the words start.
        self.recording.write_bytes(wav(bytes(BYTES_PER_S) + pcm + bytes(BYTES_PER_S)))
        self.button("Talk").click()
        expect(self.button("Mute")).to_be_visible()

    def type(self, text: str) -> None:
        self.message.fill(text)
        self.message.press("Enter")

    def ask(self, text: str) -> None:
        """Types a message, and waits for all of its reply."""
        replies = self.replies.count()
        self.type(text)
        self.reply(replies)

    def reply(self, index: int) -> Locator:
        """Waits until that reply has been written and played."""
        reply = self.replies.nth(index)
        expect(reply).to_have_attribute("aria-busy", "false")
        expect(self.status).not_to_have_text("Speaking")
        return reply

    def wait_until(self, holds: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not holds():
            assert time.monotonic() < deadline
            self.page.wait_for_timeout(50)

    def hear_a_while(self) -> None:
        expect(self.status).to_have_text("Speaking")
        self.page.wait_for_timeout(1500)
