"""Sessions, sidecars, and the names of public datasets."""

import nibabel as nib
import numpy as np
import pytest

from bidsapp.datasets.index import Dataset
from bidsapp.errors import DataError
from bidsapp.imaging.image import Image
from bidsapp.workflows.stroke import StrokeOptions
from bidsapp.workflows.stroke.select import fits, select
from bidsapp.workflows.unused import list_unused
from tests.stroke.helpers import select_case, write_files

VOLUME, SERIES = Image(np.ones((4, 4, 3)), np.eye(4)), Image(np.ones((4, 4, 3, 12)), np.eye(4))
OTHER_GRID = Image(np.ones((5, 5, 3)), np.eye(4))


def names(visit):
    return {role: scan.name.removeprefix("sub-1_") for role, scan in visit.scans.items()}


def sessions(*labels, outlined=()):
    scans = {f"sub-1/ses-{each}/dwi/sub-1_ses-{each}_trace.nii.gz": VOLUME for each in labels}
    return scans | {
        f"derivatives/a/sub-1/ses-{s}/dwi/sub-1_ses-{s}_label-lesion_mask.nii.gz": VOLUME for s in outlined
    }


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        pytest.param(
            [
                "sub-1/dwi/sub-1_rec-TRACE_dwi",
                "sub-1/dwi/sub-1_rec-ADC_dwi",
                *(
                    f"derivatives/lesion_masks/sub-1/dwi/sub-1_space-TRACE_desc-lesion{k}_mask"
                    for k in ("", "Acute", "Chronic")
                ),
            ],
            {"trace": "rec-TRACE_dwi", "adc": "rec-ADC_dwi", "core_outline": "space-TRACE_desc-lesionAcute_mask"},
            id="SOOP",
        ),
        pytest.param(
            [
                "sub-1/dwi/sub-1_trace",
                "sub-1/anat/sub-1_acq-spc3_run-3_T2w",
                "sub-1/anat/sub-1_acq-tse_run-4_T2w",
                "derivatives/lesion_masks/sub-1/anat/sub-1_acq-spc3_run-3_T2w_desc-lesion_mask",
            ],
            {"core_outline": "acq-spc3_run-3_T2w_desc-lesion_mask", "core_drawn_on": "acq-spc3_run-3_T2w"},
            id="ARC",
        ),
        pytest.param(
            [
                *(f"sub-1/ses-1/sub-1_ses-1_{k}" for k in ("dwi", "adc", "flair")),
                "derivatives/sub-1/ses-1/sub-1_ses-1_msk",
            ],
            {"trace": "ses-1_dwi", "adc": "ses-1_adc", "t2": "ses-1_flair", "core_outline": "ses-1_msk"},
            id="ISLES22",
        ),
        pytest.param(
            [
                "derivatives/sub-1/ses-01/perfusion-maps/sub-1_ses-01_space-ncct_tmax",
                *(f"sub-1/ses-02/sub-1_ses-02_{k}" for k in ("dwi", "adc")),
                "derivatives/sub-1/ses-02/sub-1_ses-02_lesion-msk",
            ],
            {"trace": "ses-02_dwi", "core_outline": "ses-02_lesion-msk"},
            id="ISLES24",
        ),
    ],
)
def test_public_names_are_understood(tmp_path, files, expected):
    write_files(tmp_path, {f"{name}.nii.gz": VOLUME for name in files} | {"dwi.bval": "0"})
    case = select_case(tmp_path)
    assert names(case.visits[0]).items() >= expected.items()
    assert not case.follow_ups


def test_an_old_infarct_is_never_the_core(tmp_path):
    masks = [f"derivatives/a/sub-1/dwi/sub-1_desc-lesion{kind}_mask.nii.gz" for kind in ("", "Chronic")]
    write_files(tmp_path, dict.fromkeys(["sub-1/dwi/sub-1_trace.nii.gz", *masks], VOLUME))
    assert list(select_case(tmp_path).visits[0].scans) == ["trace"]


@pytest.mark.parametrize("ending", ["dsc", "pwi", "PWI", "acq-dsc_perf"])
def test_the_session_with_perfusion_is_acute_whatever_its_label(tmp_path, ending):
    stem = f"sub-1/ses-z/perf/sub-1_ses-z_{ending}"
    write_files(
        tmp_path,
        sessions("a", "z", outlined="az") | {f"{stem}.nii.gz": SERIES, f"{stem}.json": {"RepetitionTime": 2}},
    )
    case = select_case(tmp_path)
    assert (case.visits[0].session, case.follow_ups[0].session) == ("z", "a")
    assert names(case.visits[0])["core_outline"] == "ses-z_label-lesion_mask"


@pytest.mark.parametrize(
    ("column", "times"),
    [
        ("minutes_after_onset", (9000, 1500, 90)),
        ("acq_time", ("2020-03-01T09:00:00", "2020-01-02", "2020-01-01T23:00:00Z")),
    ],
)
def test_times_order_the_sessions(tmp_path, column, times):
    table = f"session_id\t{column}\n" + "".join(f"ses-{s}\t{time}\n" for s, time in zip("abc", times, strict=True))
    write_files(tmp_path, sessions(*"abc", outlined="ab") | {"sub-1/sub-1_sessions.tsv": table})
    case = select_case(tmp_path)
    assert (case.visits[0].session, case.follow_ups[0].session) == ("c", "a")
    assert not select_case(tmp_path, acute_session="a").follow_ups


