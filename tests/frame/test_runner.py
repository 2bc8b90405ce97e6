"""Resume, faults and exit codes, on the quickest workflow's smallest cohort."""

import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import bidsapp
from bidsapp.cli.analysis import main
from bidsapp.datasets.files import write_bytes, write_json
from bidsapp.errors import DataError
from bidsapp.runner.group_files import replacing
from bidsapp.runner.workers import run_in_workers
from bidsapp.simulation.rodent import write_rat
from bidsapp.simulation.rodent.anatomy import Rat
from tests.compatibility.released import model_path
from tests.support import BIN, contents, read_metrics, read_table

LABELS = ("01", "02", "03")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    write_json(folder / "bids/dataset_description.json", {"Name": "Rats", "BIDSVersion": "1.10.0"})
    for number, label in enumerate(LABELS):
        random = np.random.default_rng(number)
        write_rat(folder / "bids", label, Rat.draw(random, "left"), random, times=(30, 180))
    (folder / "bids/participants.tsv").write_text(
        "participant_id\tspecies\n" + "".join(f"{n}\trat\n" for n in LABELS)
    )
    assert bidsapp.run(folder / "bids", folder / "out", "participant", nprocs=1).exit_code == 0
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    return tmp_path / "bids", tmp_path / "out"


def rewritten(out, action):
    before = {path: path.stat().st_mtime_ns for path in out.glob("sub-*/**/*") if path.is_file()}
    action()
    return {
        path for path in out.glob("sub-*/**/*") if path.is_file() and before.get(path) != path.stat().st_mtime_ns
    }


def owners(paths):
    return {path.name[:6] for path in paths if path.name.startswith("sub-")}


def command(bids, out, *flags):
    return [BIN / "brainrisk", bids, out, "participant", *flags]


def test_a_rerun_redoes_only_what_changed(copy):
    bids, out = copy
    assert not rewritten(out, lambda: bidsapp.run(bids, out, "participant"))
    assert not rewritten(out, lambda: bidsapp.run(bids, out, "participant", random_seed=5))
    shutil.copy(*(next(bids.glob(f"sub-{label}/ses-30*/dwi/*.nii.gz")) for label in ("03", "01")))
    next(out.glob("sub-02/*/dwi/*brain_mask.nii.gz")).unlink()
    assert set(bidsapp.run(bids, out, "group").left_out) >= {"sub-01", "sub-02"}
    assert owners(rewritten(out, lambda: bidsapp.run(bids, out, "participant"))) == {"sub-01", "sub-02"}


def test_a_model_adds_predictions_without_extracting_and_they_go_with_it(copy):
    bids, out = copy
    before = contents(out / "sub-01")
    (model,) = bidsapp.run(bids, out, "group").models
    changed = rewritten(
        out, lambda: bidsapp.run(bids, out, "participant", model=model, participant_label="sub-01")
    )
    assert not any("extract" in path.name or "brain_mask" in path.name for path in changed)
    assert any("probseg" in path.name for path in changed)
    bidsapp.run(bids, out, "participant")
    assert contents(out / "sub-01") == before


def test_group_keeps_a_different_model_unless_told(copy):
    bids, out = copy
    level = [str(bids), str(out), "group"]
    assert [main(level), main(level)] == [0, 0]
    saved = (out / "group/rodent/model.json").read_bytes()
    fewer = [*level, "--participant-label", "01", "sub-02"]
    assert [main(fewer), main([*fewer, "--model-name", "two"]), main([*fewer, "--model-name", "../x"])] == [
        64,
        0,
        64,
    ]
    assert main([*level, "--model", str(out / "group/rodent/model.json")]) == 0
    assert (out / "group/rodent/validation/performance.tsv").exists()
    assert (out / "group/rodent/model.json").read_bytes() == saved
    assert main([*fewer, "--overwrite"]) == 0
    assert len(read_table(out / "group/rodent/metrics.tsv")) == 4


