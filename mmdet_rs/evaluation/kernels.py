"""The loops that cannot be vectorised: greedy matching, and the precision envelope."""

import numpy as np

from ..common.jit import jit

FALSE, HIT, IGNORED = 0, 1, 2

_kernel = jit(nogil=True, error_model="numpy")


@_kernel
def prefer(rows: np.ndarray, columns: np.ndarray, overlaps: np.ndarray, voc: bool) -> None:
    """Sort the pairs of each row, in place, by falling overlap. Of equals, VOC prefers the first and COCO the last."""
    for edge in range(1, len(rows)):
        place, column, overlap = edge, columns[edge], overlaps[edge]
        while place > 0 and rows[place - 1] == rows[edge]:
            rival = overlaps[place - 1]
            if rival > overlap or (rival == overlap and (columns[place - 1] < column) == voc):
                break
            columns[place], overlaps[place] = columns[place - 1], rival
            place -= 1
        columns[place], overlaps[place] = column, overlap


@_kernel
def match(
    rows: np.ndarray,
    columns: np.ndarray,
    passed: np.ndarray,
    counted: np.ndarray,
    reusable: np.ndarray,
    taken: np.ndarray,
    won: np.ndarray,
    outcomes: np.ndarray,
) -> None:
    """Give each detection in turn the first free object that counts, or failing that the first free one.

    Detection ``rows[e]`` may claim object ``columns[e]``. All thresholds are settled at once, a bit for each:
    ``passed[e]`` holds those that the pair's overlap reaches, and ``won[e]`` gets those at which it is matched.
    ``outcomes[threshold, detection]`` is changed for the matched ones.
    """
    start = 0
    while start < len(rows):
        detection, end, matched, hits = rows[start], start + 1, 0, 0
        while end < len(rows) and rows[end] == detection:
            end += 1
        for wanted in True, False:
            hits = matched
            for edge in range(start, end):
                candidate = columns[edge]
                if counted[candidate] == wanted:
                    bits = passed[edge] & ~taken[candidate] & ~matched
                    won[edge], matched = bits, matched | bits
                    taken[candidate] |= bits * (not reusable[candidate])
        for bit in range(len(outcomes)):
            outcome = HIT if hits >> bit & 1 else IGNORED
            outcomes[bit, detection] = outcome if matched >> bit & 1 else outcomes[bit, detection]
        start = end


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
