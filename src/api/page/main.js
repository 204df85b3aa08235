// Joins the controls to the call, and shows what state they are in.

import { Call } from "./call.js";
import { giveBack, watchComposer } from "./composer.js";
import { Conversations } from "./conversations.js";
import { byId } from "./dom.js";
import { Health } from "./health.js";
import { showLevels } from "./levels.js";
import { openMicrophone } from "./microphone.js";
import { clearProblem, problemKind, showProblem, showTrouble, watchNotice } from "./notice.js";
import { loudness } from "./pcm.js";
import { Problem } from "./problems.js";
import { subprotocols, useKey } from "./server.js";
import { showCatalogue, wantsWebRtc, watchSettings } from "./settings.js";
import { watchSheet } from "./sheet.js";
import { guardUnsaved } from "./storage.js";
import { Transcript } from "./transcript.js";

const STATUS = {
  loading: "Loading",
  locked: "Locked",
  draining: "Shutting down",
  frozen: "Not responding",
  offline: "Offline",
  refused: "Call refused",
  ready: "Ready",
  connecting: "Connecting",
  listening: "Listening",
  hearing: "Hearing you",
  thinking: "Thinking",
  speaking: "Speaking",
};

const talkButton = byId("talk", HTMLButtonElement);
const interruptButton = byId("interrupt", HTMLButtonElement);

/** @type {(() => void) | undefined} Present while the microphone is on. */
let releaseMicrophone;
let askingForMicrophone = false;
/** Whether the microphone was on, or about to be, when the call last dropped. */
let wasTalking = false;
let inputLevel = 0;

const transcript = new Transcript();
const call = new Call(transcript, {
  onChange() {
    // A new question takes the place of one that went unanswered.
    if (call.activity === "hearing" && (problemKind() === "waiting" || problemKind() === "unanswered")) clearProblem();
    render();
  },
  onProblem: (problem) => showProblem(problem, problem.kind === "unanswered" ? answer : undefined),
  onRejected: giveBack,
  async onDrop(how) {
    wasTalking = askingForMicrophone || Boolean(releaseMicrophone);
    // A browser does not say why a socket failed, so ask the server how it is.
    const checked = health.recheck();
    stopTalking();
    const ready = (await checked) === "ready";
    if (call.activity !== "connecting" && !call.connected) showProblem(new Problem(ready ? how : "lost"), resume);
    render();
  },
});
const health = new Health({
  onChange(state) {
    showTrouble(state === "ready" || state === "connecting" ? undefined : new Problem(state));
    // The server is back, and there is nothing to try again.
    if (state === "ready" && problemKind() === "lost" && !wasTalking && !transcript.awaitsAnswer) clearProblem();
    render();
  },
  onCatalogue: showCatalogue,
});

/** @returns {keyof typeof STATUS} */
function status() {
  if (health.state !== "ready") return health.state;
  if (call.activity) return call.activity;
  if (problemKind() === "refused") return "refused";
  return releaseMicrophone ? "listening" : "ready";
}

function render() {
  const state = status();
  // Rewriting the same words would have a screen reader say them again.
  if (document.body.dataset.state !== state) byId("status", HTMLElement).textContent = STATUS[state];
  document.body.dataset.state = state;
  talkButton.classList.toggle("live", Boolean(releaseMicrophone));
  // Not `disabled`, which would drop the focus.
  talkButton.ariaDisabled = String(health.state !== "ready" && !releaseMicrophone);
  byId("talk-label", HTMLElement).textContent = releaseMicrophone ? "Mute" : "Talk";
  const replying = call.activity === "thinking" || call.activity === "speaking";
  if (!replying && document.activeElement === interruptButton) talkButton.focus();
  interruptButton.disabled = !replying;
}

/** @returns {Promise<boolean>} Whether the call is open. */
async function connect() {
  if (call.connected) return true;
  clearProblem();
  return call.open(await subprotocols());
}

/** Has the last question answered, as soon as the server is ready. */
async function answer() {
  call.wake();
  await health.untilReady();
  if (transcript.awaitsAnswer && (await connect())) call.answer();
}

/** Goes on from where the call dropped. */
function resume() {
  if (wasTalking) void startTalking();
  else if (!transcript.awaitsAnswer) void connect();
  void answer();
}

function offerToAnswer() {
  if (transcript.awaitsAnswer) showProblem(new Problem("waiting"), answer);
}

async function startTalking() {
  if (askingForMicrophone || releaseMicrophone || health.state !== "ready") return;
  askingForMicrophone = true;
  call.wake();
  clearProblem();
  try {
    if (!(await connect())) return;
    const { track, release } = await openMicrophone(
      (samples) => {
        inputLevel = Math.max(inputLevel, loudness(samples));
        call.hear(samples);
      },
      (problem) => {
        stopTalking();
        showProblem(problem, startTalking);
      },
    );
    releaseMicrophone = release;
    call.useMicrophone(track);
    // The browser's question may have outlasted the connection.
    if (!(await connect())) stopTalking();
  } catch (problem) {
    if (!(problem instanceof Problem)) throw problem;
    showProblem(problem, problem.kind === "insecure" ? undefined : startTalking);
  } finally {
    askingForMicrophone = false;
    render();
  }
}

function stopTalking() {
  releaseMicrophone?.();
  releaseMicrophone = undefined;
  call.useMicrophone(null);
  call.hearSilence();
  render();
}

talkButton.onclick = () => (releaseMicrophone ? stopTalking() : startTalking());
interruptButton.onclick = () => call.interrupt();
addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && !document.querySelector(":modal")) call.interrupt();
});
// The last chance to save how much of a reply was heard.
addEventListener("pagehide", () => {
  stopTalking();
  call.close("cut off");
});

guardUnsaved(byId("unsaved", HTMLElement));
new Conversations(transcript, {
  onLeave: () => call.close(),
  onEnter() {
    clearProblem();
    if (releaseMicrophone) void connect();
    offerToAnswer();
    render();
  },
});
watchComposer((text) => {
  clearProblem();
  call.type(text);
  void answer();
});
watchNotice({
  async onKey(key) {
    useKey(key);
    return (await health.recheck()) === "locked";
  },
  onClear: render,
});
watchSettings(() => {
  if (!call.connected || call.isOverWebRtc === wantsWebRtc()) return call.configure();
  call.close();
  if (releaseMicrophone) void connect();
});
watchSheet();
showLevels(byId("levels", HTMLCanvasElement), () => {
  const peak = inputLevel;
  inputLevel = 0;
  talkButton.style.setProperty("--level", String(peak ** 2));
  return [peak, call.level];
});
offerToAnswer();
void health.recheck();