def test_group_refuses_to_mix_options(copy):
    bids, out = copy
    bidsapp.run(bids, out, "participant", participant_label="02", tissue_t1=2)
    with pytest.raises(DataError, match="tissue_t1 None, but sub-02 with 2"):
        bidsapp.run(bids, out, "group")


def test_the_group_table_never_holds_two_models_predictions(copy):
    bids, out = copy
    (path,) = bidsapp.run(bids, out, "group").models
    for label, expected in (("01", True), ("02", False)):
        write_json(bids / "other.json", json.loads(path.read_text()) | {"simulated": expected})
        bidsapp.run(bids, out, "participant", model=bids / "other.json", participant_label=label)
        bidsapp.run(bids, out, "group")
        assert ("predicted_infarct_mm3" in read_table(path.with_name("metrics.tsv"))) is expected


def test_group_notices_a_changed_mask_without_being_told_of_its_folder(copy):
    bids, out = copy
    masks = bids.parent / "masks"
    given = masks / "sub-01/ses-30min/dwi/sub-01_ses-30min_desc-brain_mask.nii.gz"
    write_bytes(given, (out / given.relative_to(masks)).read_bytes())
    bidsapp.run(bids, out, "participant", derivatives=masks)
    assert not bidsapp.run(bids, out, "group", dry_run=True).left_out
    shutil.copy(next(out.glob("sub-02/*/dwi/*brain_mask.nii.gz")), given)
    assert list(bidsapp.run(bids, out, "group", dry_run=True).left_out) == ["sub-01"]


def test_an_outcome_that_the_options_no_longer_select_is_not_used(copy):
    bids, out = copy
    outline = bids / "derivatives/a/sub-01/ses-180min/dwi/sub-01_ses-180min_label-lesion_mask.nii.gz"
    write_bytes(outline, next(out.glob("sub-01/ses-180min/dwi/*brain_mask.nii.gz")).read_bytes())
    bidsapp.run(bids, out, "participant")
    assert not bidsapp.run(bids, out, "group").left_out
    assert "sub-01" in bidsapp.run(bids, out, "group", outcome_minutes=600, overwrite=True).left_out


def test_the_output_folder_takes_nothing_that_was_there(copy):
    bids, out = copy
    for taken in (bids / "derivatives/outlines", bids.parent / "masks"):
        write_bytes(taken / "sub-01/notes.txt", b"")
        assert main([str(bids), str(taken), "participant"]) == 64
    (out / "README").write_text("mine")
    (bids / "sub-01_old").mkdir()
    before = contents(out / "sub-01")
    assert list(bidsapp.run(bids, out, "participant").failures) == ["sub-01_old"]
    assert ((out / "README").read_text(), contents(out / "sub-01")) == ("mine", before)


def test_a_dry_run_lists_a_pointer_as_missing_and_writes_nothing(copy, tmp_path):
    bids, _ = copy
    adc = bids / "sub-01/ses-day1/dwi/sub-01_ses-day1_ADC.nii.gz"
    write_bytes(adc, b"version https://git-lfs.github.com/spec/v1")
    missing = bidsapp.run(bids, tmp_path / "new", "participant", dry_run=True).missing
    assert list(missing) == ["sub-01_ses-day1"]
    assert "pointer" in missing["sub-01_ses-day1"][-1]
    assert not (tmp_path / "new").exists()


def test_a_bad_file_fails_its_participant_alone_and_takes_their_old_numbers(copy, capsys, open_report):
    bids, out = copy
    for damaged in bids.glob("sub-01/*/dwi/*.nii.gz"):
        damaged.write_bytes(damaged.read_bytes()[:2000])
    next(bids.glob("sub-02/*/perf/*.json")).write_text("{<script>")
    assert main([str(bids), str(out), "participant"]) == 1
    errors = capsys.readouterr().err
    assert f"{damaged.name}: damaged" in errors
    assert "malformed JSON" in errors
    assert "Traceback" not in errors
    table = read_metrics(out)
    assert set(table.loc[table["core_mm3"].notna(), "participant_id"]) == {"sub-03"}
    assert set(table.loc[table["qc"] == "fail", "participant_id"]) == {"sub-01", "sub-02"}
    assert "malformed JSON" in open_report(out / "sub-02_rodent.html").inner_text(".notes")


