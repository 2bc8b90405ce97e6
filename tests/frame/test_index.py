import json
from datetime import UTC, datetime

import pytest

from bidsapp.datasets.index import Dataset
from bidsapp.errors import DataError, InvalidBidsError, UsageError


def dataset(root, files, **settings):
    """Files are names, or names with their JSON content."""
    contents = files if isinstance(files, dict) else dict.fromkeys(files, "")
    for name, content in ({"dataset_description.json": {"Name": "a", "BIDSVersion": "1.10.0"}} | contents).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return Dataset(root, **settings)


def test_the_last_run_wins_by_number(tmp_path):
    names = [f"sub-01/anat/sub-01_run-{run}_T1w.nii.gz" for run in (2, 10, 1)]
    assert dataset(tmp_path, names).participant("01").find(None, "T1w")[0].name == "sub-01_run-10_T1w"


@pytest.mark.parametrize(
    "loser", ["old/sub-01_T1w", "sub-01_T1w.brain", "sub-01_ce-gad_run-2_T1w", "sub-01_part-phase_run-2_T1w"]
)
def test_copies_and_other_kinds_of_image_do_not_replace_the_scan(tmp_path, loser):
    found = dataset(tmp_path, [f"sub-01/anat/{name}.nii.gz" for name in (loser, "sub-01_T1w")]).participant("01")
    assert found.find(None, "T1w")[0].relative_path == "sub-01/anat/sub-01_T1w.nii.gz"


def test_the_run_that_was_outlined_wins_over_a_later_one(tmp_path):
    names = [f"sub-01/dwi/sub-01_run-{run}_dwi.nii" for run in (1, 2)]
    found = dataset(tmp_path, [*names, "derivatives/a/sub-01/dwi/sub-01_run-1_label-lesion_mask.nii"])
    assert found.participant("01").find(None, "dwi")[0].name == "sub-01_run-1_dwi"


def test_masks_of_a_template_or_a_functional_run_are_not_used(tmp_path):
    masks = ["anat/sub-01_space-MNI152NLin2009cAsym", "func/sub-01_task-rest_run-2", "anat/sub-01_acq-0.5mm"]
    names = ["sub-01/x", *(f"prep/sub-01/{start}_desc-brain_mask.nii.gz" for start in masks)]
    found = dataset(tmp_path, names, derivatives=[tmp_path / "prep"]).participant("01")
    assert [s.name for s in found.find(None, "mask", origins=["given"])] == ["sub-01_acq-0.5mm_desc-brain_mask"]


def test_metadata_is_inherited_with_the_nearest_file_winning(tmp_path):
    files = {
        "T1w.json": {"EchoTime": 1, "FlipAngle": 2},
        "acq-other_T1w.json": {"FlipAngle": 3},
        "sub-01/anat/sub-01_T1w.json": {"EchoTime": 4},
        "sub-01/anat/sub-01_T2w.json": "{ broken, but not read",
        "sub-01/anat/sub-01_T1w.nii": "",
    }
    (scan,) = dataset(tmp_path, files).participant("01").scans
    assert scan.metadata() == {"EchoTime": 4, "FlipAngle": 2}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"acquisition": "cor"}, "sub-01_acq-cor_T2w"),
        ({"acquisition": " Cor"}, "sub-01_acq-cor_T2w"),
        ({"acquisition": None}, "sub-01_T2w"),
        (
            {"acquisition": "<Query.ANY: 2>", "run": "<Query.OPTIONAL: 3>", "datatype": "anat"},
            "sub-01_acq-cor_T2w",
        ),
    ],
)
def test_a_filter_applies_to_its_own_scan_type(tmp_path, query, expected):
    names = [f"sub-01/anat/sub-01_{end}.nii" for end in ("T2w", "acq-cor_T2w", "acq-sag_T1w")]
    files = dict.fromkeys(names, "") | {"filter.json": {"t2w": query}}
    found = dataset(tmp_path, files, filter_file=tmp_path / "filter.json").participant("01")
    assert sorted(scan.name for scan in found.scans) == sorted([expected, "sub-01_acq-sag_T1w"])


def test_a_filter_with_an_unknown_entity_is_refused(tmp_path):
    with pytest.raises(UsageError, match='"acq" is not a pybids entity'):
        dataset(tmp_path, {"sub-01/x": "", "f.json": {"t1w": {"acq": "a"}}}, filter_file=tmp_path / "f.json")


