"""Starting a model from the weights of another run, across classes, band counts and box kinds."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..common.errors import UserError
from ..formats.classes import class_key
from ..models.dense_heads.base import DenseHead


@torch.no_grad()
def transfer(checkpoint: dict, model: nn.Module, classes: Sequence[str]) -> str:
    """Load what fits, adapt the stem and the head, and return a summary."""
    source = {name.removeprefix("module."): value for name, value in checkpoint["state_dict"].items()}
    target, notes = model.state_dict(), []
    stem = next((name for name, value in target.items() if value.dim() == 4), "")
    if stem in source and len(source[stem]) == len(target[stem]) and source[stem].shape[1] != target[stem].shape[1]:
        notes.append(f"adapted the stem from {source[stem].shape[1]} to {target[stem].shape[1]} bands")
        source[stem] = adapt_stem(source[stem], target[stem].shape[1])
    head, card = getattr(model, "bbox_head", None), checkpoint["meta"].get("mmdet_rs", {}).get("card")
    if (
        isinstance(head, DenseHead)
        and card
        and (tuple(card["classes"]), card["oriented"]) != (tuple(classes), head.oriented)
    ):
        known = {class_key(name): index for index, name in enumerate(card["classes"])}
        kept = {new: known[class_key(name)] for new, name in enumerate(classes) if class_key(name) in known}
        notes.append(f"adapted the head, which keeps {len(kept)} of its {len(classes)} classes by name")
        _adapt_head(source, target, head, kept, len(known), card["oriented"])
        for name in "sizes", "fitted":  # Other objects need other anchors.
            source.pop(f"bbox_head.prior_generator.{name}", None)
    fitting = {name: value for name, value in source.items() if name in target and value.shape == target[name].shape}
    if len(fitting) < len(target) / 10:
        raise UserError(f"the starting weights fit only {len(fitting)} of {len(target)} tensors; use the same model")
    model.load_state_dict({**target, **fitting})
    return "; ".join([f"loaded {len(fitting)} of {len(target)} tensors", *notes])


def adapt_stem(weight: Tensor, bands: int) -> Tensor:
    """A first convolution for other bands, which responds as before to an image whose bands are all equal."""
    old = weight.shape[1]
    if bands < old:
        return weight[:, :bands] + weight[:, bands:].sum(1, keepdim=True) / bands
    extra = weight.mean(1, keepdim=True).expand(-1, bands - old, -1, -1)
    return torch.cat([weight, extra], 1) * (old / bands)


def _adapt_head(
    source: dict, target: dict, head: DenseHead, kept: dict[int, int], classes: int, oriented: bool
) -> None:
    """Carry over each output channel that means the same in both heads."""
    old = head.channel_names(oriented, range(classes))
    new = head.channel_names(head.oriented, [kept.get(index, -1) for index in range(head.num_classes)])
    for layer, names in new.items():
        rows = {row: old[layer].index(name) for row, name in enumerate(names) if name in old[layer]}
        for key in (f"bbox_head.{layer}.{part}" for part in ("weight", "bias", "gain")):
            if key in source and len(source[key]) == len(old[layer]) and source[key].shape[1:] == target[key].shape[1:]:
                merged = target[key].clone()
                merged[list(rows)] = source[key][list(rows.values())].to(merged.device)
                source[key] = merged
