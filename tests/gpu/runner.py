"""What the steps share: the packed files, a deadline, servers, and the JSON report."""

import json
import os
import subprocess
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

HOME = Path(__file__).resolve().parent
BINARY = HOME / "antiphon"
SMALL = HOME / "small"
CONFIGS = HOME / "configs"
# Ten minutes, less the time to stop a server and write the report.
LIMIT_S = 580

Record = dict[str, Any]


class Runner:
    """Runs a step's parts. One that fails stops no other: time on a card is scarce."""

    def __init__(self, report: Path, is_small: bool) -> None:
        self.report, self.is_small = report, is_small
        self.records: list[Record] = []
        self.deadline = time.monotonic() + LIMIT_S
        self.scratch = tempfile.TemporaryDirectory()
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("ANTIPHON_") or name.startswith("ANTIPHON_KERNEL_")
        }
        self.env = {
            "ANTIPHON_KERNEL_SOURCES": str(HOME / "cu"),
            **inherited,
            "ANTIPHON_DEVICE": "cuda",
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }

    def time_left(self) -> float:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError(f"the step has used its {LIMIT_S} s")
        return left

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch.name))

    @contextmanager
    def part(self, name: str) -> Iterator[Record]:
        """The report is written after each part, so a step that is killed leaves one."""
        print(f"== {name}", flush=True)
        began, record = time.monotonic(), Record(name=name, verdict="passed")
        self.records.append(record)
        try:
            yield record
        except Exception as error:  # noqa: BLE001
            traceback.print_exc()
            record.update(verdict="failed", error=repr(error))
        record["seconds"] = round(time.monotonic() - began, 1)
        print(f"== {record['verdict']} in {record['seconds']} s", flush=True)
        self.report.write_text(json.dumps(self.records, indent=1) + "\n")

    def run(self, record: Record, *command: str | Path) -> None:
        """Gives the command --json, and keeps what it wrote even if it fails."""
        result = self.new_folder() / "result.json"
        try:
            subprocess.run(
                [*command, "--json", result],
                env=self.env,
                timeout=self.time_left(),
                check=True,
            )
        finally:
            if result.exists():
                record["result"] = json.loads(result.read_text())

    def config(self, settings: str) -> str:
        """The flag for a config file of these lines."""
        path = self.new_folder() / "config.toml"
        path.write_text(settings)
        return f"--config={path}"

    @contextmanager
    def serve(self, record: Record, *flags: str | Path) -> Iterator[str]:
        """Gives a ready server's URL. Its log and its time to start go in the record."""
        log, began = self.new_folder() / "log", time.monotonic()
        command = [BINARY, "serve", "--host=127.0.0.1", "--port=0", *flags]
        with (
            log.open("w") as sink,
            subprocess.Popen(command, env=self.env, stderr=sink) as server,
        ):
            try:
                while " ready in " not in (text := log.read_text()):
                    if server.poll() is not None:
                        raise RuntimeError(f"the server did not start: {text[-2000:]}")
                    time.sleep(min(0.1, self.time_left()))
                record["ready_seconds"] = round(time.monotonic() - began, 1)
                address = text.split(" ready in ")[1].split("://")[1].split("/")[0]
                yield f"http://{address.split()[0]}"
            finally:
                server.kill()
                record["log"] = log.read_text().splitlines()[:60]
