"""The release archive works far from the repository."""

import hashlib
import subprocess
import sys
import tarfile
from pathlib import Path

import httpx
import pytest
from cluster import ROOT
from harness import serve


@pytest.fixture(scope="module")
def release(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    command = [sys.executable, ROOT / "deploy/release.py", folder, "--binary", binary]
    archive = Path(subprocess.check_output(command, text=True).strip())
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    assert Path(f"{archive}.sha256").read_text().split() == [digest, archive.name]
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return folder / archive.name.removesuffix(".tar.gz")


def test_it_serves_its_page_and_talks_in_an_empty_folder(
    release, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with serve(release / "antiphon", "--profile=tiny") as url:
        for path in ["/", "/page/main.js", "/openapi.json"]:
            httpx.get(url.removesuffix("/v1") + path).raise_for_status()
        talk = [release / "antiphon", "talk", release / "question.wav", "--url", url]
        assert "Paris" in subprocess.check_output(talk, text=True)


def test_bash_completes_a_flag(release):
    script = """source "$0"; COMP_WORDS=(antiphon serve --thinker-m); COMP_CWORD=2
        _antiphon antiphon --thinker-m serve; echo "${COMPREPLY[@]}" """
    command = ["bash", "-c", script, release / "completions/antiphon.bash"]
    assert subprocess.check_output(command, text=True).split() == ["--thinker-model"]


def test_it_carries_the_licences_of_what_it_links(release):
    notices = (release / "THIRD-PARTY.txt").read_text("utf-8")
    for expected in ["Silero Team", "\ntokio ", "hexgrad", "Carnegie Mellon"]:
        assert expected in notices
    assert "\nantiphon" not in notices


def test_nothing_that_it_links_is_under_the_gpl(release):
    notices = (release / "THIRD-PARTY.txt").read_text("utf-8")
    listed = notices.split("=" * 100)[0]
    assert "\ntokio " in listed
    assert "GPL" not in listed
    assert b"espeak-ng crate" not in (release / "antiphon").read_bytes()
