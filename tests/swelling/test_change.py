"""The change between a child's scans, from the command line."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import bidsapp
from bidsapp.cli.analysis import main
from bidsapp.datasets.nifti import read_image
from bidsapp.datasets.tables import write_table
from bidsapp.imaging.grids import smooth
from bidsapp.imaging.image import Image
from bidsapp.imaging.motion import rigid
from bidsapp.runner.store import Store
from bidsapp.simulation.swelling import Protocol, grow_child, scan
from bidsapp.workflows.contract import Finding, History
from bidsapp.workflows.swelling import CORRECTED
from bidsapp.workflows.swelling.change import change
from tests.support import bids_errors, read_metrics, read_table
from tests.swelling.scans import AXIAL, measured, write_dataset

# The labels are not in the order of time.
TIMES = {"d": "2020-01-01T08:00", "c": "2020-01-02T08:00", "b": "2020-01-02T20:00", "a": "2020-01-03T20:00"}


def write_times(bids, times):
    rows = [{"session_id": f"ses-{session}", "acq_time": time} for session, time in times.items()]
    write_table(bids / "sub-01/sub-01_sessions.tsv", rows)


def changes(out):
    return read_metrics(out).set_index("session_id")[["change", "change_since"]].fillna("n/a").T.to_dict("list")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A child's first scan, another protocol and pose, a useless scan, and a worsening."""
    root, rng = tmp_path_factory.mktemp("change"), np.random.default_rng(0)
    well, ill = (grow_child(swelling, np.random.default_rng(7)).contrasts["T2w"] for swelling in (0.1, 0.7))
    turned = rigid(np.array([0.15, -0.1, 0.2]), np.array([4, -5, 3]), np.zeros(3))
    brighter = Image(well.data + 0.5 * np.maximum(well.data - 1, 0), turned @ well.affine)
    coronal = Protocol(slice_mm=5, slice_axis=1, span_mm=180)
    scans = {
        "d": scan(well, AXIAL, rng),
        "c": scan(smooth(brighter, np.array([1.2, 0, 1.2])), coronal, rng),
        "b": scan(well, replace(AXIAL, span_mm=30), rng),
        "a": scan(ill, AXIAL, rng),
    }
    for session, t2w in scans.items():
        write_dataset(root / "bids", {"T2w": t2w}, session)
    write_times(root / "bids", TIMES)
    bidsapp.run(root / "bids", root / "out", "participant", nprocs=1)
    return root


@pytest.fixture
def copy(finished, tmp_path):
    """Of the results. The dataset stays where it is, and gets its times back."""
    yield finished / "bids", shutil.copytree(finished / "out", tmp_path / "out")
    write_times(finished / "bids", TIMES)


def test_a_new_protocol_is_no_change_and_a_worsening_is_called_across_one(finished):
    assert changes(finished / "out") == {
        "ses-d": ["n/a", "n/a"],
        "ses-c": ["none", "ses-d"],
        "ses-b": ["n/a", "n/a"],
        "ses-a": ["more_swollen", "ses-c"],
    }
    assert not bids_errors(finished / "out")


def test_the_change_leads_the_terminal_and_the_report_and_reaches_the_group_table(copy, capsys, open_report):
    bids, out = copy
    main([str(bids), str(out), "participant"])
    assert "sub-01_ses-a: More swollen than in session c." in capsys.readouterr().out
    page = open_report(out / "sub-01_swelling.html")
    assert page.inner_text(".card.alert .answer").startswith("More swollen than in session c.")
    section = page.locator("section", has_text="Change from session c to session a, 36 hours later")
    assert "same sharpness and contrast" in section.locator("img").get_attribute("alt")
    bidsapp.run(bids, out, "group")
    assert read_table(out / "group/swelling/metrics.tsv")["change"].dropna().tolist() == ["more_swollen", "none"]


