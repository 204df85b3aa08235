"""The server does what /openapi.json says: its methods, its fields and its responses."""

import base64
import json

import httpx
import pytest
from jsonschema import Draft202012Validator
from voice import PATIENCE_S, QUESTION, SEED, TOOL_QUESTION, wav

SPEECH = "/v1/audio/speech"
CHAT = "/v1/chat/completions"
TRANSCRIPTIONS = "/v1/audio/transcriptions"
SMALLEST = {
    SPEECH: {"input": "Hi."},
    CHAT: {"messages": [{"role": "user", "content": "Hi."}], "max_tokens": 2},
}
# A value of the wrong type means their default.
LENIENT = {"model", "voice"}


class Described:
    """A client that checks each response against the description."""

    def __init__(self, http):
        self.http = http
        self.description = http.get("/openapi.json").json()

    def resolve(self, schema):
        if "$ref" not in schema:
            return schema
        _, _, kind, name = schema["$ref"].split("/")
        return self.description["components"][kind][name]

    def validate(self, value, schema):
        # A field that the description does not know is a fault too.
        def closed(node):
            if isinstance(node, list):
                return [closed(item) for item in node]
            if not isinstance(node, dict):
                return node
            shut = {"additionalProperties": False} if "properties" in node else {}
            return {key: closed(item) for key, item in node.items()} | shut

        whole = schema | {"components": self.description["components"]}
        Draft202012Validator(closed(whole)).validate(value)

    def request_schema(self, path):
        [body] = self.description["paths"][path]["post"]["requestBody"][
            "content"
        ].values()
        return self.resolve(body["schema"])

    def send(self, method, path, ids=None, **options):
        url = path.format(**ids) if ids else path.replace("{id}", "a/b")
        response = self.http.request(method, url, **options)
        responses = self.description["paths"][path][method]["responses"]
        expected = responses["200" if response.is_success else "default"]
        media_type = response.headers["content-type"].split(";")[0]
        schema = self.resolve(expected)["content"][media_type].get("schema")
        if media_type == "application/json":
            self.validate(response.json(), schema)
        elif media_type == "text/event-stream":
            events = response.text.removesuffix("data: [DONE]\n\n").split("data: ")[1:]
            assert events
            for event in events:
                self.validate(json.loads(event), schema)
        return response

    def post(self, path, request):
        self.validate(request, self.request_schema(path))
        self.send("post", path, json=request).raise_for_status()


@pytest.fixture(scope="module")
def api(base_url):
    root = base_url.removesuffix("/v1")
    with httpx.Client(base_url=root, timeout=PATIENCE_S, trust_env=False) as http:
        yield Described(http)


def test_each_path_takes_just_its_described_methods(api):
    for path, operations in api.description["paths"].items():
        for method in ["get", "post", "put", "delete"]:
            if method in operations:
                # This server is no encoder, and has no such call.
                is_absent = path == "/v1/encoder/rows" or "{call_id}" in path
                usual = (404,) if is_absent else (200, 400)
                assert api.send(method, path).status_code in usual, (method, path)
            else:
                assert api.http.request(method, path).status_code == 405, (method, path)


@pytest.mark.parametrize("path", [SPEECH, CHAT])
def test_each_described_field_is_read_and_has_its_described_range(api, path):
    for name, schema in api.request_schema(path)["properties"].items():
        wrong = [] if name in LENIENT else [[[0], 0]]
        wrong += [schema["minimum"] - 1] if "minimum" in schema else []
        wrong += [schema["maximum"] + 0.01] if "maximum" in schema else []
        for value in wrong:
            refusal = api.send("post", path, json=SMALLEST[path] | {name: value})
            assert refusal.json()["error"]["param"].startswith(name), (name, value)
        ends = [schema[end] for end in ["minimum", "maximum"] if end in schema]
        for value in schema.get("enum", []) + ends:
            api.post(path, SMALLEST[path] | {name: value})


@pytest.mark.parametrize("path", [TRANSCRIPTIONS, "/v1/audio/translations"])
def test_every_kind_of_transcript_is_as_described(api, voice, path):
    fields = api.request_schema(path)["properties"]
    lists = {
        name: fields[name]["items"]["enum"]
        for name in ["timestamp_granularities[]", "include[]"]
    }
    forms = [{"response_format": name} for name in fields["response_format"]["enum"]]
    forms += [
        {"response_format": "verbose_json"} | lists,
        {"include[]": "logprobs"},
        {"include[]": "logprobs", "stream": "true"},
    ]
    for form in forms:
        files = {"file": wav(voice.say(QUESTION))}
        assert "France" in api.send("post", path, data=form, files=files).text, form


@pytest.mark.parametrize("stream", [False, True])
def test_every_kind_of_reply_is_as_described(api, voice, stream):
    recording = {"data": base64.b64encode(wav(voice.say(TOOL_QUESTION))).decode()}
    content = [{"type": "input_audio", "input_audio": recording}]
    request = SEED | {"messages": [{"role": "user", "content": content}]}
    request |= {"stream": stream, "stream_options": {"include_usage": True}}
    tool = {"type": "function", "function": {"name": "get_weather"}}
    for kind in [
        {"max_tokens": 4},
        {"max_tokens": 4, "modalities": ["text", "audio"], "audio": {"voice": "ash"}},
        {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False},
    ]:
        api.post(CHAT, request | kind)
