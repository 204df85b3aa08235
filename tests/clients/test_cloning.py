"""OpenAI's SDK on the cloning routes, with a small Base model of random weights."""

import shutil
from pathlib import Path

import httpx
import pytest
from harness import serve
from openai import BadRequestError, NotFoundError, OpenAI
from test_openapi import Described
from voice import PATIENCE_S

REFERENCE = Path(__file__).parents[1] / "reference"
RECORDING = REFERENCE / "question.wav"


@pytest.fixture(scope="module")
def base_url(pytestconfig, tmp_path_factory):
    model, voices = tmp_path_factory.mktemp("model"), tmp_path_factory.mktemp("voices")
    shutil.copytree(REFERENCE / "qwen3/tts_base", model, dirs_exist_ok=True)
    for name in ["vocab.json", "merges.txt", "tokenizer_config.json"]:
        shutil.copy(REFERENCE / "omni" / name, model)
    flags = ["--asr=none", "--thinker=none", f"--talker={model}", "--random-weights"]
    flags += ["--device=cpu", "--max-batch=1", f"--cloned-voices={voices}"]
    with serve(pytestconfig.getoption("binary"), *flags) as url:
        yield url


@pytest.fixture(scope="module")
def audio(base_url):
    with OpenAI(
        base_url=base_url, api_key="unused", timeout=PATIENCE_S, max_retries=0
    ) as client:
        yield client.audio


def test_a_voice_is_made_used_and_deleted(audio):
    consents = audio.voice_consents
    made = [
        consents.create(name=name, language="en-US", recording=RECORDING)
        for name in "abc"
    ]
    assert list(consents.list(limit=2)) == made[::-1]
    consent = consents.update(made[0].id, name="Renamed")
    assert consents.retrieve(consent.id).name == "Renamed"

    voice = audio.voices.create(name="Ann", consent=consent.id, audio_sample=RECORDING)
    assert (voice.object, voice.type) == ("audio.voice", "audio_sample")
    request = {"model": "tts-1", "voice": {"id": voice.id}, "input": "a"}
    assert audio.speech.create(**request, response_format="pcm").content
    with pytest.raises(BadRequestError, match="from a prompt"):
        audio.voices.create(name="Bob", type="prompt", prompt="A deep voice.")

    assert audio.voices.delete(voice.id).deleted
    with pytest.raises(NotFoundError):
        audio.voices.delete(voice.id)
    with pytest.raises(BadRequestError, match="no voice"):
        audio.speech.create(**request)
    assert all(consents.delete(each.id).deleted for each in consents.list(limit=1))
    assert list(consents.list()) == []


def test_every_reply_is_as_described(base_url):
    root, consents = base_url.removesuffix("/v1"), "/v1/audio/voice_consents"
    with httpx.Client(base_url=root, timeout=PATIENCE_S, trust_env=False) as http:
        api, file = Described(http), RECORDING.read_bytes()

        def send(method, path, **options):
            return api.send(method, path, **options).raise_for_status().json()

        form = {"name": "Ann", "language": "en", "ref_text": "a", "consent": "a note"}
        consent = send("post", consents, data=form, files={"recording": file})
        send("post", "/v1/audio/voices", data=form, files={"audio_sample": file})
        assert send("get", "/v1/audio/voices")["uploaded_voices"]
        assert send("get", consents)["data"] == [consent]
        send("delete", "/v1/audio/voices/{voice_id}", ids={"voice_id": "Ann"})
        send("delete", consents + "/{consent_id}", ids={"consent_id": consent["id"]})