def test_simultaneous_runs_on_more_cpus_give_the_same_files(finished, tmp_path):
    runs = [subprocess.Popen(command(finished / "bids", tmp_path, "--nprocs", "2")) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert contents(tmp_path) == contents(finished / "out")


def test_after_kills_at_any_moment_a_rerun_gives_the_same_files(finished, tmp_path):
    for sign, wanted in ((signal.SIGKILL, "sub-01/*/dwi/*.gz"), (signal.SIGINT, "sub-02/*/dwi/*.gz")):
        run = psutil.Popen(
            command(finished / "bids", tmp_path, "--nprocs", "1"), stderr=subprocess.PIPE, text=True
        )
        while not any(tmp_path.glob(wanted)):
            assert run.poll() is None
            time.sleep(0.005)
        workers = run.children(recursive=True)
        run.send_signal(sign)
        assert "Traceback" not in run.communicate()[1]
        assert run.returncode == (130 if sign == signal.SIGINT else -sign)
        assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(workers, 3)[1])
    for name in ("sub-03_rodent.html", "dataset_description.json"):
        (tmp_path / f".{name}.killed.partial").touch()
    bidsapp.run(finished / "bids", tmp_path, "participant")
    assert contents(tmp_path) == contents(finished / "out")


def test_a_workers_death_takes_one_item():
    def work(item, cpus):
        return signal.raise_signal(signal.SIGKILL) if item == 1 else item * 10

    outcomes = dict(run_in_workers(work, [0, 1, 2], 1, None, ""))
    assert (outcomes[0], outcomes[2]) == (0, 20)
    assert "lack of memory" in str(outcomes[1])


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("{bids}/sub-01 {out} participant", 16),
        ("{bids} {out} everyone", 17),
        ("{bids} {out} participant --participant_label 99", 18),
        ("{bids} {out} participant --session-label never", 18),
        ("{bids} {out} participant --nprocs 0", 64),
        ("{bids} {out} participant --no-such-flag", 64),
        ("{bids} {out} participant --segmenter fast", 64),
        ("{bids} {bids} participant", 64),
        ("{bids} {bids}/sub-01/results participant", 64),
        ("{bids} {out} participant --model {bids}/dataset_description.json", 65),
        ("{bids}/absent {out} participant", 66),
        ("{bids} {out} participant --workflow swelling", 66),
        ("{bids} {out} group", 66),
        ("{bids} {bids}/../out/README/results participant", 73),
    ],
)
def test_a_fault_gives_one_line_and_its_exit_code(finished, tmp_path, capsys, arguments, code):
    before = contents(finished)
    assert main(arguments.format(bids=finished / "bids", out=tmp_path / "out").split()) == code
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert contents(finished) == before


