"""Counts of rows by outcome, in words."""

from collections.abc import Mapping


def describe_tally(tally: Mapping[str, float], *, besides: str | None = None) -> str:
    """Such as "8 entry only, 2 repeated"; empty if it counts nothing."""
    return ", ".join(
        f"{count:,.0f} {status.replace('_', ' ')}"
        for status, count in tally.items()
        if count and status != besides
    )
