"""A later session's outline of the infarct, on the grid of each earlier time point."""

from collections.abc import Sequence
from functools import partial

from bidsapp.datasets.index import Scan
from bidsapp.datasets.nifti import read_grid
from bidsapp.datasets.outlines import SCAN
from bidsapp.errors import BrainriskError
from bidsapp.fate.follow_up import move_follow_up
from bidsapp.fate.names import ADC, BRAIN, FINAL
from bidsapp.imaging.image import Image
from bidsapp.imaging.rodent_scale import true_size
from bidsapp.workflows.contract import Case, Context, Finding, Result, Visit
from bidsapp.workflows.rodent import MINUTES, UNWEIGHTED, RodentOptions
from bidsapp.workflows.rodent.head import even_out, working_spacing_mm
from bidsapp.workflows.rodent.select import FINAL_MASK
from bidsapp.workflows.rodent.time_point import read_drawn


def outcome(case: Case, results: Sequence[Result], context: Context[RodentOptions]) -> list[Result]:
    """Without an outline the outcome is a later core, which `group` takes from the stored tissue types."""
    (follow_up,) = case.follow_ups
    given = {visit.stem: visit.scans.get(FINAL_MASK) for visit in case.visits}
    return [
        _add_outline(follow_up, given[result.stem], result) for result in results if _is_before(result, follow_up)
    ]


def _is_before(result: Result, follow_up: Visit) -> bool:
    minutes, later = result.metrics[MINUTES], follow_up.facts[MINUTES]
    return result.session != follow_up.session and (minutes is None or later is None or minutes < later)


def _add_outline(follow_up: Visit, given: Scan | None, result: Result) -> Result:
    """Take the user's final mask, or move the outline. A failure costs the animal only its place in training."""
    acute = result.images[UNWEIGHTED if UNWEIGHTED in result.images else ADC]
    added = partial(Result, result.stem, result.session, details={"outline_minutes": follow_up.facts[MINUTES]})
    try:
        final = read_drawn(given.path, acute) if given else _move_outline(follow_up, acute, result.images[BRAIN])
    except BrainriskError as error:
        return added(findings=[Finding("warn", f"no outcome: {error}")])
    others = result.metrics["mask_source"]
    source = {"mask_source": "final" if others == "automatic" else f"{others}, final"}
    return added(metrics=source if given else {}, images={FINAL: acute.with_data(final.data)})


def _move_outline(follow_up: Visit, acute: Image, brain: Image) -> Image:
    brain = true_size(brain)
    mend = partial(_mend, read_grid(follow_up.scans[SCAN].path) if SCAN in follow_up.scans else acute)
    return move_follow_up(follow_up.scans, _mend(None, acute), brain, working_spacing_mm(brain), mend).infarct


def _mend(drawn_on: Image | None, image: Image) -> Image:
    """An outline or a scan at true size, and a scan ready to be aligned."""
    image = true_size(image, drawn_on)
    return image if image.data.dtype == bool else even_out(image)
