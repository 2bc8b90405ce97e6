"""No image is ignored without a reason."""

import numpy as np
import pytest

from bidsapp.datasets.index import Dataset
from bidsapp.imaging.image import Image
from bidsapp.workflows import NAMES, load_workflow
from bidsapp.workflows.unused import list_unused
from tests.stroke.helpers import write_files

VOLUME = Image(np.ones((4, 4, 3)), np.eye(4))
ELSEWHERE = Image(np.ones((4, 4, 3)), np.diag([2, 2, 2, 1.0]))
SCANS = {f"bids/sub-1/ses-a/sub-1_ses-a_run-2_{suffix}.nii.gz": VOLUME for suffix in ("ADC", "T2w")}


def reasons(root, files, name="stroke", **arguments):
    write_files(root, SCANS | files)
    workflow = load_workflow(name)
    participant = Dataset(root / "bids", validate=False, **arguments).participant("1")
    cases = workflow.function("select")(participant, workflow.options())
    return {each.name: each.reason for each in list_unused(participant, cases)}


@pytest.mark.parametrize("workflow", NAMES)
@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("mine/sub-1/ses-a/sub-1_ses-a_space-MNI152Lin_label-lesion_mask.nii.gz", "space-MNI152Lin is not"),
        ("mine/sub-1/ses-a/sub-1_ses-a_label-tumour_mask.nii.gz", "no mask of this name"),
        ("mine/sub-1/ses-a/sub-1_ses-a_label-lesion_mask.nrrd", "only .nii and .nii.gz"),
        ("mine/sub-1/ses-a/lesion.nii.gz", "must start with sub-1_"),
        ("mine/sub-1_ses-a_desc-brain_mask.nii.gz", "in a folder sub-1"),
        ("mine/sub-1/sub-1_desc-brain_mask.nii.gz", "lacks the session"),
        ("bids/derivatives/a/sub-1/ses-a/sub-1_ses-a_label-lesion_mask.nii.gz", "only the folders that it names"),
        ("bids/sub-1/ses-a/sub-1_ses-a_desc-brain_mask.nii.gz", "only from --derivatives"),
        ("bids/sub-1/ses-a/sub-1_ses-a_part-phase_T2w.nii.gz", "not a magnitude image"),
        ("bids/sub-1/ses-a/sub-1_ses-a_angio.nii.gz", "does not need it"),
    ],
)
def test_every_workflow_says_why_it_ignores_a_file(tmp_path, workflow, name, reason):
    (tmp_path / "mine").mkdir()
    found = reasons(tmp_path, {name: ELSEWHERE}, workflow, derivatives=[tmp_path / "mine"])
    assert reason in found[name.removeprefix("bids/derivatives/")]


def test_only_the_repeat_that_lost_is_listed_and_the_winner_is_named(tmp_path):
    earlier = "bids/sub-1/ses-a/sub-1_ses-a_run-1_ADC.nii.gz"
    assert reasons(tmp_path, {earlier: VOLUME}) == {earlier: "sub-1_ses-a_run-2_ADC.nii.gz is used instead"}


def test_a_table_that_was_saved_under_another_name_is_listed(tmp_path):
    tables = dict.fromkeys(["bids/participants.tsv", "bids/participants.csv"], "participant_id\nsub-1\n")
    assert reasons(tmp_path, tables) == {"bids/participants.csv": "only participants.tsv is read"}


def test_what_the_flags_leave_out_is_listed(tmp_path):
    other, early = (f"bids/sub-1/ses-{s}/sub-1_ses-{s}_run-1_T2w.nii.gz" for s in "ba")
    files = {other: VOLUME, early: VOLUME, "filter.json": {"t2w": {"run": 2}}}
    found = reasons(tmp_path, files, sessions=["a"], filter_file=tmp_path / "filter.json")
    assert found == {other: "--session-label leaves it out", early: "--bids-filter-file leaves it out"}


@pytest.mark.parametrize(("space", "grid"), [("native", ELSEWHERE), ("b1000", VOLUME)])
def test_an_outline_in_the_participants_own_space_is_used_whatever_that_is_called(tmp_path, space, grid):
    outline = f"bids/derivatives/a/sub-1/ses-a/sub-1_ses-a_space-{space}_label-lesion_mask.nii.gz"
    assert reasons(tmp_path, {outline: grid}) == {}
