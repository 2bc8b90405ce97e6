import numpy as np

import bidsapp
from tests.stroke.helpers import write_files
from tests.stroke.test_perfusion import raw_files
from tests.support import read_metrics


def test_the_answer_after_a_failed_bolus_gives_the_core_and_no_verdict(tmp_path, patient):
    without_bolus = patient.dsc.with_data(patient.dsc.data[..., np.arange(40) % 4 + 4])
    write_files(tmp_path / "bids", raw_files(patient, without_bolus))
    summary = bidsapp.run(tmp_path / "bids", tmp_path / "out", "participant", skip_bids_validation=True, nprocs=1)
    (reading,), core_ml = summary.readings, read_metrics(tmp_path / "out").loc[0, "core_ml"]
    assert (reading.answer, reading.qc, summary.exit_code) == ("Partial answer. Left-sided lesion", "fail", 1)
    assert reading.detail.startswith(
        f"Core {core_ml:.1f} mL. It lies mainly in the middle cerebral territory. A check"
    )
