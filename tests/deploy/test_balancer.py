"""Calls through HAProxy while a replica is full, drains or dies."""

import json
import subprocess
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from cluster import KEY, PATIENCE_S, ROOT, cluster, until
from websockets.exceptions import (
    ConnectionClosedError,
    ConnectionClosedOK,
    InvalidStatus,
)
from websockets.sync.client import connect

CALLERS, TURNS = 2, 3
# Far more speech than a server renders ahead of its playback.
REPLY_TOKENS = 30
# With no candidates, as a browser's first offer has.
OFFER = f"""v=0
o=- 1 1 IN IP4 127.0.0.1
s=-
t=0 0
a=group:BUNDLE 0
m=audio 9 UDP/TLS/RTP/SAVPF 111
c=IN IP4 0.0.0.0
a=ice-ufrag:test
a=ice-pwd:{"0" * 22}
a=fingerprint:sha-256 {":".join(["00"] * 32)}
a=setup:actpass
a=mid:0
a=sendrecv
a=rtcp-mux
a=rtpmap:111 opus/48000/2
"""


@contextmanager
def dial(address, query=""):
    url, headers = (
        f"ws://{address}/v1/realtime{query}",
        {"Authorization": f"Bearer {KEY}"},
    )
    with connect(
        url, additional_headers=headers, open_timeout=PATIENCE_S, ping_interval=None
    ) as call:
        expect(call, "session.created")
        yield call


def expect(call, kind):
    while (event := json.loads(call.recv(PATIENCE_S)))["type"] != kind:
        assert event["type"] != "error", event
    return event


def begin_a_reply(call):
    text = [{"type": "input_text", "text": "Tell me a very long story about a fox."}]
    response = {"instructions": "", "max_output_tokens": REPLY_TOKENS}
    response["input"] = [{"type": "message", "role": "user", "content": text}]
    call.send(json.dumps({"type": "response.create", "response": response}))
    expect(call, "response.output_audio.delta")


@pytest.fixture
def talking(binary, tmp_path):
    """The balancer's address, then each replica with a call that is open on it."""
    config = tmp_path / "replica.toml"
    config.write_text("[cpu]\nthreads = 1")
    flags = [f"--config={config}", "--device=cpu", f"--grace-seconds={PATIENCE_S}"]
    with cluster(binary, flags, flags) as (address, replicas), dial(address) as first:
        replicas.sort(key=lambda replica: -replica.metric("calls"))
        with dial(address) as second:
            assert [replica.metric("calls") for replica in replicas] == [1, 1]
            yield address, *zip(replicas, [first, second], strict=True)


@contextmanager
def calling(binary, address, report):
    """Runs the harness, with a caller for each replica. What it yields gets the results."""
    command = [binary, "bench", f"--url=http://{address}", f"--api-key={KEY}"]
    command += ["--streams=0", f"--callers={CALLERS}", f"--turns={TURNS}"]
    command += ["--reconnect", "--arrivals=1s", f"--timeout={PATIENCE_S}s"]
    command += [
        f"--json={report}",
        "--questions",
        ROOT / "tests/reference/question.wav",
    ]
    results = {}
    with subprocess.Popen(command) as bench:
        try:
            yield results
            assert bench.wait(PATIENCE_S) == 0
        finally:
            bench.kill()
    results |= json.loads(report.read_text())["servers"][0]["runs"][0]["calls"]


def assert_one_caller_moved_with_its_history(calls):
    assert calls["reconnections"] == 1 and calls["replayed_items"] >= 2, calls
    assert not calls["errors"]
    for caller in {turn["caller"] for turn in calls["turns"]}:
        turns = [turn for turn in calls["turns"] if turn["caller"] == caller]
        answered = [turn for turn in turns if turn["outcome"] == "answered"]
        assert [("Paris" in turn["said"]) for turn in answered] == [True] * TURNS, turns
        # A call that had lost its history would have a shorter prompt than the turn before.
        prompts = [turn["input_tokens"] for turn in answered]
        assert prompts == sorted(set(prompts)), turns


def test_draining_a_replica_cuts_no_reply_short(binary, talking, tmp_path):
    address, (leaving, its_call), (staying, _) = talking
    with calling(binary, address, tmp_path / "report.json") as calls:
        until(lambda: leaving.metric("calls") == staying.metric("calls") == 2)
        until(lambda: leaving.metric("responses_total") > 0)
        begin_a_reply(its_call)
        leaving.process.terminate()
        response = expect(its_call, "response.done")["response"]
        assert response["usage"]["output_tokens"] == REPLY_TOKENS, response
        assert response["status_details"]["reason"] == "max_output_tokens", response
        with pytest.raises(ConnectionClosedOK, match="1001"):
            expect(its_call, "no such event")
        assert leaving.process.wait(PATIENCE_S) == 0
    assert (calls["cut_short"], calls["closed"]) == (0, {"1001": 1})
    assert_one_caller_moved_with_its_history(calls)


def test_killing_a_replica_ends_only_its_own_calls(binary, talking, tmp_path):
    address, (dying, its_call), (staying, other_call) = talking
    with calling(binary, address, tmp_path / "report.json") as calls:
        until(lambda: dying.metric("calls") == staying.metric("calls") == 2)
        until(lambda: dying.metric("responses_total") > 0)
        dying.process.kill()
        with pytest.raises(ConnectionClosedError):
            expect(its_call, "no such event")
    begin_a_reply(other_call)
    assert calls["closed"] == {"no close frame": 1}
    assert_one_caller_moved_with_its_history(calls)


def test_a_caller_is_refused_only_when_every_replica_is_full(binary):
    empty = ["--asr=none", "--thinker=none", "--talker=none"]
    limits = [[*empty, f"--max-sessions={limit}"] for limit in (1, 4)]
    with cluster(binary, *limits) as (address, (small, large)), ExitStack() as calls:
        for _ in range(5):
            calls.enter_context(dial(address))
        assert (small.metric("calls"), large.metric("calls")) == (1, 4)
        assert small.metric("refusals_total") > 0, "no refusal was retried"
        with pytest.raises(InvalidStatus) as refusal:
            calls.enter_context(dial(address))
        response = refusal.value.response
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")

        for path, status in [("/", 200), ("/metrics", 404), ("/%6detrics", 404)]:
            assert httpx.get(f"http://{address}{path}").status_code == status, path


def test_a_sideband_and_a_hang_up_find_their_calls_replica(binary):
    empty = ["--asr=none", "--thinker=none", "--talker=none"]
    named = [[*empty, f"--replica=replica{number}"] for number in (1, 2)]
    headers = {"Authorization": f"Bearer {KEY}"}
    with cluster(binary, *named) as (address, _):
        calls = f"http://{address}/v1/realtime/calls"
        answers = [httpx.post(calls, headers=headers, content=OFFER) for _ in range(4)]
        ids = sorted(answer.headers["location"].split("/")[-1] for answer in answers)
        assert {call_id.split("_")[1] for call_id in ids} == {"replica1", "replica2"}
        for call_id in ids:
            with dial(address, f"?call_id={call_id}") as sideband:
                httpx.post(
                    f"{calls}/{call_id}/hangup", headers=headers
                ).raise_for_status()
                with pytest.raises(ConnectionClosedOK, match="the call has ended"):
                    expect(sideband, "no such event")
