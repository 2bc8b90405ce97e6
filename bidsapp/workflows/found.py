"""What an extraction's steps have found so far, before it becomes a `Result`."""

from dataclasses import dataclass, field
from typing import Any, Self

from bidsapp.imaging.image import Image
from bidsapp.workflows.contract import Finding, Value


@dataclass
class Found:
    metrics: dict[str, Value] = field(default_factory=dict)
    images: dict[str, Image] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return any(finding.level == "fail" for finding in self.findings)

    def note(self, text: str) -> None:
        self.findings.append(Finding("pass", text))

    def warn(self, text: str) -> None:
        self.findings.append(Finding("warn", text))

    def plus(self, other: Self) -> Self:
        return type(self)(
            self.metrics | other.metrics,
            self.images | other.images,
            self.findings + other.findings,
            self.details | other.details,
        )
