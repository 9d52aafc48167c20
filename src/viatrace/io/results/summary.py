"""The one builder of summaries: what a step read, what became of each row, and what it found."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl

from viatrace.io.results.findings import Finding

Tally = Mapping[str, int]
"""The rows of one input by outcome, each counted once."""


class Input(Protocol):
    """What a reader gives back beside its data."""

    @property
    def files(self) -> Sequence[str]: ...
    @property
    def tally(self) -> Tally: ...
    @property
    def findings(self) -> Sequence[Finding]: ...


@dataclass
class Account:
    """Gathered as a step goes. `inputs` and `tally` are by the name of the input."""

    inputs: dict[str, Sequence[str]] = field(default_factory=dict)
    tally: dict[str, Tally] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    mode: str | None = None
    """Of a road result: that of the network or model which it comes from."""

    def add(self, name: str, read: Input) -> None:
        self.inputs[name], self.tally[name] = read.files, read.tally
        self.findings += read.findings
        self.mode = getattr(read, "mode", self.mode)

    def summary(
        self, settings: Mapping[str, object], opening: Iterable[Finding], **figures: object
    ) -> dict[str, Any]:
        """The `opening` findings come before those gathered, and none comes twice."""
        findings = {finding.text: finding for finding in (*opening, *self.findings)}
        figures |= {"mode": self.mode} if self.mode else {}
        return figures | {
            "inputs": {name: list(files) for name, files in self.inputs.items()},
            "settings": dict(settings),
            "tally": {name: dict(counts) for name, counts in self.tally.items()},
            "findings": list(findings),
            "finding_records": [vars(finding) for finding in findings.values()],
        }


def describe_tally(tally: Mapping[str, float], *, besides: str | None = None) -> str:
    """Such as "8 entry only, 2 repeated"; empty if it counts nothing."""
    return ", ".join(
        f"{count:,.0f} {status.replace('_', ' ')}"
        for status, count in tally.items()
        if count and status != besides
    )


def tally_of(status: pl.Series) -> dict[str, int]:
    """How many rows have each status, in the order of their names."""
    return dict(sorted(status.value_counts().iter_rows()))
