"""Identical scan files under several labels. They would count twice, and could be in training and in the test."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from bidsapp.datasets.derivatives import RAW, split_uri
from bidsapp.runner.store import Recipe


@dataclass
class Duplicates:
    # By stem, why a visit is taken for a copy of an earlier one.
    copies: dict[str, str] = field(default_factory=dict)
    # For the visits that have mostly scans of their own, but share some with another participant.
    notes: list[str] = field(default_factory=list)


def find_duplicates(recipes: Iterable[Recipe], stems: Collection[str]) -> Duplicates:
    """Compare each of these visits with those before it.

    A visit is a copy unless most of its scans are its own. One participant's visits may share some scans, such
    as a T1w, so between them it takes all.
    """
    visits = {stem: _scans(recipe, stem) for recipe in recipes for stem in recipe.facts if stem in stems}
    holders: dict[str, list[str]] = {}
    found = Duplicates()
    for stem, scans in visits.items():
        # By hash, the first visit that has the same scan.
        shared = {
            digest: other
            for digest in scans
            for other in reversed(holders.get(digest, ()))
            if _participant(other) != _participant(stem) or visits[other].keys() == scans.keys()
        }
        if shared:
            digest, other = next(iter(shared.items()))
            text = f"{scans[digest]} is identical to a scan of {other}"
            if len(shared) >= len(scans) - len(shared):
                found.copies[stem] = f"{text}, which is used; check whose scan it is"
                continue
            found.notes.append(f"{text}. Their other scans differ, so both are used; check whose scan it is.")
        for digest in scans:
            holders.setdefault(digest, []).append(stem)
    return found


def _scans(recipe: Recipe, stem: str) -> Mapping[str, str]:
    """A visit's first scan and its other raw ones, as names by hash. Masks may be equal by chance, if empty."""
    first, *others = recipe.facts[stem]["roles"].items()
    raw = [uri for role, uri in others if split_uri(uri)[0] == RAW and not role.endswith(("_mask", "_outline"))]
    return {recipe.inputs[uri]: PurePosixPath(uri).name for uri in (first[1], *raw)}


def _participant(stem: str) -> str:
    return stem.partition("_")[0]
