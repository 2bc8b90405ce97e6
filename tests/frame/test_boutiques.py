import json
import os
import subprocess
from pathlib import Path

from bidsapp.simulation.cohort import write_cohort
from tests.support import BIN, read_metrics

DESCRIPTOR = Path(__file__).parents[2] / "boutiques.json"


def test_the_descriptor_is_current_and_valid():
    printed = subprocess.check_output([BIN / "brainrisk", "--bids-exec-spec"], text=True)
    assert printed == DESCRIPTOR.read_text(), "run `make boutiques.json`"
    assert subprocess.check_output([BIN / "bosh", "validate", DESCRIPTOR], text=True).strip() == "OK"


def test_what_a_run_reads_is_a_file_and_a_name_is_not():
    types = {each["id"]: each["type"] for each in json.loads(DESCRIPTOR.read_text())["inputs"]}
    assert {types[name] for name in ("Model", "AddTo", "Atlas", "Derivatives", "BidsFilterFile")} == {"File"}
    assert {types[name] for name in ("ModelByName", "AtlasByName", "WorkDir")} == {"String"}


def test_bosh_launches_a_run(tmp_path):
    write_cohort(tmp_path / "bids", "rodent", 2, seed=0)
    invocation = {"InputDataset": "bids", "OutputLocation": "out", "AnalysisLevel": "participant"}
    (tmp_path / "run.json").write_text(json.dumps(invocation | {"ParticipantLabel": ["02"], "Nprocs": 1}))
    launch = [BIN / "bosh", "exec", "launch", "--no-container", "--skip-data-collection", DESCRIPTOR, "run.json"]
    subprocess.run(launch, cwd=tmp_path, env=os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}, check=True)
    assert set(read_metrics(tmp_path / "out")["participant_id"]) == {"sub-02"}
