"""The facts about a data set, for a person to read."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ...formats import Problem

_LISTED = 10  # problems of one kind


def to_text(facts: dict[str, Any]) -> str:
    """What ``mmdet-rs inspect`` prints."""
    overview = [f"{name:<12}{value}" for name, value in _overview(facts)]
    command = [f"To train:\n  {facts['command']}"] if facts["command"] else []
    parts = overview, list(_classes(facts)), list(_problems(facts)), facts["notes"], command
    return "\n\n".join("\n".join(part) for part in parts if part)


def _overview(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Data", f"{facts['path']} ({facts['format'] or 'no'} labels)"
    images = facts["images"]
    yield (
        "Images",
        _with_parts(
            images,
            {
                "missing": images - facts["images_found"],
                "not labelled": (images - facts["images_labelled"]) * bool(facts["format"]),
                "labelled as empty": facts["images_labelled"] - facts["images_with_objects"],
            },
        ),
    )
    if facts["format"]:
        splits = ", ".join(f"{name} {count:,}" for name, count in facts["splits"].items())
        yield "Splits", splits or "none published; training holds out a fifth"
    if imagery := facts["imagery"]:
        yield "Image size", f"{_span(imagery['width'], ',.0f')} × {_span(imagery['height'], ',.0f')} px"
        for kind in imagery["kinds"]:
            yield "Bands", _kind(kind, len(imagery["kinds"]) > 1)
        if imagery["resolution_m"]:
            yield "Resolution", f"{_span(imagery['resolution_m'], '.3g')} m a pixel, in {', '.join(imagery['crs'])}"
    if facts["objects"]:
        yield "Objects", _with_parts(facts["objects"], {key: facts[key] for key in ("turned", "difficult", "crowd")})
        shares = (f"{band} px {count / facts['objects']:.0%}" for band, count in facts["size_bands"].items() if count)
        yield "Object size", ", ".join(shares)


def _with_parts(total: int, parts: dict[str, int]) -> str:
    listed = ", ".join(f"{count:,} {name}" for name, count in parts.items() if count)
    return f"{total:,} ({listed})" if listed else f"{total:,}"


def _span(spread: dict[str, float], form: str) -> str:
    return "–".join(dict.fromkeys(format(spread[end], form) for end in ("min", "max")))


def _kind(kind: dict[str, Any], several: bool) -> str:
    parts = [f"{kind['bands']} of {kind['dtype']}"]
    if kind["nodata"]:
        parts.append(f"nodata {' or '.join(kind['nodata'])}")
    if kind["scaling"]:
        parts.append(f"mostly {min(kind['scaling']['low']):.4g} to {max(kind['scaling']['high']):.4g}")
    return ", ".join(parts) + f" (images: {kind['images']:,})" * several


def _classes(facts: dict[str, Any]) -> Iterator[str]:
    if not facts["classes"]:
        return
    width = max(len(name) for name in ("Class", *facts["classes"]))
    yield f"{'Class':<{width}}  {'Objects':>9}  {'Images':>7}  Median size (range), px"
    for name, found in facts["classes"].items():
        size = f"{found['size']['median']:.0f} ({_span(found['size'], '.0f')})" if found["size"] else ""
        yield f"{name:<{width}}  {found['objects']:>9,}  {found['images']:>7,}  {size}".rstrip()


def _problems(facts: dict[str, Any]) -> Iterator[str]:
    kinds = defaultdict(list)
    for problem in facts["problems"]:
        kinds[problem["kind"]].append(problem)
    yield "Problems:" if kinds else "No problems found."
    for kind, problems in kinds.items():
        yield f"  {kind} ({sum(problem['count'] for problem in problems):,})"
        yield from (f"    {Problem(**problem)}" for problem in problems[:_LISTED])
        if len(problems) > _LISTED:
            yield f"    … and {len(problems) - _LISTED:,} more; --json lists them all"
