// The side panel as a modal sheet, on a screen too narrow to show it beside the conversation.

import { byId } from "./dom.js";

const sheet = byId("sheet", HTMLDialogElement);
const panel = byId("panel", HTMLElement);
const opener = byId("open-settings", HTMLButtonElement);
const doneButton = byId("close-settings", HTMLButtonElement);

export function closeSheet() {
  sheet.close();
}

export function watchSheet() {
  opener.onclick = () => {
    sheet.append(panel);
    sheet.showModal();
    doneButton.focus();
  };
  sheet.onclose = () => {
    if (!sheet.open) sheet.before(panel);
  };
  doneButton.onclick = closeSheet;

  // On the click, and not by `closedby`, which closes sooner and may leave a tap to land on what is underneath.
  // A press that began inside is a selection being dragged.
  let pressedBackdrop = false;
  sheet.onpointerdown = ({ target }) => (pressedBackdrop = target === sheet);
  sheet.onclick = ({ target }) => {
    if (pressedBackdrop && target === sheet) closeSheet();
  };
  sheet.onkeydown = wrapFocus;

  // A screen that widens, as a tablet's does when it turns, has a place for the panel.
  addEventListener("resize", () => {
    if (!opener.offsetParent) closeSheet();
  });
}

/**
 * A modal dialog keeps Tab from the page behind it, but not from the browser's own controls.
 * @param {KeyboardEvent} event
 */
function wrapFocus(event) {
  const stops = [...panel.querySelectorAll(":enabled:not(option)")];
  if (event.shiftKey) stops.reverse();
  const [first] = stops;
  // The sheet itself has the focus after a click on its text.
  const hasNext = stops.slice(0, -1).some((stop) => stop === event.target);
  if (event.key === "Tab" && !hasNext && first instanceof HTMLElement) {
    event.preventDefault();
    first.focus();
  }
}
