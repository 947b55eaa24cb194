"""The ``doctor`` command."""

import typer


def command() -> None:
    """Show versions, the device and the operator backend, and the exact fix for a broken stack."""
    from ..apis.doctor import doctor

    health = doctor()
    for name, value in health.facts.items():
        print(f"{name:24}{value}")
    print("\n" + ("\n".join(f"problem: {problem}" for problem in health.problems) or "No problems found."))
    raise typer.Exit(1 if health.problems else 0)
