#!/usr/bin/env python3
"""Makes a release archive: the binary, its manual, shell completions and every licence."""

import argparse
import hashlib
import json
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SHIPPED = ["README.md", "CONTRIBUTING.md", "LICENSE"]
SHIPPED += ["config", "deploy", "docs", "examples"]
NOT_SHIPPED = ["__pycache__", "release.py", "Dockerfile*", "Cargo.toml", "src"]
COMPLETIONS = {"bash": "antiphon.bash", "zsh": "_antiphon", "fish": "antiphon.fish"}
NOTICE_NAME = re.compile(r"(?i)(un)?licen[cs]e|copying|copyright|notice")
NOT_NOTICES = {".rs", ".c", ".h", ".py", ".toml", ".yml", ".json"}
# What the binary holds besides crates: each one's name, licence and licence file.
BUILT_IN = [
    ("Silero VAD", "MIT", "models/src/silero/LICENSE"),
    ("Smart Turn", "BSD-2-Clause", "models/src/smart_turn/LICENSE"),
    (
        "misaki's dictionaries, by hexgrad",
        "Apache-2.0",
        "libs/text/data/LICENSE-misaki",
    ),
    ("CMUdict", "BSD-2-Clause", "libs/text/data/LICENSE-cmudict"),
]
RULE = "\n" + "=" * 100 + "\n"

Crate = dict[str, Any]


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True)


def build(features: list[str]) -> Path:
    flags = ["--release", "--locked", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, output("cargo", "build", *flags, *features).splitlines())
    return next(Path(each["executable"]) for each in messages if each.get("executable"))


def linked_crates(host: str, features: list[str]) -> list[Crate]:
    """Other people's crates in the binary. Only cargo tree knows which features are on."""
    flags = ["--locked", "--package=antiphon", "--edges=normal", "--prefix=none"]
    lines = output("cargo", "tree", *flags, *features).splitlines()
    linked = {tuple(line.split()[:2]) for line in lines}
    flags = ["--locked", "--format-version=1", f"--filter-platform={host}"]
    crates = json.loads(output("cargo", "metadata", *flags, *features))["packages"]
    return [
        crate
        for crate in crates
        if crate["source"] and (crate["name"], "v" + crate["version"]) in linked
    ]


def notices(crate: Crate) -> list[str]:
    """At any depth, since a crate may hold a C library with a licence of its own."""
    folder = Path(crate["manifest_path"]).parent
    return [
        path.read_text("utf-8", errors="replace").strip()
        for path in sorted(folder.rglob("*"))
        if any(map(NOTICE_NAME.match, path.relative_to(folder).parts))
        and path.is_file()
        and path.suffix not in NOT_NOTICES
    ]


def third_party(crates: list[Crate]) -> str:
    """A list of the crates, then each distinct text once, under those that carry it."""
    listed = [f"{name}: {licence}" for name, licence, _ in BUILT_IN]
    carriers: dict[str, list[str]] = defaultdict(list)
    for name, _, path in BUILT_IN:
        carriers[(ROOT / path).read_text("utf-8").strip()].append(name)
    for crate in crates:
        name, texts = f"{crate['name']} {crate['version']}", notices(crate)
        if not (crate["license"] or texts):
            raise SystemExit(f"{name} states no licence")
        about = [crate["license"] or "see its text", crate["repository"]]
        if not texts:
            about += [*crate["authors"], "publishes no licence file"]
        listed.append(f"{name}: {'; '.join(filter(None, about))}")
        for text in dict.fromkeys(texts):
            carriers[text].append(name)
    opening = "This binary contains the following work by others."
    if any(crate["name"] == "espeak-ng" for crate in crates):
        opening += (
            "\nIt links espeak-ng, so as a whole it may be distributed only under"
            " GPL-3.0-or-later, with its source."
        )
        # The crate publishes no copy of its own.
        gpl = (ROOT / "deploy/GPL-3.0.txt").read_text("utf-8").strip()
        carriers[gpl].append("espeak-ng")
    sections = [f"{', '.join(names)}\n\n{text}\n" for text, names in carriers.items()]
    return RULE.join(["\n".join([opening, "", *listed, ""]), *sections])


def assemble(folder: Path, binary: Path, licences: str) -> None:
    (folder / "completions").mkdir(parents=True)
    shutil.copy(binary, folder / "antiphon")
    shutil.copy(ROOT / "tests/reference/question.wav", folder)
    for name in SHIPPED:
        if (ROOT / name).is_dir():
            ignored = shutil.ignore_patterns(*NOT_SHIPPED)
            shutil.copytree(ROOT / name, folder / name, ignore=ignored)
        else:
            shutil.copy(ROOT / name, folder)
    for shell, name in COMPLETIONS.items():
        script = output(binary, "completions", shell)
        (folder / "completions" / name).write_text(script, "utf-8")
    (folder / "THIRD-PARTY.txt").write_text(licences, "utf-8")


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the archive goes")
    parser.add_argument("--binary", type=Path, help="pack this one, and build none")
    parser.add_argument(
        "--features",
        choices=["espeak"],
        help="link espeak-ng, which puts the binary under the GPL",
    )
    parser.add_argument(
        "--no-default-features", action="store_true", help="as for cargo"
    )
    options = parser.parse_args()
    features = ["--no-default-features"] if options.no_default_features else []
    features += [f"--features={options.features}"] if options.features else []
    binary = options.binary.resolve() if options.binary else build(features)
    host = output("rustc", "--print=host-tuple").strip()
    name = f"antiphon-{output(binary, '--version').split()[1]}-{host}"

    options.folder.mkdir(parents=True, exist_ok=True)
    archive = options.folder / f"{name}.tar.gz"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, name)
        assemble(folder, binary, third_party(linked_crates(host, features)))
        with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
            tar.add(folder, name, filter=without_owner)
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    Path(f"{archive}.sha256").write_text(f"{digest}  {archive.name}\n")
    print(archive)


if __name__ == "__main__":
    main()
