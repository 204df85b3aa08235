"""Two replicas behind a real HAProxy, with the configuration that is shipped."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from harness import start

ROOT = Path(__file__).resolve().parents[2]
KEY = "key-of-the-cluster"
PATIENCE_S = 300


def until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


@dataclass
class Replica:
    process: subprocess.Popen[str]
    address: str

    def metric(self, series: str) -> float:
        lines = httpx.get(f"http://{self.address}/metrics").text.splitlines()
        prefix = f"antiphon_{series}"
        named = (
            line for line in lines if line.startswith((prefix + " ", prefix + "{"))
        )
        return sum(float(line.split()[-1]) for line in named)


@contextmanager
def cluster(binary: Path, *flags: list[str]) -> Iterator[tuple[str, list[Replica]]]:
    """Gives the balancer's address, and a replica for each list of flags."""
    with ExitStack() as stack:
        replicas = []
        for own in flags:
            process, url = stack.enter_context(
                start(binary, "--profile=tiny", *own, keys=KEY)
            )
            replicas.append(Replica(process, url.split("/")[2]))
        # HAProxy takes over a socket that already listens, so no port is guessed.
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        addresses = {f"REPLICA_{n}": each.address for n, each in enumerate(replicas, 1)}
        addresses["BALANCER_ADDRESS"] = f"fd@{listener.fileno()}"
        balancer = stack.enter_context(
            subprocess.Popen(
                ["haproxy", "-f", ROOT / "deploy/haproxy.cfg"],
                env=os.environ | addresses | {"BALANCER_CONNECTIONS": "100"},
                pass_fds=[listener.fileno()],
            )
        )
        stack.callback(balancer.kill)
        yield f"127.0.0.1:{listener.getsockname()[1]}", replicas
