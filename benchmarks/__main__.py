"""Run some topics, or all of them, into one table."""

import argparse
import traceback
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from .harness import Row, report


def main() -> None:
    # Topics are found by their text, since importing one may need packages that this machine lacks.
    sources = sorted(Path(__file__).parent.glob("*.py"))
    known = [path.stem for path in sources if "\ndef rows(" in path.read_text(encoding="utf-8")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time this project beside its peers.")
    parser.add_argument("topics", nargs="*", metavar="topic", help=f"any of {', '.join(known)}; all by default")
    topics = parser.parse_args().topics or known
    if unknown := set(topics) - set(known):
        parser.error(f"unknown topic {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    failed = []

    def all_rows() -> Iterator[Row]:
        for topic in topics:
            try:
                yield from import_module(f"benchmarks.{topic}").rows()
            except Exception:  # one peer that will not install should not cost the other topics
                traceback.print_exc()
                failed.append(topic)

    report(all_rows())
    if failed:
        parser.exit(1, f"Failed: {', '.join(failed)}\n")


if __name__ == "__main__":
    main()