def test_a_write_that_fails_in_a_worker_is_an_io_error_and_leaves_no_result(finished, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    words = command(finished / "bids", tmp_path, "--nprocs", "1")
    run = subprocess.run(words, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (74, f"brainrisk: error: {tmp_path}: File too large\n")
    assert main([str(finished / "bids"), str(tmp_path), "group"]) == 66


def test_provenance_leads_to_the_sources(finished):
    links = json.loads((finished / "out/dataset_description.json").read_text())["DatasetLinks"]
    assert links == {"raw": (finished / "bids").as_uri()}
    sources = json.loads(next(finished.glob("out/sub-01/*/dwi/*brain_mask.json")).read_text())["Sources"]
    assert len(sources) == 3
    assert all((finished / "bids" / source.removeprefix("bids:raw:")).is_file() for source in sources)


def test_the_command_line_loads_nothing_heavy():
    script = (
        "import sys, bidsapp.cli.analysis as c; c.build_parser(); print({'numpy', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_group_deletes_only_what_it_wrote_and_has_replaced(copy):
    bids, out = copy
    (model,) = bidsapp.run(bids, out, "group", learner="lookup").models
    bidsapp.run(bids, out, "group", model=model)
    folder, first = model.parent, contents(model.parent)
    own = [folder / name for name in ("notes.tsv", "maps/mine.png", "validation/notes.tsv", "outliers.tsv")]
    for path in [*own, folder / "predictions.tsv"]:
        write_bytes(path, b"mine")
    summary = bidsapp.run(bids, out, "group", learner="lookup", participant_label=["01", "02"], overwrite=True)
    assert {path.read_bytes() for path in summary.set_aside} == {b"mine", first[Path("model.json")]}
    assert not bidsapp.run(bids, out, "group", model=out).set_aside
    assert [path.read_bytes() for path in own] == [b"mine"] * len(own)


@pytest.mark.parametrize("flags", ["--outcome-minutes 600", "--add-to {model}"])
def test_without_a_new_model_the_saved_one_stays_with_its_tables(copy, capsys, flags):
    bids, out = copy
    (model,) = bidsapp.run(bids, out, "group", learner="lookup").models
    before = contents(model.parent)
    assert main([str(bids), str(out), "group", "--overwrite", *flags.format(model=model).split()]) == 1
    assert "no new model resulted" in capsys.readouterr().err
    assert contents(model.parent) == before


def test_a_study_that_fails_while_it_is_written_leaves_the_earlier_one(tmp_path):
    with replacing(tmp_path, tmp_path / "group", "study") as new:
        (new / "performance.tsv").write_text("first")
    before = contents(tmp_path)
    with pytest.raises(OSError, match="full"), replacing(tmp_path, tmp_path / "group", "study") as new:
        (new / "performance.tsv").write_text("second")
        raise OSError("full")
    assert contents(tmp_path) == before
    with replacing(tmp_path, tmp_path / "group", "study") as new:
        (new / "shift.tsv").write_text("no outcomes this time")
    assert (tmp_path / "sourcedata/set-aside/1/group/performance.tsv").read_text() == "first"


def test_a_scan_under_two_labels_counts_once(copy):
    bids, out = copy
    first = bids / "sub-01/ses-30min"
    for label, names in (("02", "dwi/*.nii.gz"), ("03", "*/*.nii.gz")):
        for path in first.glob(names):
            shutil.copy(path, bids / str(path.relative_to(bids)).replace("sub-01", f"sub-{label}"))
    bidsapp.run(bids, out, "participant")
    summary = bidsapp.run(bids, out, "group", learner="lookup")
    assert "identical to a scan of sub-01_ses-30min" in summary.left_out["sub-03_ses-30min"]
    assert "sub-02_ses-30min_dwi.nii.gz is identical" in summary.readings[0].notes[-1]
    predictions = read_table(summary.models[0].with_name("predictions.tsv"))
    assert set(predictions["participant_id"]) == {"sub-01", "sub-02"}


def test_group_keeps_a_given_outline_although_it_finds_another(copy):
    bids, out = copy
    name = "sub-01/ses-180min/dwi/sub-01_ses-180min_label-lesion_mask.nii.gz"
    for rater, source in (("a", "territory"), ("b", "brain")):
        write_bytes(
            bids / "derivatives" / rater / name,
            next(out.glob(f"sub-01/ses-180*/dwi/*{source}_mask.nii.gz")).read_bytes(),
        )
    bidsapp.run(bids, out, "participant", derivatives=bids / "derivatives/b")
    before = contents(out / "sub-01")
    assert not bidsapp.run(bids, out, "group", learner="lookup").left_out
    assert contents(out / "sub-01") == before


@pytest.mark.parametrize("option", ["model", "add_to"])
def test_a_model_of_an_older_method_is_validated_and_added_to_with_a_note(copy, option):
    bids, out = copy
    saved = json.loads(model_path("rodent", "lookup").read_text())
    write_json(bids / "old.json", saved | {"definitions": {"method": "1"}})
    (reading,) = bidsapp.run(bids, out, "group", **{option: bids / "old.json"}).readings
    assert any("trained with method 1" in note for note in reading.notes)
    assert len(list(out.glob("group/**/performance.tsv"))) == 1
