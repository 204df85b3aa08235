"""What the Python tests and scripts share: a server of their own, and a tally of checks."""

import os
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from whisper_normalizer.english import (
    EnglishTextNormalizer,
)

# A first start downloads the models.
START_PATIENCE_S = 1800

normalise: Callable[[str], str] = EnglishTextNormalizer()

# The clients must reach the server directly, whatever proxy is configured.
os.environ["no_proxy"] = ",".join(filter(None, [os.getenv("no_proxy"), "127.0.0.1"]))


@contextmanager
def serve(binary: Path, *flags: str, keys: str = "") -> Iterator[str]:
    with start(binary, *flags, keys=keys) as (_, url):
        yield url


@contextmanager
def start(
    binary: Path, *flags: str, keys: str = "", variables: dict[str, str] | None = None
) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Runs a server on a free loopback port, and gives it and its base URL once ready."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("ANTIPHON_")}
    env |= {"HF_HUB_DISABLE_TELEMETRY": "1", "ANTIPHON_API_KEYS": keys}
    env |= variables or {}
    command = [str(binary.resolve()), "serve", "--host=127.0.0.1", "--port=0", *flags]
    urls: queue.Queue[str | None] = queue.Queue()
    with subprocess.Popen(
        command, env=env, stderr=subprocess.PIPE, text=True
    ) as server:
        log = threading.Thread(target=_relay_log, args=(server.stderr, urls))
        log.start()
        try:
            url = urls.get(timeout=START_PATIENCE_S)
            if url is None:
                raise RuntimeError("the server stopped before it was ready")
            yield server, url
        finally:
            server.kill()
            log.join()


def _relay_log(lines: Iterable[str], urls: queue.Queue[str | None]) -> None:
    for line in lines:
        sys.stderr.write(line)
        if " ready in " in line:
            urls.put(line.split()[-1])
    urls.put(None)


class Tally:
    """Counts checks, and turns them into the last line and the exit status."""

    def __init__(self) -> None:
        self.passed = 0
        self.failed = 0

    def check(self, rule: str, holds: bool, seen: object = "") -> None:
        self.passed += holds
        self.failed += not holds
        print(
            "ok  " if holds else "FAIL",
            f"{rule}: {seen}".removesuffix(": "),
            flush=True,
        )

    @contextmanager
    def section(self, name: str) -> Iterator[None]:
        """Counts an exception as one failure, so that later sections still run."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            traceback.print_exc()
            self.check(name, False, repr(error))

    def finish(self) -> NoReturn:
        print(f"{self.passed} passed, {self.failed} failed")
        sys.exit(1 if self.failed else 0)