def test_scans_tables_order_the_sessions(tmp_path):
    tables = {
        f"sub-1/ses-{name}/sub-1_ses-{name}_scans.tsv": f"filename\tacq_time\na.nii\t2020-01-0{day}T09:00:00\n"
        for name, day in zip("abc", "921", strict=True)
    }
    write_files(tmp_path, sessions(*"abc", outlined="ab") | tables)
    case = select_case(tmp_path)
    assert (case.visits[0].session, case.follow_ups[0].session) == ("c", "a")


def test_labels_never_order_the_sessions(tmp_path):
    write_files(tmp_path, sessions("1", "2", outlined="2"))
    with pytest.raises(DataError, match="--acute-session"):
        select_case(tmp_path)
    for option in ({"acute_session": "ses-1"}, {"outcome_session": "2"}):
        assert select_case(tmp_path, **option).follow_ups[0].session == "2"


def arc_participant(root, *labels):
    """DWI in these sessions, only b = 0 in another, and the chronic lesion drawn in a third. No times."""
    t2w = "sub-1/ses-900/anat/sub-1_ses-900_acq-spc3_run-3_T2w"
    unweighted = "sub-1/ses-800/dwi/sub-1_ses-800_dir-PA_dwi"
    files = {f"{name}.nii.gz": VOLUME for name in (t2w, f"derivatives/a/{t2w}_desc-lesion_mask", unweighted)}
    write_files(root, sessions(*labels) | files | {f"{unweighted}.bval": "0"})
    return Dataset(root, validate=False).participant("1")


@pytest.mark.parametrize(
    ("labels", "options", "measured"),
    [
        (["412"], {}, ["412"]),
        (["1076", "412"], {}, ["1076", "412"]),
        (["1076", "412"], {"acute_session": "412"}, ["412"]),
    ],
)
def test_arcs_sessions_are_each_measured_and_its_outline_is_no_outcome(tmp_path, labels, options, measured):
    participant = arc_participant(tmp_path, *labels)
    cases = select(participant, StrokeOptions(**options))
    assert [case.visits[0].session for case in cases] == measured
    assert not any(case.follow_ups for case in cases)
    assert "chronic" in list_unused(participant, cases)[0].reason


def test_an_outline_named_like_arcs_is_the_outcome_on_request(tmp_path):
    (case,) = select(arc_participant(tmp_path, "412"), StrokeOptions(outcome_session="900"))
    assert case.follow_ups[0].session == "900"


def test_an_outline_is_aligned_through_the_scan_on_its_grid(tmp_path):
    files = sessions("1", "2", outlined="2") | {"sub-1/ses-2/anat/sub-1_ses-2_FLAIR.nii.gz": OTHER_GRID}
    write_files(tmp_path, files)
    assert names(select_case(tmp_path, acute_session="1").follow_ups[0])["follow_up_scan"] == "ses-2_trace"


def test_slice_times_follow_the_slices_however_they_are_stored(tmp_path):
    write_files(
        tmp_path,
        {"sub-1/dwi/sub-1_trace.nii.gz": VOLUME, "dsc.json": {"RepetitionTime": 2, "SliceTiming": [0, 1, 0.5]}},
    )
    top_down_coronal = np.array([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1.0]])
    nib.Nifti1Image(SERIES.data, top_down_coronal).to_filename(tmp_path / "sub-1/sub-1_dsc.nii.gz")
    assert select_case(tmp_path).visits[0].facts["slice_times_s"] == [[[0.5], [1], [0]]]


@pytest.mark.parametrize(
    ("sidecar", "cause"),
    [
        ({}, "no RepetitionTime"),
        ({"RepetitionTime": 0}, "RepetitionTime in its sidecar is 0"),
        ({"RepetitionTime": 2, "EchoTime": 0}, "EchoTime"),
        ({"RepetitionTime": 2, "SliceTiming": [0, 1]}, "2 times for 3 slices"),
        ({"RepetitionTime": 2, "SliceTiming": [0, 1, 3]}, "outside the repetition time"),
    ],
)
def test_bad_timing_is_refused_by_name(tmp_path, sidecar, cause):
    write_files(
        tmp_path, {"sub-1/sub-1_trace.nii.gz": VOLUME, "sub-1/sub-1_dsc.nii.gz": SERIES, "dsc.json": sidecar}
    )
    with pytest.raises(DataError, match=f"sub-1_dsc.nii.gz: .*{cause}"):
        select_case(tmp_path)


@pytest.mark.parametrize(("species", "expected"), [("homo sapiens", True), ("mouse", False)])
def test_rodents_are_left_to_their_own_workflow(tmp_path, species, expected):
    write_files(tmp_path, sessions("1") | {"participants.tsv": f"participant_id\tspecies\nsub-1\t{species}\n"})
    assert fits(Dataset(tmp_path, validate=False).participant("1")) is expected
