"""Choosing among a folder's models, and what `group` adds to every study, on a small cohort of rats."""

import json
import shutil

import numpy as np
import pytest

import bidsapp
from bidsapp.cli.analysis import main
from bidsapp.datasets.files import write_json
from bidsapp.datasets.table_edits import with_cells
from bidsapp.datasets.tables import write_table
from bidsapp.errors import DataError, UsageError
from bidsapp.simulation.rodent import write_rat
from bidsapp.simulation.rodent.anatomy import Rat
from tests.frame.test_runner import owners, rewritten
from tests.support import read_metrics, read_table

FED = {"r1": "Yes", "r2": "1", "r3": "true", "r4": "no", "r5": "No", "r6": "n/a"}
QUICK = {"learner": "lookup", "nprocs": 1}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Models for the fed and the unfed. r5 has no ASL, and r6 is in neither group."""
    folder = tmp_path_factory.mktemp("catalogue")
    bids, out = folder / "bids", folder / "out"
    write_json(bids / "dataset_description.json", {"Name": "Rats", "BIDSVersion": "1.10.0"})
    for number, label in enumerate(FED):
        random = np.random.default_rng([3, number])
        write_rat(bids, label, Rat.draw(random, "left"), random, times=(30, 180), pairs=1)
    for perfusion in bids.glob("sub-r5/*/perf"):
        shutil.rmtree(perfusion)
    rows = [{"participant_id": f"sub-{n}", "species": "rat", "Fed": fed, "note": n} for n, fed in FED.items()]
    write_table(bids / "participants.tsv", rows)
    assert bidsapp.run(bids, out, "participant", nprocs=1).exit_code == 0
    assert list(bidsapp.run(bids, out, "group", group_by="fed", **QUICK).left_out) == ["sub-r6"]
    return folder


@pytest.fixture
def copy(trained, tmp_path):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    return tmp_path / "bids", tmp_path / "out"


def predict(bids, out, *labels, model=None):
    return bidsapp.run(bids, out, "participant", model=model or out, participant_label=labels, nprocs=1)


def set_cells(bids, label, cells):
    table = bids / "participants.tsv"
    table.write_bytes(with_cells(table, "participant_id", label, cells, overwrite=True))


def taken(summary):
    return {reading.name[4:6]: reading.metrics["model_name"] for reading in summary.readings}


def test_each_gets_their_groups_model_and_is_told(copy, capsys):
    bids, out = copy
    assert main([str(bids), str(out), "participant", "--model", str(out), "--participant-label", "r2", "r4"]) == 0
    assert "Model fed-1: it is for fed = 1 and uses adc, cbf" in capsys.readouterr().out
    assert "Model fed-0: it is for fed = 0" in (out / "sub-r4_rodent.html").read_text()
    chosen = read_metrics(out).dropna(subset="predicted_infarct_mm3").set_index("participant_id")
    assert chosen["model_name"].to_dict() == {"sub-r2": "fed-1", "sub-r4": "fed-0"}
    predict(bids, out, "r2", model=out / "group/rodent/fed-1")
    named = read_metrics(out).dropna(subset="predicted_infarct_mm3").set_index("participant_id")
    columns = ["predicted_infarct_mm3", "model_id"]
    assert named[columns].equals(chosen[columns])


def test_without_a_fitting_model_the_measurements_stand_alone(copy):
    bids, out = copy
    shutil.rmtree(out / "group/rodent/fed-0")
    summary = predict(bids, out, "r4", "r6")
    assert summary.failures == {
        "sub-r4": "no model in the folder fits: fed-1 is for fed = 1, not 0",
        "sub-r6": "no model in the folder fits: fed-1 is for fed = 1, not n/a",
    }
    assert all(reading.answer.startswith("Partial answer. Core of") for reading in summary.readings)
    assert not list(out.glob("sub-*/**/*probseg*"))


def test_a_named_model_is_used_for_another_group_with_a_warning(copy):
    bids, out = copy
    reading = predict(bids, out, "r4", model=out / "group/rodent/fed-1/model.json").readings[0]
    assert (reading.qc, reading.notes[-1]) == ("warn", "the model is for fed = 1, but the table says 0")


def test_editing_a_cell_redoes_the_prediction_and_nothing_else(copy):
    bids, out = copy
    predict(bids, out, "r1", "r2")
    set_cells(bids, "sub-r2", {"note": "unread"})
    assert not rewritten(out, lambda: predict(bids, out, "r1", "r2"))
    set_cells(bids, "sub-r1", {"fed": "no"})
    bidsapp.run(bids, out, "group", model=out, participant_label=["r1", "r2"], outcome_minutes=900)
    rows = read_table(out / "group/rodent/validation/metrics.tsv")
    assert set(rows.dropna(subset="model_name")["participant_id"]) == {"sub-r2"}
    changed = rewritten(out, lambda: predict(bids, out, "r1", "r2"))
    assert owners(changed) == {"sub-r1"}
    assert not any("extract" in path.name or "brain_mask" in path.name for path in changed)
    assert taken(predict(bids, out, "r1")) == {"r1": "fed-0"}


def test_the_fullest_model_that_fits_is_taken_and_a_tie_is_refused(copy):
    bids, out = copy
    for name, features in (("both", ["adc", "cbf"]), ("diffusion", ["adc"])):
        bidsapp.run(bids, out, "group", model_name=name, features=features, **QUICK)
    assert taken(predict(bids, out, "r1", "r5", "r6")) == {"r1": "fed-1", "r5": "fed-0", "r6": "both"}
    shutil.rmtree(out / "group/rodent/fed-0")
    assert taken(predict(bids, out, "r5")) == {"r5": "diffusion"}
    saved = json.loads((out / "group/rodent/both/model.json").read_text())
    write_json(out / "copy.json", saved)
    assert not predict(bids, out, "r6").failures
    write_json(out / "copy.json", saved | {"description": "a larger infarct"})
    assert "differ in outcome (copy predicts a larger infarct;" in predict(bids, out, "r6").failures["sub-r6"]
    write_json(out / "copy.json", saved | {"validation": {}})
    failure = predict(bids, out, "r6").failures["sub-r6"]
    assert "copy and group/rodent/both fit equally well" in failure


def test_group_validates_each_model_on_those_it_fits(copy):
    bids, out = copy
    folder = out / "group/rodent/validation"
    write_table(folder / "performance.tsv", [{"model": "of an earlier validation"}])
    summary = bidsapp.run(bids, out, "group", model=out / "group")
    assert "no model in the folder fits" in summary.left_out["sub-r6"]
    assert set(read_table(folder / "fed-0/predictions.tsv")["participant_id"]) == {"sub-r4", "sub-r5"}
    assert not (folder / "performance.tsv").exists()
    assert "trained on 3 of these 3 participants" in summary.readings[1].detail
    assert read_table(folder / "fed-1/shift.tsv")["shift_sd"].abs().max() < 1e-6
    assert "fed-1: Against the training cohort" in summary.reports[0].read_text()
    for model in out.glob("group/rodent/*/model.json"):
        write_json(model, json.loads(model.read_text()) | {"group": {"site": model.parent.name}})
    with pytest.raises(DataError, match="no participant could be given one"):
        bidsapp.run(bids, out, "group", model=out / "group")


def test_a_cohort_without_outcomes_is_still_compared(copy):
    bids, out = copy
    model = out / "group/rodent/fed-1"
    summary = bidsapp.run(bids, out, "group", model=model, outcome_minutes=900, participant_label=["r4", "r6"])
    shifts = read_table(out / "group/rodent/validation/shift.tsv").set_index("quantity")
    rows = read_metrics(out).query("participant_id in ['sub-r4', 'sub-r6'] and minutes_after_onset == 30")
    assert shifts.loc["core_mm3 at 30 min", "mean"] == pytest.approx(np.cbrt(rows["core_mm3"]).mean() ** 3)
    assert "trained on" not in summary.readings[0].detail
    assert not (out / "group/rodent/validation/performance.tsv").exists()


def test_an_outlier_is_linked_and_still_trained_on(copy, open_report):
    bids, out = copy
    path = out / "sub-r2/manifests/sub-r2_rodent-extract.json"
    manifest = json.loads(path.read_text())
    manifest["results"][0]["metrics"]["noise_ratio"] *= 10
    write_json(path, manifest)
    summary = bidsapp.run(bids, out, "group", **QUICK)
    assert "noise_ratio at 30 min" in summary.outliers["sub-r2_ses-30min"][0]
    assert "sub-r2" in set(read_table(out / "group/rodent/predictions.tsv")["participant_id"])
    for report in (summary.reports[0], out / "group/rodent/report.html"):
        link = open_report(report).locator("section:has(h2:text-is('Outliers')) a").first
        assert link.evaluate("a => a.href") == (out / "sub-r2_rodent.html").as_uri()


@pytest.mark.parametrize(
    "values", [None, list(FED), ["sub-r1's litter"] * 3 + ["b"] * 3, ["r6"] * 6, list("123456")]
)
def test_a_label_never_becomes_a_models_group(copy, values):
    bids, out = copy
    for label, value in zip(FED, values or (), strict=False):
        set_cells(bids, f"sub-{label}", {"note": value})
    with pytest.raises(UsageError, match="name single participants"):
        bidsapp.run(bids, out, "group", group_by="note" if values else "Participant ID")
