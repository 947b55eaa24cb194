"""Three ways to choose positive samples, for a whole batch at once and for both box kinds.

Each looks only at priors near a box, so none builds a matrix of boxes by priors, and each gives even the smallest
box a candidate.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...geometry.anchors import MAX_RATIO
from ...geometry.tensor_nms import sparse_iou
from ...geometry.tensors import areas, box_iou, centres, from_centres, offsets_in, sides
from ..losses.ngwd import ngwd
from .structures import Matches, Outputs, Targets


def _places(groups: Tensor, merit: Tensor) -> Tensor:
    """Each element's place within its group, counted from 0, by falling merit."""
    order = merit.argsort(descending=True, stable=True)
    ordered, regrouped = groups[order].sort(stable=True)
    places = torch.arange(len(groups), device=groups.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(places).scatter_(0, order[regrouped], places)


def _settle(outputs: Outputs, targets: Targets, index: Tensor, chosen: Tensor, merit: Tensor) -> tuple[Tensor, Tensor]:
    """Rows and columns of the ``chosen`` candidates, where a prior claimed twice goes to the greater merit."""
    rows, columns = chosen.nonzero(as_tuple=True)
    claimed = targets.images[rows] * outputs.values.shape[1] + index[rows, columns]
    won = _places(claimed, merit[rows, columns]) == 0
    return rows[won], columns[won]


def _first(values: Tensor) -> Tensor:
    """Marks the greatest value of each row."""
    return torch.zeros_like(values, dtype=torch.bool).scatter_(1, values.argmax(1, keepdim=True), True)


def _shape_candidates(outputs: Outputs, targets: Targets) -> tuple[Tensor, Tensor]:
    """YOLOv7's candidates, as rows of ``targets`` and priors: suitable anchors in three cells at each box's centre."""
    priors = outputs.priors
    ratios = sides(targets.boxes).clamp(min=1e-3)[:, None, None] / priors.sizes
    misfit = torch.maximum(ratios, 1 / ratios).amax(-1)
    suits = (misfit < MAX_RATIO) | _first(-misfit.flatten(1)).view_as(misfit)
    position = centres(targets.boxes)[:, None] / priors.strides
    cell = torch.minimum(position.floor().long(), priors.extents - 1).clamp(min=0)
    towards = torch.where(position - cell < 0.5, -1, 1)
    index, exists = priors.index(cell[:, :, None] + towards[:, :, None] * cell.new_tensor([[0, 0], [1, 0], [0, 1]]))
    chosen = (exists & suits[:, :, None]).flatten(1)
    return chosen.nonzero()[:, 0], index.flatten(1)[chosen]


@torch.no_grad()
def assign_simota(outputs: Outputs, targets: Targets) -> Matches:
    """YOLOv7's assignment: each box takes its cheapest candidates, as many as its ten best IoUs add up to.

    A box considers its own candidates and those of other boxes whose predictions overlap it. The rest cost 55 more.
    """
    owners, priors = _shape_candidates(outputs, targets)
    images = targets.images[owners]
    picked = outputs.pick(images, priors)
    boxes = outputs.boxes(picked, priors)
    own = torch.arange(len(owners), device=owners.device)
    pairs = [(owners, own, box_iou(boxes, targets.boxes[owners]))]
    all_rows = torch.arange(len(targets.boxes), device=owners.device)
    # A search has a high fixed cost on a GPU, so there several images share one.
    share = 1 if boxes.is_cpu else int(len(outputs.values) * (2**24 / (len(all_rows) * len(own) + 1)) ** 0.5) or 1
    row_counts, pool_sizes = ((part // share).bincount().tolist() for part in (targets.images, images))
    for rows, pool in zip(all_rows.split(row_counts), own.split(pool_sizes)):
        i, j, iou = sparse_iou(targets.boxes[rows], boxes[pool])
        i, j = rows[i], pool[j]
        (foreign,) = ((i != owners[j]) & (targets.images[i] == images[j])).nonzero(as_tuple=True)
        pairs.append((i[foreign], j[foreign], iou[foreign].float()))
    rows, candidates, iou = (torch.cat(column) for column in zip(*pairs))

    confidence = F.logsigmoid(picked[:, outputs.coder.channels, None])
    log_score = (F.logsigmoid(picked[:, -outputs.num_classes :]) + confidence) / 2
    log_miss = torch.log(-torch.expm1(log_score.clamp(max=-1e-7)))
    hit = (log_score - log_miss)[candidates, targets.labels[rows]]
    merit = log_miss.sum(1)[candidates] + hit + 3 * torch.log(iou + 1e-8)

    quota = iou.new_zeros(len(targets.boxes)).index_add_(0, rows, iou * (_places(rows, iou) < 10)).floor().clamp(min=1)
    claimed = _places(rows, merit) < quota[rows]
    claims = torch.zeros_like(owners).index_add_(0, candidates, claimed.long())
    kept = torch.where(claims[candidates] > 1, _places(candidates, merit) == 0, claimed)
    return Matches(images[candidates[kept]], priors[candidates[kept]], rows[kept], iou[kept])


@torch.no_grad()
def assign_atss(outputs: Outputs, targets: Targets, topk: int = 9) -> Matches:
    """ATSS (Zhang et al., 2020): of each level's nearest anchors, those whose IoU beats the mean by one deviation.

    Anchors turn with an oriented box. The soft label is the centreness of the prior in its box.
    """
    boxes = targets.boxes[:, None]
    index, exists = outputs.priors.around(centres(targets.boxes), int(topk**0.5) + 2)
    distance = (outputs.priors.table[index, :2] - centres(boxes)[:, None]).square().sum(-1)
    nearest = distance.masked_fill(~exists, torch.inf).topk(topk, largest=False).indices
    index, exists = index.gather(2, nearest).flatten(1), exists.gather(2, nearest).flatten(1)
    priors = outputs.priors.table[index]
    offsets, size = offsets_in(boxes, priors[..., :2]).abs(), sides(boxes)
    iou = box_iou(from_centres(offsets, priors[..., 2:4]), from_centres(torch.zeros_like(size), size)) * exists
    count = exists.sum(1, keepdim=True)
    mean = iou.sum(1, keepdim=True) / count
    deviation = (((iou - mean).square() * exists).sum(1, keepdim=True) / (count - 1).clamp(min=1)).sqrt()
    chosen = exists & (iou >= mean + deviation) & (size / 2 - offsets > 0.01).all(-1)
    closest = _first((iou - 1e-4 * (offsets / priors[..., 4:]).sum(-1)).masked_fill(~exists, -torch.inf))
    rows, columns = _settle(outputs, targets, index, torch.where(chosen.any(1, keepdim=True), chosen, closest), iou)
    half, offsets = torch.maximum(size[rows, 0] / 2, priors[rows, columns, 4:]), offsets[rows, columns]
    centreness = ((half - offsets).clamp(min=0) / (half + offsets)).prod(1).sqrt()
    return Matches(targets.images[rows], index[rows, columns], rows, centreness.clamp(min=0.01))


@torch.no_grad()
def assign_aligned(
    outputs: Outputs, targets: Targets, topk: int = 10, alpha: float = 0.5, beta: float = 6.0, ngwd_weight: float = 0.0
) -> Matches:
    """Task-aligned assignment (Feng et al., 2021): the priors in a box with the best score^alpha × overlap^beta.

    Overlap is IoU blended with NGWD, which still ranks predictions that miss a tiny box. The soft label is the
    alignment, scaled so that each box's best equals its best overlap.
    """
    priors = outputs.priors
    index, exists = (part.flatten(1) for part in priors.around(centres(targets.boxes), 5))
    offsets = offsets_in(targets.boxes[:, None], priors.table[index, :2]).abs()
    half = (sides(targets.boxes) / 2).clamp(min=priors.level_strides[0])
    rows, columns = (exists & (offsets <= half[:, None]).all(-1)).nonzero(as_tuple=True)
    picked, wanted = outputs.pick(targets.images[rows], index[rows, columns]), targets.boxes[rows]
    boxes = outputs.boxes(picked, index[rows, columns])
    similarity = box_iou(boxes, wanted)
    if ngwd_weight:
        similarity = similarity.lerp(ngwd(boxes, wanted, areas(wanted).sqrt().clamp(min=1)), ngwd_weight)
    scores = F.logsigmoid(picked[:, -outputs.num_classes :].gather(1, targets.labels[rows, None])[:, 0])
    overlap, alignment = torch.zeros_like(offsets[..., 0]), torch.full_like(offsets[..., 0], -torch.inf)
    overlap[rows, columns], alignment[rows, columns] = similarity, alpha * scores + beta * (similarity + 1e-6).log()

    alignment, best = alignment.topk(min(topk, alignment.shape[1]))
    index, overlap = index.gather(1, best), overlap.gather(1, best)
    rows, columns = _settle(outputs, targets, index, alignment > -torch.inf, overlap)
    alignment, overlap = alignment[rows, columns], overlap[rows, columns]

    def peak(values: Tensor) -> Tensor:
        return values.new_zeros(len(index)).scatter_reduce(0, rows, values, "amax", include_self=False)[rows]

    return Matches(
        targets.images[rows], index[rows, columns], rows, (alignment - peak(alignment)).exp() * peak(overlap)
    )
