"""Loads a folder's config into transformers with seeded weights."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import seeded
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

# Two f32 implementations differ by less, so they make the same choices.
LEAST_MARGIN = 1e-4


def open_whole(model_class: Any, checkpoint: str) -> Any:
    """Gives a saved model in f32, with no tensor missing or left over."""
    model, report = model_class.from_pretrained(
        checkpoint,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not any(report.values()), report
    return model


def load(model_class: Any, folder: Path) -> Any:
    """Gives the model in f32, and lists its tensors in the folder's tensors.tsv.

    The weights pass through a file, as names and shapes differ in memory.
    """
    with tempfile.TemporaryDirectory() as scratch:
        weights = Path(scratch) / "model.safetensors"
        model_class(AutoConfig.from_pretrained(folder)).save_pretrained(scratch)
        shapes = {name: old.shape for name, old in sorted(load_file(weights).items())}
        tensors = {
            name: torch.from_numpy(seeded.values(name, shape)).bfloat16()
            for name, shape in shapes.items()
        }
        save_file(tensors, weights)
        shutil.copy(folder / "config.json", scratch)
        model = open_whole(model_class, scratch)
    list_tensors(shapes, folder)
    return model


def fill(model: Any, folder: Path, prefix: str = "") -> Any:
    """The same, for a model whose names on disk are its own after a prefix."""
    tensors = {prefix + name: old for name, old in sorted(model.state_dict().items())}
    for name, tensor in tensors.items():
        tensor.copy_(torch.from_numpy(seeded.values(name, tensor.shape)))
    list_tensors({name: tensor.shape for name, tensor in tensors.items()}, folder)
    return model.eval()


def list_tensors(shapes: dict[str, torch.Size], folder: Path) -> None:
    rows = [
        f"{name}\t{','.join(map(str, shape))}\tBF16\n" for name, shape in shapes.items()
    ]
    (folder / "tensors.tsv").write_text("name\tshape\tdtype\n" + "".join(rows))


class Margins:
    """The least lead, in logits, of anything chosen over the best left out."""

    def __init__(self, model: Any) -> None:
        self.least = float("inf")
        for module in model.modules():
            if type(module).__name__.endswith("TopKRouter"):
                module.register_forward_hook(self.note_routing)

    def reset(self) -> None:
        self.least = float("inf")

    def note(self, logits: torch.Tensor, chosen: int = 1) -> None:
        best = logits.topk(chosen + 1).values
        self.least = min(self.least, float((best[..., -2] - best[..., -1]).min()))

    def note_choice(self, _tokens: object, scores: torch.Tensor) -> torch.Tensor:
        """As a logits processor."""
        self.note(scores)
        return scores

    def note_prediction(self, _head: object, _inputs: object, logits: Any) -> None:
        """As a hook on a head."""
        self.note(logits[:, -1])

    def note_routing(self, router: Any, _inputs: object, outputs: Any) -> None:
        self.note(outputs[0], router.top_k)
