"""The page loses no conversation, draft or setting without a way back."""

import pytest
from browser import PHONE
from playwright.sync_api import expect
from voice import QUESTION

pytest_plugins = ["test_page_fixtures"]

DRAFT = "Half a thought"


@pytest.fixture
def talked(visitor, base_url, wire):
    """A visitor who has had one question answered."""
    visitor.open(base_url)
    visitor.ask("First")
    return visitor


def test_a_new_conversation_can_be_undone(talked, wire, look):
    talked.message.fill(DRAFT)
    talked.button("New conversation").dblclick()
    expect(talked.lines).to_have_count(0)
    expect(talked.message).to_have_value(DRAFT)
    look("undo")
    talked.button("Undo").click()
    talked.ask("Second")
    assert wire.told == ["First", "Noted.", "Second"]


def test_an_earlier_conversation_can_be_reopened_deleted_and_restored(
    talked, wire, look
):
    talked.button("New conversation").click()
    talked.ask("Second")
    assert wire.told == ["Second"]
    talked.page.reload()
    talked.button("Delete “First”").click()
    look("deleted", ["desktop"])
    talked.button("Restore “First”").click()
    talked.page.reload()
    talked.earlier.click()
    expect(talked.lines).to_have_text(["First", "Noted."])
    expect(talked.earlier).to_contain_text(["Second"])

    talked.button("Delete “Second”").click()
    assert "Second" not in talked.page.evaluate("JSON.stringify(localStorage)")


@pytest.mark.parametrize("leave", ["reload", "close"])
def test_the_conversation_draft_and_instructions_outlast_the_page(
    talked, base_url, wire, leave
):
    talked.message.fill(DRAFT)
    # The cursor stays in the instructions.
    talked.page.get_by_label("Instructions").press_sequentially("Be brief.")
    if leave == "close":
        closing = talked.page
        talked.new_tab()
        closing.close()
    talked.open(base_url)
    expect(talked.page.get_by_label("Instructions")).to_have_value("Be brief.")
    expect(talked.message).to_have_value(DRAFT)
    talked.ask("Second")
    assert wire.told == ["First", "Noted.", "Second"]
    assert wire.session["instructions"] == "Be brief."


def test_instructions_reach_an_open_call_while_the_cursor_is_in_them(talked, wire):
    talked.page.get_by_label("Instructions").press_sequentially("Be brief.")
    talked.wait_until(lambda: wire.session["instructions"] == "Be brief.")
    assert len(wire.calls) == 1


def test_two_tabs_do_not_overwrite_each_other(talked, base_url):
    first = talked.page
    talked.new_tab()
    talked.open(base_url)
    talked.page.get_by_label("Instructions").fill("Be brief.")
    talked.ask("In the second tab")
    second = talked.page

    talked.turn_to(first)
    expect(first.get_by_label("Instructions")).to_have_value("Be brief.")
    talked.ask("In the first tab")
    for page, said in (second, "In the second tab"), (first, "In the first tab"):
        talked.turn_to(page)
        page.reload()
        expect(talked.lines).to_have_text(["First", "Noted.", said, "Noted."])


def test_without_storage_the_page_warns_and_can_still_go_back(
    visitor, base_url, wire, look
):
    visitor.page.add_init_script(
        """for (const name of ["localStorage", "sessionStorage"])
            Object.defineProperty(window, name, {get() { throw new DOMException() }})"""
    )
    visitor.open(base_url)
    visitor.ask("First")
    expect(visitor.page.get_by_text("storage is blocked or full")).to_be_visible()
    look("unsaved")
    visitor.button("New conversation").click()
    visitor.earlier.click()
    expect(visitor.lines).to_have_text(["First", "Noted."])
    with visitor.page.expect_event("dialog") as asked:
        visitor.page.close(run_before_unload=True)
    asked.value.dismiss()


def test_a_suggestion_leaves_the_draft_alone(visitor, base_url, wire):
    visitor.open(base_url)
    visitor.message.fill(DRAFT)
    visitor.button(QUESTION).click()
    visitor.reply(0)
    assert wire.told == [QUESTION]
    assert visitor.message.input_value() == DRAFT


def test_a_long_paste_is_sent_whole(visitor, base_url, wire, look):
    text = "\n".join(f"Line {number} of a long letter." for number in range(300))
    visitor.open(base_url)
    for box in visitor.page.get_by_label("Instructions"), visitor.message:
        box.focus()
        visitor.page.keyboard.insert_text(text)
    look("paste")
    visitor.message.press("Enter")
    visitor.reply(0)
    assert wire.told == [text]
    assert wire.session["instructions"] == text


def test_an_answered_question_that_a_later_call_refuses_is_kept(talked, wire):
    wire.oversized = "First"
    talked.page.reload()
    talked.type("Second")
    expect(talked.lines).to_have_text(["First", "Noted.", "Second", "Noted."])
    expect(talked.problem).to_contain_text("text_bytes")
    expect(talked.message).to_have_value("")


def test_a_message_over_the_servers_limit_is_explained_and_given_back(
    visitor, base_url, wire
):
    text = "word " * 60_000 + "end"
    visitor.page.set_viewport_size(PHONE)
    visitor.open(base_url)
    visitor.type(text)
    expect(visitor.problem).to_contain_text("text_bytes")
    assert visitor.message.input_value() == text
    expect(visitor.lines).to_have_count(0)
    expect(visitor.status).to_have_text("Ready")
    assert wire.replies == 0
