"""The page, as people use it."""

import json
import re

from browser import INSECURE_HOST, PHONE
from harness import serve
from playwright.sync_api import expect
from voice import INTERRUPTION, LONG_QUESTION, QUESTION, words

pytest_plugins = ["test_page_fixtures"]

RAMBLE = (
    "This morning I walked to the market and bought some bread and some cheese and then I went home "
    * 5
)
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b> &amp;'


def test_a_spoken_conversation_with_an_interruption(visitor, base_url, voice, look):
    visitor.open(base_url)
    look("welcome")
    visitor.page.get_by_role("meter").evaluate(
        """meter => new MutationObserver(() => {
            window.loudest = Math.max(window.loudest ?? 0, meter.ariaValueNow);
        }).observe(meter, {attributes: true})"""
    )
    visitor.say(voice.say(QUESTION))
    answer = visitor.reply(0)
    assert "capital of France" in visitor.questions.first.inner_text()
    assert "paris" in words(answer.inner_text())
    assert visitor.page.evaluate("loudest") > 50
    stages = ["Hearing", "Thinking", "Voicing", "Your pause"]
    figures = [re.compile(rf"{stage} [\d.]+ m?s") for stage in stages]
    expect(answer.locator(".delay li")).to_have_text(figures)

    visitor.say(voice.say(LONG_QUESTION))
    visitor.hear_a_while()
    visitor.say(voice.say(INTERRUPTION))
    expect(visitor.replies.nth(1)).to_contain_text("interrupted")
    assert visitor.replies.nth(1).locator(".words s").inner_text()
    expect(visitor.replies.last).to_contain_text("Rome")
    expect(visitor.status).to_have_text("Listening")
    expect(visitor.problem).to_be_hidden()
    look("conversation")


def test_words_show_while_they_are_spoken_and_muting_ends_the_turn(
    visitor, base_url, voice
):
    visitor.open(base_url)
    visitor.say(voice.say(RAMBLE))
    expect(visitor.questions.first).to_contain_text("morning")
    expect(visitor.status).to_have_text("Hearing you")
    visitor.button("Mute").click()
    expect(visitor.questions.first).to_have_attribute("aria-busy", "false")
    expect(visitor.replies).to_have_count(1)


def test_the_keyboard_alone_talks_types_and_interrupts(visitor, base_url, sent):
    visitor.open(base_url)
    keyboard = visitor.page.keyboard
    for label in "Mute", "Talk":
        keyboard.press("Space")
        expect(visitor.button(label)).to_be_focused()
    keyboard.press("Tab")
    keyboard.type(LONG_QUESTION + "\n")
    visitor.hear_a_while()
    keyboard.press("Escape")
    expect(visitor.replies.first).to_contain_text("interrupted")
    expect(visitor.status).to_have_text("Ready")
    [cut] = sent["conversation.item.truncate"]
    assert cut["audio_end_ms"] > 0


def test_settings_reach_the_call_and_are_remembered(visitor, base_url, client, sent):
    page = visitor.page
    page.set_viewport_size(PHONE)
    visitor.open(base_url)
    visitor.button("Settings").click()
    voices = client.get("/audio/voices", cast_to=object)["voices"]
    expect(page.get_by_label("Voice").locator("option")).to_have_text(voices)
    page.get_by_label("Instructions").fill("Answer in one word.")
    page.get_by_label("Answer when").select_option("semantic_vad")
    visitor.button("Done").click()

    visitor.open(base_url)
    visitor.button(QUESTION).click()
    expect(visitor.replies.first).to_contain_text("Paris")
    session = sent["session.update"][0]["session"]
    assert session["instructions"] == "Answer in one word."
    assert session["audio"]["input"]["turn_detection"] == {"type": "semantic_vad"}
    assert session["audio"]["output"] == {"voice": voices[0]}

    visitor.button("New conversation").click()
    expect(visitor.replies).to_have_count(0)
    expect(visitor.status).to_have_text("Ready")


def test_markup_from_either_side_shows_as_text(visitor, base_url, look):
    def add_markup(socket):
        def pass_on(message):
            socket.send(message)
            event = json.loads(message)
            if event["type"] == "response.content_part.added":
                for kind, fields in {
                    "response.output_audio_transcript.delta": {"delta": MARKUP},
                    "conversation.item.input_audio_transcription.completed": {
                        "item_id": "spoken",
                        "transcript": MARKUP,
                    },
                    "error": {"error": {"message": MARKUP}},
                }.items():
                    socket.send(json.dumps(event | fields | {"type": kind}))

        socket.connect_to_server().on_message(pass_on)

    visitor.page.route_web_socket("**/realtime", add_markup)
    visitor.open(base_url)
    visitor.type(f"{MARKUP} {'long' * 30}")
    typed, spoken = visitor.questions.nth(0), visitor.questions.nth(1)
    for place in typed, spoken, visitor.replies, visitor.problem:
        expect(place).to_contain_text(MARKUP)
        expect(place.locator("img, b")).to_have_count(0)
    look("markup")


def test_a_denied_microphone_is_explained(visitor, base_url, look):
    visitor.context.clear_permissions()
    visitor.context.grant_permissions([])
    visitor.open(base_url)
    visitor.button("Talk").click()
    expect(visitor.problem).to_contain_text("The microphone is blocked")
    look("denied")
    visitor.context.grant_permissions(["microphone"])
    visitor.button("Try again").click()
    expect(visitor.button("Mute")).to_be_focused()


def test_a_name_that_is_not_allowed_is_explained(visitor, base_url):
    visitor.open(base_url.replace("127.0.0.1", INSECURE_HOST))
    visitor.type(QUESTION)
    expect(visitor.problem).to_contain_text("--allowed-origins")


def test_an_insecure_origin_is_explained_and_typing_still_works(visitor, pytestconfig):
    flags = ["--profile=tiny", "--allowed-origins=*"]
    with serve(pytestconfig.getoption("binary"), *flags) as url:
        visitor.open(url.replace("127.0.0.1", INSECURE_HOST))
        visitor.button("Talk").click()
        expect(visitor.problem).to_contain_text("needs a secure address")
        visitor.type(QUESTION)
        expect(visitor.replies.first).to_contain_text("Paris")


def test_a_server_with_keys_asks_for_one(visitor, look, pytestconfig):
    key, page = "a/key+that=no;subprotocol", visitor.page
    flags = ["--profile=tiny", "--asr=none"]
    with serve(pytestconfig.getoption("binary"), *flags, keys=key) as url:
        page.goto(url.removesuffix("v1"))
        expect(visitor.status).to_have_text("Locked")
        page.get_by_label("API key").fill("wröng")
        visitor.button("Unlock").click()
        expect(visitor.problem.locator("strong")).to_contain_text("not accepted")
        expect(page.get_by_label("API key")).to_have_attribute("aria-invalid", "true")
        expect(page.get_by_label("API key")).to_be_focused()
        look("locked")
        page.get_by_label("API key").fill(key)
        visitor.button("Unlock").click()
        expect(visitor.status).to_have_text("Ready")
        visitor.type(QUESTION)
        expect(visitor.reply(0)).to_contain_text("Paris")
