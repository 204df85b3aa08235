"""Checks that recordings are heard whole and in time, whatever their container.

FOLDER holds two others. cases/ has the recordings named below, and speech/ has English
clips, which are joined into one talk to be subtitled.
"""

import argparse
import io
from itertools import pairwise
from pathlib import Path

import httpx
import numpy as np
import soundfile
from harness import Tally, serve

FIRST, SECOND = "arrives on Tuesday morning", "leave the parcel"
# Each sentence that must be heard, with the second at which it starts.
SENTENCES = {
    "late-audio.mp4": [(FIRST, 5.0)],
    "late-audio.mkv": [(FIRST, 5.0)],
    "gap.webm": [(FIRST, 0.0), (SECOND, 22.6)],
    "joined.webm": [(FIRST, 0.0), (SECOND, 2.6)],
    "default-track.mkv": [(FIRST, 0.0)],
    "voicemail.amr": [(FIRST, 0.0)],
    "voicemail-gsm.wav": [(FIRST, 0.0)],
    "call-g722.wav": [(FIRST, 0.0)],
    "mp3-in.wav": [(FIRST, 0.0)],
    "memo.caf": [(FIRST, 0.0)],
}
REFUSED = {"memo.wma": "WMA", "memo.spx": "Speex", "surround.m4a": "multichannel AAC"}
MARGIN_S = 0.6
TALK_S = 240
LINE_CHARACTERS = 42
CUE_S = 7


def upload(url: str, file: bytes, **fields: str) -> httpx.Response:
    return httpx.post(
        f"{url}/audio/transcriptions", files={"file": file}, data=fields, timeout=600
    )


def check_files(url: str, cases: Path, tally: Tally) -> None:
    timed = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    files = {name: (cases / name).read_bytes() for name in SENTENCES}
    files["joined.flac"] = b"".join(
        (cases / name).read_bytes() for name in ["first.flac", "second.flac"]
    )
    for name, file in files.items():
        heard = upload(url, file, language="english", **timed).json()
        starts = [w["start"] for w in heard["words"] if w["word"] in ("The", "Please")]
        expected = SENTENCES.get(name, SENTENCES["joined.webm"])
        is_right = len(starts) == len(expected) and all(
            text in heard["text"] and abs(start - due) < MARGIN_S
            for start, (text, due) in zip(starts, expected)
        )
        tally.check(name, is_right, f"{heard['text']} {starts}")
    for name, kind in REFUSED.items():
        answer = upload(url, (cases / name).read_bytes())
        tally.check(name, answer.status_code == 400 and kind in answer.text)


def seconds_of(stamp: str) -> float:
    hours, minutes, seconds = stamp.replace(",", ".").split(":")
    return int(hours) * 3600 + int(minutes) * 60 + float(seconds)


def check_subtitles(url: str, speech: Path, tally: Tally) -> None:
    clips = [soundfile.read(path) for path in sorted(speech.glob("en-*.flac"))]
    talk, rate = io.BytesIO(), clips[0][1]
    samples = np.concatenate([clip for clip, each in clips if each == rate])
    soundfile.write(talk, samples[: TALK_S * rate], rate, format="WAV")
    srt = upload(url, talk.getvalue(), language="en", response_format="srt").text
    cues = [cue.splitlines() for cue in srt.strip().split("\n\n")]
    times = [[seconds_of(stamp) for stamp in cue[1].split(" --> ")] for cue in cues]
    large = [
        cue for cue in cues if len(cue) > 4 or max(map(len, cue[2:])) > LINE_CHARACTERS
    ]
    tally.check(f"{len(cues)} cues fit two lines", not large, large)
    long = [(start, end) for start, end in times if not 0 < end - start <= CUE_S]
    tally.check(f"each is shown for at most {CUE_S} s", not long, long)
    tally.check("none overlaps", all(a[1] <= b[0] for a, b in pairwise(times)))
    tally.check("they last to the end", times[-1][1] > TALK_S - CUE_S, times[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the antiphon executable")
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    arguments, tally = parser.parse_args(), Tally()
    with serve(arguments.binary, "--thinker=none", "--talker=none") as url:
        with tally.section("the files are read"):
            check_files(url, arguments.folder / "cases", tally)
        with tally.section("the talk is subtitled"):
            check_subtitles(url, arguments.folder / "speech", tally)
    tally.finish()


if __name__ == "__main__":
    main()
