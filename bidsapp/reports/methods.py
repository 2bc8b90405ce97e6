"""A report's methods paragraph, put together from the steps that ran."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bidsapp.reports.page import Page


@dataclass(frozen=True)
class Step:
    """A sentence of the methods, and the works that it cites."""

    text: str
    citations: Sequence[str] = ()


def steps_of_scans(by_scan: Sequence[Sequence[Step]]) -> list[Step]:
    """Merge several scans' steps. One that only some of them went through says how many."""
    counts = Counter(text for steps in by_scan for text in {step.text for step in steps})
    merged = []
    for step in {step.text: step for steps in by_scan for step in steps}.values():
        share = "" if counts[step.text] == len(by_scan) else f" ({counts[step.text]} of {len(by_scan)} visits)"
        merged.append(Step(f"{step.text.removesuffix('.')}{share}.", step.citations))
    return merged


def with_steps(page: Page, steps: Iterable[Step]) -> Page:
    """Return the page with these steps after the methods that it has. A repeated one is described once."""
    distinct = {step.text: step.citations for step in steps}
    citations = [*page.citations, *(citation for own in distinct.values() for citation in own)]
    return Page(page.sections, " ".join([page.methods, *distinct]).strip(), list(dict.fromkeys(citations)))