@pytest.mark.parametrize(
    "query", [{"t2": {"run": 1}}, {"t2w": {"suffix": "T2"}}, {"dsc": {}}, {"anat": {"run": 1}}]
)
def test_a_filter_that_applies_to_no_scan_is_refused(tmp_path, query):
    files = {"sub-01/anat/sub-01_T2w.nii": "", "sub-02/perf/sub-02_pwi.nii": "", "f.json": query}
    with pytest.raises(UsageError, match=r"f\.json: .* applies to no scan.*has T2w, pwi"):
        dataset(tmp_path, files, filter_file=tmp_path / "f.json")


def test_a_filter_file_of_fmriprep_works_as_it_is(tmp_path):
    queries = {
        "fmap": {"datatype": "fmap"},
        "bold": {"datatype": "func", "session": "1", "suffix": "bold"},
        "sbref": {"datatype": "func", "suffix": "sbref"},
        "flair": {"datatype": "anat", "suffix": "FLAIR"},
        "t1w": {"datatype": "anat", "run": 1, "suffix": "T1w"},
        "roi": {"datatype": "anat", "suffix": "roi"},
        "pwi": {"run": 2},
    }
    names = [
        f"sub-02/{kind}/sub-02_run-{n}_{end}.nii" for kind, end in (("anat", "T1w"), ("perf", "pwi")) for n in "12"
    ]
    files = dict.fromkeys(["sub-01/x", *names], "") | {"f.json": queries}
    found = dataset(tmp_path, files, filter_file=tmp_path / "f.json")
    assert [scan.name for scan in found.scans("02")] == ["sub-02_run-1_T1w", "sub-02_run-2_pwi"]


def test_a_session_begins_with_its_earliest_scan_unless_the_sessions_table_says(tmp_path):
    scans = "filename\tacq_time\na.nii\t2020-01-02T10:00:00\nb.nii\tn/a\nc.nii\t2020-01-02T11:00:00+02:00\n"
    files = {f"sub-01/ses-{name}/sub-01_ses-{name}_scans.tsv": scans for name in "ab"}
    files["sub-01/sub-01_sessions.tsv"] = "session_id\tacq_time\nses-a\tn/a\nses-b\t2021-05-05\n"
    files["sub-01/ses-c/sub-01_ses-c_scans.tsv"] = "filename\tacq_time\na.nii\tMonday\n"
    participant = dataset(tmp_path, files).participant("01")
    assert participant.row_with("acq_time", "a").time("acq_time") == datetime(2020, 1, 2, 9, tzinfo=UTC)
    times = [participant.cells(name).get("acq_time") for name in "abd"]
    assert times == ["2020-01-02T11:00:00+02:00", "2021-05-05", None]
    with pytest.raises(DataError, match=r"ses-c_scans\.tsv, line 2: acq_time is 'Monday'"):
        participant.row_with("acq_time", "c").time("acq_time")


@pytest.mark.parametrize("is_given", [False, True])
def test_our_own_outputs_are_never_inputs(tmp_path, is_given):
    files = {
        "sub-01/anat/sub-01_T1w.nii": "",
        "derivatives/ours/dataset_description.json": {"GeneratedBy": [{"Name": "brainrisk"}]},
        "derivatives/ours/sub-01/anat/sub-01_label-lesion_mask.nii": "",
        "derivatives/theirs/sub-01/anat/sub-01_label-lesion_mask.nii": "",
    }
    found = dataset(tmp_path, files, derivatives=[tmp_path / "derivatives"] * is_given)
    masks = found.participant("01").find(None, "mask", origins=["given", "found"])
    assert [mask.root.name for mask in masks] == ["theirs"]


def test_a_file_in_another_participants_folder_is_refused(tmp_path):
    found = dataset(tmp_path, ["sub-01/anat/sub-02_T1w.nii"])
    with pytest.raises(InvalidBidsError, match="should start with sub-01"):
        found.check_name(found.participant("01").scans[0])


@pytest.mark.parametrize("dictionary", [{"age": {"Units": "months"}}, {"Age": {"units": "Month(s) "}}])
def test_ages_in_months_become_years(tmp_path, dictionary):
    files = {
        "sub-01/x": "",
        "participants.tsv": "participant_id\tage\nsub-01\t18\n",
        "participants.json": dictionary,
    }
    found = dataset(tmp_path, files)
    assert found.participant("01").age_years(None) == 1.5


def test_an_age_is_not_guessed_when_its_unit_cannot_be_read(tmp_path):
    files = {"sub-01/x": "", "participants.tsv": "participant_id\tage\n01\t18\n", "participants.json": "{,}"}
    with pytest.raises(DataError, match=r"participants\.json: malformed"):
        dataset(tmp_path, files).participant("01").age_years(None)
