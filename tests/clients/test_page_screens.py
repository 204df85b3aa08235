"""The page on small screens, and what it keeps in view."""

import pytest
from browser import DESKTOP, LANDSCAPE, PHONE
from playwright.sync_api import expect

pytest_plugins = ["test_page_fixtures"]


@pytest.fixture
def sheet(visitor, base_url, wire):
    """The settings, open on a phone over a conversation whose reply is still under way."""
    wire.status = None
    visitor.page.set_viewport_size(PHONE)
    visitor.open(base_url)
    visitor.type("First")
    expect(visitor.replies).to_contain_text("Noted")
    visitor.button("Settings").click()
    return visitor.page.get_by_label("Instructions")


def test_a_tap_outside_the_sheet_closes_it_and_presses_nothing(visitor, sheet, look):
    look("sheet", ["landscape", "phone"])
    box = visitor.page.locator("#restart").bounding_box()
    visitor.page.touchscreen.tap(box["x"] + 20, box["y"] + 20)
    expect(sheet).to_be_hidden()
    expect(visitor.lines).to_have_count(2)
    expect(visitor.button("Settings")).to_be_focused()


def test_the_sheet_keeps_the_focus_and_escape_gives_it_back(visitor, sheet):
    page = visitor.page
    # Here the sheet scrolls, which makes it one more thing that could take the focus.
    page.set_viewport_size(LANDSCAPE)
    visitor.button("Done").press("Enter")
    page.keyboard.press("Enter")
    for key in ["Shift+Tab"] * 6 + ["Tab"] * 6:
        page.keyboard.press(key)
        assert page.locator("aside :focus").count() == 1
    page.keyboard.press("Escape")
    expect(sheet).to_be_hidden()
    expect(visitor.button("Settings")).to_be_focused()
    assert "interrupted" not in visitor.replies.inner_text()


def test_the_sheet_becomes_a_column_when_the_screen_widens(visitor, sheet):
    sheet.fill("Be brief.")
    visitor.page.set_viewport_size(DESKTOP)
    visitor.button("Interrupt").click()
    expect(sheet).to_be_in_viewport()
    expect(sheet).to_have_value("Be brief.")


def test_a_phone_on_its_side_has_room_for_the_dock_a_notice_and_the_words(
    visitor, base_url, wire
):
    visitor.page.set_viewport_size(LANDSCAPE)
    visitor.open(base_url)
    visitor.ask("First")
    visitor.context.clear_permissions()
    visitor.context.grant_permissions([])
    visitor.button("Talk").click()
    expect(visitor.problem).to_contain_text("The microphone is blocked")
    for part in visitor.page.locator("#dock"), visitor.problem, visitor.lines.last:
        expect(part).to_be_in_viewport(ratio=1)


def test_sending_while_scrolled_up_shows_the_message_and_its_reply(
    visitor, base_url, wire
):
    visitor.page.set_viewport_size(PHONE)
    visitor.open(base_url)
    visitor.ask("A long message. " * 200)
    visitor.page.get_by_role("log").evaluate(
        """log => new Promise(scrolled => {
            log.addEventListener("scrollend", scrolled);
            log.scrollTo({top: 0, behavior: "smooth"});
        })"""
    )
    expect(visitor.replies.first).not_to_be_in_viewport()
    visitor.ask("Second")
    expect(visitor.questions.last).to_be_in_viewport()
    expect(visitor.replies.last).to_be_in_viewport()


def test_the_models_include_every_voice(visitor, base_url):
    voices = ["en_US-ljspeech-medium", "en_GB-vctk-medium:p1", "en_GB-vctk-medium:p2"]
    listed = {"voices": voices, "default": voices[0]}
    visitor.page.route("**/audio/voices", lambda route: route.fulfill(json=listed))
    visitor.open(base_url)
    assert visitor.page.locator("#models").inner_text().count("en_GB-vctk-medium") == 1
