"""The two loops that cannot be vectorised: greedy matching, and the precision envelope."""

import numpy as np

from ..common.jit import jit

FALSE, HIT, IGNORED = 0, 1, 2

_kernel = jit(nogil=True, error_model="numpy")


@_kernel
def match(
    starts: np.ndarray,
    candidates: np.ndarray,
    overlaps: np.ndarray,
    threshold: float,
    voc: bool,
    counted: np.ndarray,
    reusable: np.ndarray,
    taken: np.ndarray,
    matches: np.ndarray,
) -> None:
    """Give each detection in turn its object, or -1.

    Detection ``d`` may claim ``candidates[starts[d]:starts[d + 1]]``, which stand in order of preference. By COCO's
    rule it takes the first free one that counts, or failing that the first free one. By VOC's it sees only the first.
    """
    for detection in range(len(matches)):
        chosen = -1
        for edge in range(starts[detection], starts[detection + 1]):
            if overlaps[edge] < threshold:
                break
            candidate = candidates[edge]
            if reusable[candidate] or not taken[candidate]:
                if counted[candidate]:
                    chosen = candidate
                    break
                if chosen < 0:
                    chosen = candidate
            if voc:
                break
        matches[detection] = chosen
        if chosen >= 0:
            taken[chosen] = True


@_kernel
def integrate(
    outcomes: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    positives: np.ndarray,
    recalls: np.ndarray,
    precision: np.ndarray,
    totals: np.ndarray,
) -> None:
    """For each class, sample the precision envelope at ``recalls``; ``totals`` gets its area and the final recall.

    Class ``k`` owns ``outcomes[starts[k]:starts[k + 1]]``, by falling score. Each counts ``weights`` times.
    Classes without ``positives`` are left as they are.
    """
    for label in range(len(positives)):
        if positives[label] == 0:
            continue
        own, own_weights = outcomes[starts[label] : starts[label + 1]], weights[starts[label] : starts[label + 1]]
        hits = scored = 0
        for row in range(len(own)):
            hits += own_weights[row] * (own[row] == HIT)
            scored += own_weights[row] * (own[row] != IGNORED)
        totals[1, label] = hits / positives[label]
        point, best, area = len(recalls) - 1, 0.0, 0.0
        for row in range(len(own) - 1, -1, -1):
            weight = own_weights[row]
            if own[row] == HIT and weight > 0:
                while point >= 0 and recalls[point] > hits / positives[label]:
                    precision[label, point] = best
                    point -= 1
                best = max(best, hits / scored)
                area += best * weight
                hits -= weight
            scored -= weight * (own[row] != IGNORED)
        for rest in range(point + 1):
            precision[label, rest] = best
        totals[0, label] = area / positives[label]
