"""The occluded side over an animal's time points, the user's own masks, and what the report claims."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from bidsapp.datasets.index import Dataset, Participant
from bidsapp.datasets.nifti import write_image
from bidsapp.datasets.tables import write_table
from bidsapp.fate.names import BRAIN, FINAL
from bidsapp.workflows.contract import Context, Member
from bidsapp.workflows.rodent import CORE, NORMAL, TISSUE_TYPES, RodentOptions
from bidsapp.workflows.rodent.methods import imaging_steps
from bidsapp.workflows.rodent.outcome import outcome
from bidsapp.workflows.rodent.report import answer
from bidsapp.workflows.rodent.samples import gather_herd
from bidsapp.workflows.rodent.select import select
from tests.rodent.herd import measure

SHAM, OCCLUDED_ON_THE_RIGHT = "05", "01"


def assemble(cohort, bids, sessions):
    """One animal from others' 30-minute scans: by minutes, whose DWI, its flow, and the right side's gain."""
    bids.mkdir()
    shutil.copy(cohort.bids / "dataset_description.json", bids)
    rows = []
    for number, (minutes, (dwi, flow, gain)) in enumerate(sessions.items()):
        folder, stem = bids / f"sub-x/ses-{number}", f"sub-x_ses-{number}"
        (folder / "dwi").mkdir(parents=True)
        for path in (cohort.bids / f"sub-{dwi}/ses-30min/dwi").iterdir():
            shutil.copy(path, folder / "dwi" / f"{stem}_{path.name.rpartition('_')[2]}")
        point = cohort.truth[dwi][30]
        cbf = point.image(point.state.cbf if flow == "own" else np.full_like(point.state.cbf, 120))
        cbf.data[64:] *= gain
        write_image(folder / f"perf/{stem}_cbf.nii.gz", cbf)
        rows.append({"session_id": f"ses-{number}", "minutes_after_onset": minutes})
    write_table(bids / "sub-x/sub-x_sessions.tsv", rows)
    return measure(bids)


@pytest.mark.parametrize(
    "earlier",
    [
        {-30: (SHAM, "own", 1), 30: (OCCLUDED_ON_THE_RIGHT, "own", 1)},
        {5: (SHAM, "own", 1), 30: (OCCLUDED_ON_THE_RIGHT, "own", 1)},
        {-30: (SHAM, "own", 1), 30: (SHAM, "own", 0.2)},
        {-30: (SHAM, "own", 1)},
    ],
    ids=["baseline", "nothing yet", "no core", "baseline alone"],
)
def test_later_hyperaemia_is_no_mismatch_on_the_other_side(cohort, tmp_path, earlier):
    *_, late = assemble(cohort, tmp_path / "bids", earlier | {120: (SHAM, "own", 2.4)})
    assert (late.metrics["side"], late.metrics["mismatch_mm3"]) == ("none", 0)
    assert late.metrics["healthy_cbf"] == pytest.approx(cohort.row(SHAM, 30).healthy_cbf, rel=0.1)


def test_a_hyperaemic_core_tells_the_side_by_itself(cohort, tmp_path):
    (result,) = assemble(cohort, tmp_path / "bids", {120: (OCCLUDED_ON_THE_RIGHT, "even", 3)})
    assert (result.metrics["side"], result.metrics["mismatch_mm3"]) == ("right", 0)


def methods_of(*results):
    return " ".join(step.text for step in imaging_steps(results))


def test_without_flow_the_mismatch_is_not_assessed_and_no_step_claims_it(cohort, tmp_path):
    others = shutil.ignore_patterns("sub-0[1-4]", "ses-180min", "perf")
    (result,) = measure(shutil.copytree(cohort.bids, tmp_path / "bids", ignore=others))
    found = answer(result, None)
    assert (found.headline, found.tone) == ("No core found at 30 min", "neutral")
    assert "not assessed" in found.detail
    assert "threshold on the smoothed ADC" in methods_of(result)
    assert not any(word in methods_of(result) for word in ("ASL", "aligned", "named"))
    assert "continuous labelling (1 of 2 visits)" in methods_of(result, measure(cohort.bids)[0])


def test_a_users_tissue_types_replace_ours(cohort, scan, tmp_path):
    point = cohort.truth["01"][30]
    types = point.image(point.state.cbf).with_data(cohort.image("01", 30, "dseg").astype(np.uint8))
    types.data[:, :4][types.data[:, :4] > NORMAL] = CORE
    path = tmp_path / "own/sub-01/ses-30min/dwi/sub-01_ses-30min_seg-isodata_dseg.nii.gz"
    write_image(path, types)
    (result,) = measure(scan, derivatives=(tmp_path / "own",))
    assert np.array_equal(result.images[TISSUE_TYPES].data, types.data)
    assert result.metrics["mask_source"] == "tissue types" and "ISODATA" not in methods_of(result)
    write_image(path, types.with_data(2 * types.data))
    assert "dseg.nii.gz: holds 6" in measure(scan, derivatives=(tmp_path / "own",))[0].failure


def test_a_users_core_and_final_masks_are_taken_as_they_are(cohort, scan, tmp_path):
    point, folder = cohort.truth["01"][30], tmp_path / "own/sub-01/ses-30min/dwi"
    core = point.mask(point.state.core)
    final = point.mask(cohort.truth["01"][180].state.core)
    write_image(scan / "sub-01/ses-day1/anat/sub-01_ses-day1_label-lesion_mask.nii.gz", core)
    write_image(folder / "sub-01_ses-30min_label-core_mask.nii.gz", core)
    write_image(folder / "sub-01_ses-30min_label-final_mask.nii.gz", final)
    options = RodentOptions(derivatives=(tmp_path / "own",))
    (case,) = select(Dataset(scan, options.derivatives).participant("01"), options)
    (added,) = outcome(case, measure(scan, derivatives=options.derivatives), Context(options, 0))
    assert np.array_equal(added.images[FINAL].data, final.data)
    assert added.metrics["mask_source"] == "lesion, final"


def test_infarct_beyond_the_brain_mask_counts_as_missed(cohort, scan):
    (result,) = measure(scan, slices=("1-4",))
    core = cohort.truth["01"][30].mask(cohort.truth["01"][30].state.core)
    final = core.with_data(np.roll(core.data, 10, axis=0))
    assert (final.data & ~result.images[BRAIN].data)[:, :4].sum() > 50
    outlined = replace(
        result, images=result.images | {FINAL: final}, details=result.details | {"outline_minutes": None}
    )
    (sample,) = gather_herd([Member(Participant("01", []), [outlined])], RodentOptions()).samples
    assert sample.outcome_mm3 == pytest.approx(final.data[:, :4].sum() * sample.voxel_mm3)
