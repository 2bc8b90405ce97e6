import nibabel as nib
import numpy as np
import pytest

import bidsapp
from bidsapp.datasets.files import write_json


def planned(folder, sidecars):
    """A dry run on one participant's anatomical scans, which are given by name with their sidecars."""
    write_json(folder / "bids/dataset_description.json", {"Name": "Echoes", "BIDSVersion": "1.10.0"})
    for name, sidecar in sidecars.items():
        stem = folder / f"bids/sub-01/anat/sub-01_{name}"
        write_json(stem.with_suffix(".json"), sidecar)
        nib.save(nib.Nifti1Image(np.ones((4, 4, 4), np.float32), np.eye(4)), stem.with_suffix(".nii"))
    return bidsapp.run(folder / "bids", folder / "out", "participant", dry_run=True)


@pytest.mark.parametrize(
    ("early", "late"), [("echo-1", "echo-2"), ("echo-2", "echo-1"), ("run-2", "run-1"), ("acq-pd", "acq-t2")]
)
def test_the_late_echo_is_the_t2w_whatever_its_name(tmp_path, early, late):
    summary = planned(tmp_path, {f"{early}_T2w": {"EchoTime": 0.02}, f"{late}_T2w": {"EchoTime": 0.1}})
    assert f"{late}_T2w" in str(summary.inputs["sub-01"]["T2w"])


@pytest.mark.parametrize("echo_time", [0.012, 12])
def test_a_proton_density_scan_alone_is_refused(tmp_path, echo_time):
    summary = planned(tmp_path, {"T1w": {"EchoTime": 0.01}, "T2w": {"EchoTime": echo_time}})
    assert "sub-01_T2w.nii: an echo time of 12 ms gives a proton-density scan" in summary.failures["sub-01"]


@pytest.mark.parametrize(
    "sidecar",
    [
        {},
        {"EchoTime": 0},
        {"EchoTime": 90},
        {"EchoTime": 0.003, "ScanningSequence": "GR"},
        {"EchoTime": 0.033, "MagneticFieldStrength": 9.4},
    ],
)
def test_other_t2w_scans_are_not_taken_for_proton_density(tmp_path, sidecar):
    assert list(planned(tmp_path, {"T2w": sidecar}).inputs["sub-01"]) == ["T2w"]
