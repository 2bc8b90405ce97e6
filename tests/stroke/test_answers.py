"""The verdict uses the trial's core, the words say what was done, and outlines count as they were meant."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from bidsapp.datasets.index import Dataset
from bidsapp.fate.names import FINAL
from bidsapp.imaging.diffusion import fit_diffusion
from bidsapp.imaging.grids import bounding_box, crop, isotropic_grid, resample, resample_mask
from bidsapp.imaging.image import Image, volume_ml
from bidsapp.imaging.masks import erode
from bidsapp.simulation.stroke.scanner import B_VALUES
from bidsapp.workflows.contract import Context
from bidsapp.workflows.stroke import CORE, TISSUE, WHITE_MATTER, StrokeOptions
from bidsapp.workflows.stroke.methods import describe
from bidsapp.workflows.stroke.outcome import outcome
from bidsapp.workflows.stroke.report import answer, report
from bidsapp.workflows.stroke.select import select
from tests.stroke.helpers import measure, notes, select_case, write_files
from tests.stroke.test_perfusion import time_map

DWI = "sub-1/dwi/sub-1"
OPTIONS = StrokeOptions()


@pytest.fixture(scope="module")
def fitted(patient):
    return fit_diffusion(patient.dwi, B_VALUES)


@pytest.fixture(scope="module")
def files(patient, fitted):
    """The diffusion lesion is as large as the hypoperfusion, but only its middle is under 620."""
    lesion, core = patient.truth["hypoperfusion"], patient.truth["core"]
    adc = np.where(core.data, 500e-6, np.where(lesion.data, 680e-6, fitted.adc.data))
    return {
        f"{DWI}_trace.nii.gz": fitted.trace,
        f"{DWI}_ADC.nii.gz": lesion.with_data(adc),
        f"{DWI}_label-lesion_mask.nii.gz": lesion.with_data(lesion.data | core.data),
        "sub-1/perf/sub-1_tmax.nii.gz": time_map(patient, 2, 9),
    }


@pytest.fixture(scope="module")
def result(tmp_path_factory, files):
    return measure(tmp_path_factory.mktemp("bids"), files)


def without(files, *words):
    return {name: content for name, content in files.items() if not any(word in name for word in words)}


def test_the_profile_is_judged_by_the_core_under_620_and_shows_it(result, patient):
    metrics, core_ml = result.metrics, volume_ml(patient.truth["core"])
    assert metrics["core_ml"] > 70 and metrics["target_mismatch"] is True
    assert metrics["adc_below_620_ml"] == pytest.approx(core_ml)
    assert metrics["defuse_mismatch_ml"] == pytest.approx(metrics["hypoperfusion_ml"] - core_ml)
    assert metrics["defuse_mismatch_ratio"] == pytest.approx(metrics["hypoperfusion_ml"] / core_ml)
    assert f"is met, with the trial's core (ADC under 620) of {core_ml:.1f} mL" in answer(result, None).detail


@pytest.mark.parametrize("b", [None, 400, 2500])
def test_without_an_adc_at_a_usual_b_value_there_is_no_620_volume_and_no_verdict(tmp_path, files, fitted, b):
    if b:
        decay = np.exp(-np.multiply.outer(fitted.adc.data.clip(0), [0, b]))
        series = fitted.b0.with_data(fitted.b0.data[..., None] * decay)
        files = files | {f"{DWI}_dwi.nii.gz": series, f"{DWI}_dwi.bval": f"0 {b}"}
    result = measure(tmp_path, without(files, "ADC"))
    assert result.metrics["hypoperfusion_ml"] > 70 and (b is None or f"b = {b} is not comparable" in notes(result))
    assert (result.metrics["adc_below_620_ml"], result.metrics["target_mismatch"]) == (None, None)
    assert "profile was not assessed" in answer(result, None).detail


def test_philips_maps_on_the_converters_scale_read_as_displayed(tmp_path, files, result):
    write_files(tmp_path, files)
    for name, rescale_slope in ((f"{DWI}_ADC", 1e-6), ("sub-1/perf/sub-1_tmax", 0.01)):
        image, scale_slope = files[f"{name}.nii.gz"], 160
        nifti = nib.Nifti1Image(np.round(image.data / rescale_slope).astype(np.int16), image.affine)
        nifti.header.set_slope_inter(1 / scale_slope, 0)
        nifti.to_filename(tmp_path / f"{name}.nii.gz")
        slopes = {"PhilipsRescaleSlope": rescale_slope, "PhilipsScaleSlope": scale_slope}
        write_files(tmp_path, {f"{name}.json": slopes})
    converted = measure(tmp_path)
    for metric in ("adc_below_620_ml", "hypoperfusion_ml"):
        assert converted.metrics[metric] == pytest.approx(result.metrics[metric], rel=0.01)


def test_without_perfusion_nothing_is_said_to_be_absent_or_done(tmp_path, files):
    result = measure(tmp_path, without(files, "tmax", "lesion"))
    assert "mismatch were not assessed" in answer(result, None).detail
    text, citations = describe([result], with_model=False)
    assert "U-Net" in text and len(citations) == 1 and "Fonov" in citations[0]
    assert not any(word in text.lower() for word in ("perfusion", "dsc", "outline", "normalised"))


def test_the_report_of_several_sessions_shows_each_and_only_the_steps_that_ran(result):
    page = report([replace(result, session=each) for each in "ab"], None, OPTIONS)
    assert {"Session a: Lesions", "Session b: Lesions"} <= {section.title for section in page.sections}
    assert all(page.methods.count(words) == 1 for words in ("supplied outline", "ready-made", "Tmax > 6 s"))
    assert not any(words in page.methods for words in ("mirror", "oSVD", "aligned", "normalised"))


@pytest.mark.parametrize("saved", ["cropped", "resampled"])
def test_an_outline_from_the_dwi_is_not_moved_through_a_flair_in_another_position(tmp_path, files, patient, saved):
    core, trace = patient.truth["core"], files[f"{DWI}_trace.nii.gz"]
    flair = resample(trace, isotropic_grid(trace, 3))
    shift = np.eye(4)
    shift[1, 3] = 10
    outline = (
        crop(core, bounding_box(core)) if saved == "cropped" else resample_mask(core, isotropic_grid(core, 2))
    )
    name = "sub-1/sub-1" if saved == "cropped" else "sub-1/sub-1_space-TRACE"
    added = {
        "sub-1/anat/sub-1_FLAIR.nii.gz": Image(flair.data, shift @ flair.affine),
        f"derivatives/a/{name}_label-lesion_mask.nii.gz": outline,
    }
    placed = measure(tmp_path, without(files, "lesion", "tmax") | added).images[CORE]
    assert np.count_nonzero(placed.data != core.data) < 0.05 * core.data.sum()


def test_our_own_masks_come_back_corrected_and_win_over_other_outlines(tmp_path, files, result):
    corrected = {name: erode(result.images[name], 4) for name in (CORE, TISSUE)}
    white = result.images[WHITE_MATTER]
    corrected[WHITE_MATTER] = white.with_data(white.data | white.data[::-1])
    corrected[FINAL] = result.images[CORE]
    stored = {f"sub-1/dwi/sub-1_{name.removeprefix('dwi/')}.nii.gz": mask for name, mask in corrected.items()}
    write_files(tmp_path / "mine", stored)
    again = measure(tmp_path / "bids", without(files, "tmax"), derivatives=(tmp_path / "mine",))
    (final,) = outcome(
        select_case(tmp_path / "bids", derivatives=(tmp_path / "mine",)), [again], Context(OPTIONS, 0)
    )
    for name in (CORE, WHITE_MATTER, FINAL):
        np.testing.assert_array_equal((again.images | final.images)[name].data, corrected[name].data)
    assert volume_ml(again.images[TISSUE]) < volume_ml(result.images[TISSUE])
    assert final.metrics["mask_source"] == "tissue, nawm, lesion, final"


def test_an_edited_output_wins_over_a_given_mask(tmp_path, files, result):
    name = f"{DWI}_label-core_mask.nii.gz"
    for folder, content in (("bids", files), ("mine", {name: result.images[CORE]})):
        write_files(tmp_path / folder, content)
    participant = Dataset(tmp_path / "bids", [tmp_path / "mine"], validate=False).participant("1")
    edited = tmp_path / "out" / name
    (case,) = select(participant.with_edited([edited], tmp_path / "out"), OPTIONS)
    assert case.visits[0].scans["core_outline"].path == edited


def test_an_outline_that_was_already_fluid_is_no_final_infarct(tmp_path, patient, fitted):
    cavity = patient.truth["core"]
    acute, outline = "sub-1/ses-a/sub-1_ses-a", "sub-1/ses-b/sub-1_ses-b_label-lesion_mask.nii.gz"
    files = {
        f"{acute}_trace.nii.gz": cavity.with_data(fitted.trace.data * np.where(cavity.data, 0.2, 1)),
        f"{acute}_ADC.nii.gz": cavity.with_data(np.where(cavity.data, 2.5e-3, fitted.adc.data)),
        outline: cavity,
        f"mine/{acute}_desc-brain_mask.nii.gz": patient.truth["brain"],
    }
    result = measure(tmp_path, files, derivatives=(tmp_path / "mine",))
    (added,) = outcome(select_case(tmp_path), [result], Context(OPTIONS, 0))
    assert not added.metrics and not added.images and "outlines an old one" in notes(added)
