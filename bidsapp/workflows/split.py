"""The test set that a `split` column fixes, for the workflows that train on voxels."""

from collections.abc import Sequence

from bidsapp.learning.validation import SPLIT, fixed_split
from bidsapp.workflows.contract import Result


def held_out_participants(results: Sequence[Result]) -> set[str]:
    """Return the participants, as `sub-X`, who are in the test set; none if these visits have no `split`."""
    participants = [result.participant_id for result in results]
    split = fixed_split(participants, [result.cells.get(SPLIT) for result in results])
    return {participants[row] for row in split[1]} if split else set()
