"""A report's methods paragraph, put together from the steps that ran."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bidsapp.reports.page import Page, Section


@dataclass(frozen=True)
class Step:
    """A sentence of the methods, and the works that it cites."""

    text: str
    citations: Sequence[str] = ()


def page_with_methods(sections: Sequence[Section], steps: Iterable[Step]) -> Page:
    """Return a page that describes these steps. One that ran for several scans is described once."""
    distinct = {step.text: step.citations for step in steps}
    citations = dict.fromkeys(citation for own in distinct.values() for citation in own)
    return Page(sections, " ".join(distinct), list(citations))
