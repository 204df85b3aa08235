"""The page tells the truth about a server or a connection that fails, and goes on afterwards."""

import signal

import pytest
from harness import start
from playwright.sync_api import expect
from voice import LONG_QUESTION, QUESTION

pytest_plugins = ["test_page_fixtures"]

# The first phrase is over at once, and not one word of the second is for half a minute.
HEARD, UNHEARD = "Once upon a time,", "supercalifragilistic"
STORY = [(HEARD, 0.1), (f" {UNHEARD}", 30)]


def test_the_status_follows_a_server_that_freezes_thaws_and_dies(
    visitor, pytestconfig, look
):
    flags = ["--profile=tiny", "--asr=none"]
    with start(pytestconfig.getoption("binary"), *flags) as (server, url):
        visitor.open(url)
        server.send_signal(signal.SIGSTOP)
        expect(visitor.status).to_have_text("Not responding")
        expect(visitor.button("Talk")).to_be_disabled()
        look("frozen")
        server.send_signal(signal.SIGCONT)
        expect(visitor.status).to_have_text("Ready")
        expect(visitor.problem).to_be_hidden()

        visitor.button("Talk").click()
        expect(visitor.status).to_have_text("Listening")
        visitor.message.fill(QUESTION)
        server.send_signal(signal.SIGSTOP)
        visitor.page.keyboard.press("Enter")
        expect(visitor.status).to_have_text("Not responding")
        expect(visitor.button("Talk")).to_be_visible()
        server.send_signal(signal.SIGCONT)
        expect(visitor.status).to_have_text("Ready")
        visitor.button("Try again").click()
        expect(visitor.replies).to_have_count(1)

        server.kill()
        expect(visitor.status).to_have_text("Offline")
        expect(visitor.button("Talk")).to_be_visible()
        expect(visitor.questions.first).to_contain_text(QUESTION)


def test_the_status_follows_a_restart_while_the_page_is_idle(visitor, base_url, wire):
    def refuse(code):
        error = {"error": {"code": code}}
        page.route("**/readyz", lambda route: route.fulfill(status=503, json=error))

    page = visitor.page
    visitor.open(base_url)
    visitor.ask("First")
    refuse("server_draining")
    expect(visitor.status).to_have_text("Shutting down")
    page.route("**/readyz", lambda route: route.abort())
    wire.drop()
    expect(visitor.status).to_have_text("Offline")
    refuse("not_ready")
    expect(visitor.status).to_have_text("Loading")
    page.unroute("**/readyz")
    expect(visitor.status).to_have_text("Ready")
    expect(visitor.problem).to_be_hidden()


def test_a_message_waits_for_a_server_that_is_not_ready(visitor, base_url):
    page = visitor.page
    page.route("**/readyz", lambda route: route.abort())
    page.goto(base_url.removesuffix("v1"))
    expect(visitor.problem).to_contain_text("cannot be reached")
    loading = {"error": {"code": "not_ready"}}
    page.route("**/readyz", lambda route: route.fulfill(status=503, json=loading))
    expect(visitor.problem).to_contain_text("still loading")
    visitor.type(QUESTION)
    page.unroute("**/readyz")
    expect(visitor.replies.first).to_contain_text("Paris")
    expect(visitor.problem).to_be_hidden()


@pytest.mark.parametrize("fault", ["lost", "failed", "reload"])
def test_a_cut_reply_looks_cut_and_is_replayed_as_far_as_it_was_heard(
    visitor, base_url, wire, look, fault
):
    wire.phrases, wire.status = STORY, None
    visitor.open(base_url)
    visitor.type(LONG_QUESTION)
    expect(visitor.replies).to_contain_text(UNHEARD)
    visitor.hear_a_while()
    wire.phrases, wire.status = [("Noted.", 0.1)], "completed"
    if fault == "lost":
        wire.drop()
    elif fault == "failed":
        wire.fail_reply()
    else:
        visitor.page.reload()
    expect(visitor.replies.locator(".remark")).to_have_text("cut off")
    expect(visitor.replies.locator(".words s")).to_have_text(UNHEARD)
    expect(visitor.button("Try again")).to_be_visible()
    look(f"cut-{fault}")
    visitor.page.reload()
    visitor.button("Try again").click()
    visitor.reply(1)
    assert wire.told == [LONG_QUESTION, HEARD]


def test_a_connection_that_goes_silent_counts_as_lost(visitor, base_url, wire):
    wire.status = None
    visitor.open(base_url)
    visitor.type(QUESTION)
    expect(visitor.replies).to_contain_text("Noted")
    wire.silent = True
    expect(visitor.problem).to_contain_text("The connection was lost")
    expect(visitor.replies.locator(".remark")).to_have_text("cut off")


def test_trying_again_answers_the_question_and_turns_the_microphone_back_on(
    visitor, base_url, wire
):
    visitor.open(base_url)
    visitor.say(b"")
    wire.silent = True
    visitor.type(QUESTION)
    wire.drop()
    expect(visitor.button("Talk")).to_be_visible()
    wire.silent = False
    visitor.button("Try again").click()
    visitor.reply(0)
    expect(visitor.status).to_have_text("Listening")
    assert (wire.told, wire.replies) == ([QUESTION], 1)


def test_trying_again_does_not_answer_a_question_twice(visitor, base_url, wire, look):
    visitor.open(base_url)
    visitor.ask("First")
    wire.drop()
    expect(visitor.problem).to_contain_text("The connection was lost")
    look("lost")
    visitor.button("Try again").click()
    visitor.wait_until(lambda: len(wire.calls) == 2)
    expect(visitor.status).to_have_text("Ready")
    visitor.ask("Second")
    assert (wire.told, wire.replies) == (["First", "Noted.", "Second"], 2)


def test_the_model_remembers_the_conversation_after_a_reload(visitor, base_url):
    visitor.open(base_url)
    visitor.ask(QUESTION)
    visitor.open(base_url)
    expect(visitor.replies.locator(".delay")).to_be_visible()
    # This names no place, so only the history can answer it.
    visitor.type("Which language do people speak there?")
    expect(visitor.replies.nth(1)).to_contain_text("French")


def test_a_refused_call_is_explained_and_the_message_is_kept(visitor, base_url, look):
    page = visitor.page
    page.route_web_socket("**/realtime", lambda socket: socket.close())
    visitor.open(base_url)
    visitor.type(QUESTION)
    expect(visitor.problem).to_contain_text("did not take the call")
    expect(visitor.status).to_have_text("Call refused")
    look("refused")
    page.route_web_socket("**/realtime", lambda socket: socket.connect_to_server())
    visitor.button("Try again").click()
    expect(visitor.replies).to_have_count(1)
    expect(visitor.questions).to_contain_text([QUESTION])
