#!/usr/bin/env python3
"""Trains letter_to_sound.bin on the stored lexicons. It needs torch, and minutes on a CPU.

Letters are first aligned with the sounds that they make, none, one or two each. A small
network then learns each letter's sounds, from the last letter to the first, because
English stress is counted from the end. src/g2p/letter_to_sound.rs runs the network,
describes the stored form, and measures it on the words that are held out here.
"""

import re
from collections import Counter, defaultdict

import torch
from make_lexicons import HERE, VOWELS, read
from torch import Tensor, nn

# These must equal their namesakes in letter_to_sound.rs.
REACH, HISTORY, MAX_COUNT = 6, 4, 7
EMBEDDING, HIDDEN = 16, [512, 256]
EPOCHS, BATCH = 3, 1024
RAREST_CLASS = 12

# A spelling, its sounds, and its kind: twice the accent, plus one for a name.
Word = tuple[str, list[str], int]


def is_held_out(word: str) -> bool:
    """By the first five letters, so that a word's relatives are held out with it."""
    return sum(ord(c) * 31**place for place, c in enumerate(word[:5])) % 53 == 0


def training_words() -> list[Word]:
    words = []
    for accent, name in enumerate(["american", "british"]):
        lexicon = read(HERE / f"{name}.lexicon")
        for place, (word, readings) in enumerate(lexicon.items()):
            if not re.fullmatch("[A-Za-z][a-z]{2,19}", word) or is_held_out(
                word.lower()
            ):
                continue
            # Inflections teach little, and most are made by rule.
            stem = re.sub("(s|ed|ing|ly|ness)$", "", word)
            if (
                stem != word
                and (stem in lexicon or stem + "e" in lexicon)
                and place % 8
            ):
                continue
            sounds = re.findall("[ˈˌ]?[^ˈˌː]ː?", readings.split()[0])
            if len(sounds) <= len(word) + 2 and readings.split()[0].count("ˈ") == 1:
                words.append((word.lower(), sounds, 2 * accent + word[0].isupper()))
    return words


def path_scores(scores: Tensor, best_only: bool) -> Tensor:
    """Over all alignments. scores is [word, letter, sounds made so far, sounds taken]."""
    total = torch.full((len(scores), scores.shape[2]), -1e4)
    total[:, 0] = 0
    for letter in scores.unbind(1):
        steps = [nn.functional.pad(total, (n, -n), value=-1e4) for n in range(3)]
        options = torch.stack(steps, -1) + letter
        total = options.max(-1).values if best_only else options.logsumexp(-1)
    return total[:, -1]


def align(words: list[Word]) -> list[tuple[Word, list[str]]]:
    """Expectation maximisation. A path score's gradient counts the steps on its paths."""
    ids: dict[str, int] = defaultdict(lambda: len(ids))
    shapes = defaultdict(list)
    for word in words:
        shapes[len(word[0]), len(word[1])].append(word)
    groups = []
    for alike in shapes.values():
        letters = torch.tensor([[ord(c) - 97 for c in word] for word, _, _ in alike])
        bare = [[0] * 2 + [ids[s.lstrip("ˈˌ")] + 1 for s in word[1]] for word in alike]
        last, before = torch.tensor(bare)[:, 1:], torch.tensor(bare)[:, :-1]
        chunks = torch.stack([0 * last, last, 64 * (before + 1) + last], -1)
        groups.append((alike, letters[:, :, None, None], chunks[:, None]))
    table = torch.full((26, 64 * 65), -3.0)
    table[:, :64] = 0
    for _ in range(6):
        table.requires_grad_()
        for _, letters, chunks in groups:
            path_scores(table[letters[::20], chunks[::20]], False).sum().backward()
        counts = table.grad + 1e-4
        table = (counts / counts.sum(1, keepdim=True)).log()
    aligned = []
    for alike, letters, chunks in groups:
        scores = table[letters, chunks].requires_grad_()
        totals = path_scores(scores, True)
        totals.sum().backward()
        taken = scores.grad.sum(2).argmax(-1).tolist()
        for word, counts, total in zip(alike, taken, totals.tolist(), strict=True):
            # The rest are abbreviations, or mistakes.
            if total > -4 * len(word[0]):
                sounds = iter(word[1])
                made = ["".join(next(sounds) for _ in range(n)) for n in counts]
                aligned.append((word, made))
    return aligned


def examples(aligned: list[tuple[Word, list[str]]], classes: list[str]) -> Tensor:
    """A row for each letter: its features, as rows of one embedding table, and its class."""
    number = {sounds: place for place, sounds in enumerate(classes)}
    is_vowel = torch.tensor([any(c in VOWELS for c in sounds) for sounds in classes])
    is_stressed = torch.tensor(["ˈ" in sounds for sounds in classes])
    lengths = defaultdict(list)
    for (word, _, kind), made in aligned:
        if all(sounds in number for sounds in made):
            row = [ord(c) - 96 for c in word] + [number[sounds] for sounds in made]
            lengths[len(word)].append([*row, kind])
    rows = []
    for length, alike in lengths.items():
        letters, made, kind = torch.tensor(alike).split([length, length, 1], 1)
        letters = nn.functional.pad(letters, (REACH, REACH))
        history = nn.functional.pad(made + 1, (0, HISTORY))
        for at in range(length):
            later = made[:, at + 1 :]
            vowels = is_vowel[later].sum(1, keepdim=True).clamp(max=MAX_COUNT)
            stressed = is_stressed[later].any(1, keepdim=True)
            features = [
                letters[:, at : at + 2 * REACH + 1],
                27 + kind,
                31 + 2 * vowels + stressed,
                torch.full_like(kind, 47 + min(at // 2, MAX_COUNT)),
                55 + history[:, at + 1 : at + 1 + HISTORY],
            ]
            rows.append(torch.cat([*features, made[:, at : at + 1]], 1).short())
    return torch.cat(rows)


def train(rows: Tensor, classes: int) -> nn.Module:
    network = nn.Sequential(
        nn.Embedding(56 + classes, EMBEDDING),
        nn.Flatten(),
        nn.Linear((rows.shape[1] - 1) * EMBEDDING, HIDDEN[0]),
        nn.ReLU(),
        nn.Linear(*HIDDEN),
        nn.ReLU(),
        nn.Linear(HIDDEN[1], classes),
    )
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    steps = EPOCHS * -(-len(rows) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 5e-3, total_steps=steps, pct_start=0.05, anneal_strategy="linear"
    )
    for epoch in range(EPOCHS):
        losses = []
        for batch in rows[torch.randperm(len(rows))].split(BATCH):
            scores = network(batch[:, :-1].long())
            loss = nn.functional.cross_entropy(scores, batch[:, -1].long())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            losses.append(loss.item())
        print(f"epoch {epoch + 1}: loss {sum(losses) / len(losses):.3f}", flush=True)
    return network


def main() -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    aligned = align(training_words())
    counts = Counter(sounds for _, made in aligned for sounds in made)
    classes = sorted(sounds for sounds in counts if counts[sounds] >= RAREST_CLASS)
    rows = examples(aligned, classes)
    print(
        f"{len(aligned)} words, {len(rows)} letters, {len(classes)} classes", flush=True
    )
    embeddings, *layers = train(rows, len(classes)).state_dict().values()
    weights = torch.cat(
        [each.flatten() for each in [embeddings, *(w.t() for w in layers)]]
    )
    packed = weights.bfloat16().view(torch.int16).numpy().astype("<i2").tobytes()
    (HERE / "letter_to_sound.bin").write_bytes(
        " ".join(classes).encode() + b"\0" + packed
    )


if __name__ == "__main__":
    main()