def test_the_matched_slices_show_the_same_folds(finished):
    start = finished / "out/sub-01/ses-c/anat/sub-01_ses-c_desc-matched"
    earlier, later = (
        read_image(start.with_name(f"{start.name}{e}_T2w.nii.gz")).data for e in ("Earlier", "Later")
    )
    middle = tuple(slice(size // 4, 3 * size // 4) for size in later.shape)
    assert np.corrcoef(earlier[middle].ravel(), later[middle].ravel())[0, 1] > 0.9
    assert earlier[middle].std() == pytest.approx(later[middle].std(), rel=0.15)


def test_new_times_redo_the_comparisons_alone_and_group_drops_the_old_ones(copy):
    bids, out = copy
    extracted = {path: path.stat().st_mtime_ns for path in out.glob("sub-01/manifests/*-extract.json")}
    write_times(bids, TIMES | {"a": "2019-12-31T08:00"})
    bidsapp.run(bids, out, "group")
    assert read_table(out / "group/swelling/metrics.tsv")["change"].isna().all()
    bidsapp.run(bids, out, "participant")
    assert (changes(out)["ses-d"], changes(out)["ses-a"]) == (["less_swollen", "ses-a"], ["n/a", "n/a"])
    assert not list(out.glob("sub-01/ses-a/anat/*matched*"))
    assert extracted == {path: path.stat().st_mtime_ns for path in extracted}


def test_one_session_by_itself_is_compared_with_the_stored_ones(copy):
    bids, out = copy
    (out / "sub-01/manifests/sub-01_ses-a_swelling-change.json").unlink()
    (reading,) = bidsapp.run(bids, out, "participant", session_label=["a"]).readings
    assert reading.metrics["change"] == "more_swollen"


@pytest.mark.parametrize(("time", "cause"), [(None, "its own acq_time"), ("3/2/20", "line 5")])
def test_labels_alone_give_no_direction(copy, time, cause):
    bids, out = copy
    write_times(bids, TIMES | {"a": time})
    readings = [each for each in bidsapp.run(bids, out, "participant").readings if each.qc != "fail"]
    assert [each.metrics["change"] for each in readings] == ["not_comparable"] * 3
    assert cause in readings[0].metrics["qc_notes"]
    assert str(bids) not in readings[0].metrics["qc_notes"]


@pytest.fixture
def first(finished):
    store = Store(finished / "out", "swelling", "sub-01")
    return store.results(store.load("sub-01_ses-d", "extract"))[0]


def test_a_mirrored_scan_is_not_compared(first):
    mirror = np.diag([-1.0, 1, 1, 1])
    images = {name: Image(image.data, mirror @ image.affine) for name, image in first.images.items()}
    to_standard = mirror @ np.array(first.details["to_standard"]) @ mirror
    mirrored = replace(first, images=images, details={**first.details, "to_standard": to_standard})
    found = change(mirrored, History(first, 60))
    assert (found.metrics["change"], found.qc) == ("not_comparable", "warn")


def test_a_fault_of_the_earlier_scan_is_told_with_the_change(first):
    moved = replace(first, findings=[Finding("warn", "motion has left ghosts")])
    found = change(first, History(moved, 60))
    assert found.metrics["change"] == "none"
    assert "session d, which it is compared with, motion" in found.findings[0].text


def test_scans_with_no_contrast_in_common_are_not_compared(first):
    t1w_alone = replace(first, images={CORRECTED["T1w"]: first.images[CORRECTED["T2w"]]})
    found = change(first, History(t1w_alone, 60))
    assert found.metrics["change"] == "not_comparable"
    assert "same contrast" in found.findings[0].text


def test_two_real_visits_agree_and_another_person_is_not_compared(real_data):
    one, again = (measured(real_data / "clinical", sessions=[session]) for session in "12")
    assert again.metrics["sulcal_index"] == pytest.approx(one.metrics["sulcal_index"], rel=0.1)
    assert again.metrics["bpf"] == pytest.approx(one.metrics["bpf"], abs=0.002)
    assert change(again, History(one, 60)).metrics["change"] == "none"
    stranger = change(measured(real_data / "clinical", "04"), History(one, 60))
    assert stranger.metrics["change"] == "not_comparable"
    assert "one child" in stranger.findings[0].text


def test_seven_protocols_of_one_real_head_agree(real_data, tmp_path):
    bidsapp.run(real_data / "protocols", tmp_path, "participant", workflow="swelling", nprocs=1)
    table = read_metrics(tmp_path)
    assert table["change"].dropna().tolist() == ["none"] * 6
    spreads = table[["sulcal_index", "ventricle_ml", "csf_ml"]].agg(lambda each: np.ptp(each) / each.mean())
    assert (spreads < 0.1).all()
    assert (table["qc"] == "pass").all()
    assert (table["bright_lesion_ml"] > 10).all()
