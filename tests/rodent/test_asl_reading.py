"""However an ASL run is timed or stored, it gives the same CBF, or says why it cannot."""

import nibabel as nib
import numpy as np
import pytest

from bidsapp.datasets.files import write_json
from bidsapp.workflows.rodent import CBF
from bidsapp.workflows.rodent.methods import imaging_steps
from tests.rodent.herd import edit_asl_sidecars, measure, notes, rewrite_images

INTERLEAVED_S = 0.1 * np.array([0, 4, 1, 5, 2, 6, 3, 7])


def decay(scan, delays_s):
    def change(image):
        label, control = np.moveaxis(image.get_fdata(), -1, 0)
        label = control - (control - label) * np.exp(-delays_s / 1.5)[:, None]
        return nib.Nifti1Image(np.stack([label, control], axis=-1), image.affine)

    rewrite_images(scan, change, "*_asl.nii.gz")


def as_deltam(scan, gain=1, m0_names=None):
    """Each run as its difference; its control goes with it, or into a file of the next name."""
    for number, path in enumerate(sorted(scan.rglob("*_asl.nii.gz")), 1):
        image = nib.load(path)
        label, control = np.moveaxis(number * image.get_fdata(), -1, 0)
        volumes = {"deltam": gain * (control - label)} | ({} if m0_names else {"m0scan": control})
        nib.save(nib.Nifti1Image(np.stack(list(volumes.values()), -1), image.affine), path)
        path.with_name(path.name.replace("asl.nii.gz", "aslcontext.tsv")).write_text(
            "\n".join(["volume_type", *volumes])
        )
        if m0_names:
            m0 = path.with_name(f"sub-01_ses-30min_{m0_names[number - 1]}_m0scan.nii.gz")
            nib.save(nib.Nifti1Image(control, image.affine), m0)
    return sorted(scan.rglob("*_m0scan.nii.gz"))


def assert_usual_cbf(result, cohort):
    assert result.qc == "pass"
    np.testing.assert_allclose(result.images[CBF].data, cohort.image("01", 30, "cbf"), atol=0.1)


@pytest.mark.parametrize(
    ("delay_s", "sidecar"),
    [
        (0, {"SliceTiming": INTERLEAVED_S.tolist()}),
        (0.3, {"SliceTiming": (INTERLEAVED_S[::-1] + 1).tolist(), "SliceEncodingDirection": "j-"}),
    ],
)
def test_the_labels_decay_until_each_slice_is_undone(cohort, scan, delay_s, sidecar):
    decay(scan, delay_s + INTERLEAVED_S)
    edit_asl_sidecars(scan, PostLabelingDelay=delay_s, **sidecar)
    (result,) = measure(scan)
    assert_usual_cbf(result, cohort)
    assert any("decay" in step.text for step in imaging_steps([result]))


def test_slice_times_are_ignored_in_3d_and_named_if_they_do_not_fit(cohort, scan):
    edit_asl_sidecars(scan, SliceTiming=[0, 0.1, 0.2])
    (result,) = measure(scan)
    assert result.qc == "warn" and "3 times for 8 slices" in notes(result)
    edit_asl_sidecars(scan, MRAcquisitionType="3D")
    assert_usual_cbf(measure(scan)[0], cohort)


def test_each_run_takes_its_namesake_m0_scan(cohort, scan):
    as_deltam(scan, m0_names=["run-1", "run-2"])
    assert_usual_cbf(measure(scan)[0], cohort)


def test_other_m0_scans_need_their_intended_for(cohort, scan):
    m0_scans = as_deltam(scan, m0_names=["acq-a", "acq-b"])
    assert "its deltam has no m0scan" in notes(measure(scan)[0])
    for m0, run in zip(m0_scans, sorted(scan.rglob("*_asl.nii.gz")), strict=True):
        write_json(
            m0.with_name(m0.name.replace(".nii.gz", ".json")), {"IntendedFor": f"bids::{run.relative_to(scan)}"}
        )
    assert_usual_cbf(measure(scan)[0], cohort)


@pytest.mark.parametrize("gain", [0.01, 8, 32, 1000])
def test_a_deltam_on_another_scale_is_named(scan, gain):
    as_deltam(scan, gain)
    (result,) = measure(scan)
    assert "scale" in result.failure and "order" not in result.failure


def test_a_run_that_is_left_out_beside_a_good_one_is_named(scan):
    write_json(next(scan.rglob("*run-2_asl.json")), {"ArterialSpinLabelingType": "PASL"})
    assert "run-2_asl.nii.gz was not used" in notes(measure(scan)[0])
