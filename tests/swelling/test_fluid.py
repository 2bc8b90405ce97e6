"""Resolution, fluid and sulci, on phantoms whose truth is known."""

import numpy as np
import pytest
from scipy import ndimage

from bidsapp.imaging.bright_lesions import find_bright_lesions
from bidsapp.imaging.fluid import eye_excess, fluid_ml, grey_white_percent, read_fluid
from bidsapp.imaging.grids import resample, smooth
from bidsapp.imaging.image import Image, volume_ml
from bidsapp.imaging.resolution import measure_resolution, sigma_for_variance_mm
from bidsapp.imaging.sulci import measure_sulci
from bidsapp.imaging.ventricles import outline_ventricles, ventricular_ml

SIZE = 120
X, Y, Z = np.indices((SIZE,) * 3, sparse=True)
FIELD = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(SIZE,) * 3), 5)
FIELD /= np.sqrt(np.mean(np.square(np.gradient(FIELD))) * 3)
# In mm: sulci are the folded sheet where FIELD is 0. Beside them lie plain white matter and a ventricle.
IS_FOLDED = np.broadcast_to(X < 75, FIELD.shape)
VENTRICLE = np.sqrt((X - 97) ** 2 + (Y - 60) ** 2 + (Z - 60) ** 2) < 12


def head(width_mm=1.2, fluid=2.6):
    """1 mm voxels of tissue at 1, with sulci of about that width."""
    share = np.clip(width_mm / 2 + 0.5 - np.abs(FIELD), 0, min(width_mm, 1)) * IS_FOLDED + VENTRICLE
    return Image((1 + (fluid - 1) * share).astype(np.float32), np.eye(4))


def acquired(sharp, axis=2, slice_mm=5, blur_mm=0.0, noise=0.04, gain=1.0):
    """Thick slices, with the blur within them."""
    across = np.arange(3) == axis
    data = ndimage.uniform_filter1d(smooth(sharp, blur_mm * ~across).data, slice_mm, axis)
    data = data.take(range(slice_mm // 2, SIZE, slice_mm), axis)
    affine = np.diag([*np.where(across, slice_mm, 1), 1.0])
    affine[axis, 3] = slice_mm // 2
    return Image(gain * (data + np.random.default_rng(1).normal(0, noise, data.shape)).astype(np.float32), affine)


def on(grid, mask):
    return resample(Image(np.broadcast_to(mask, FIELD.shape), np.eye(4)), grid).data > 0.5


def measured(scan):
    inner = np.maximum(np.maximum(abs(X - 59.5), abs(Y - 59.5)), abs(Z - 59.5)) < 55
    return measure_resolution(scan, scan.with_data(on(scan, inner)))


def readings(scan):
    fluid = read_fluid(measured(scan), "T2w")
    band, white = on(fluid.brain, X < 68) & fluid.brain.data, on(fluid.brain, (X > 85) & (Y < 35))
    reach = fluid.brain.with_data(on(fluid.brain, ndimage.binary_dilation(VENTRICLE, iterations=5)))
    return {
        "sulci": measure_sulci(fluid, band, white).index_percent(),
        "ventricle": ventricular_ml(fluid, reach),
        "csf": fluid_ml(fluid.share(), band),
    }


@pytest.mark.parametrize("blur_mm", [1, 1.6])
@pytest.mark.parametrize("width_mm", [1.2, 0.4])
def test_an_added_blur_is_found_whatever_the_sulci(blur_mm, width_mm):
    sharp, blurred = (measured(acquired(head(width_mm), blur_mm=mm)).resolution for mm in (0, blur_mm))
    assert blurred.within_mm2 - sharp.within_mm2 == pytest.approx(blur_mm**2, rel=0.2)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_thick_slices_are_found_in_a_scan_that_was_interpolated(axis):
    found = measured(resample(acquired(head(), axis, slice_mm=5), head(), extend=True))
    assert found.slice_axis == axis
    assert 4 < found.resolution.thickness_mm < 10
    assert measured(acquired(head(), slice_mm=1)).resolution.thickness_mm == pytest.approx(1)


@pytest.mark.parametrize("spacing_mm", [1, 3, 6])
def test_a_sampled_blur_has_the_variance_asked_for(spacing_mm):
    offsets = np.arange(-20, 21)
    kernel = ndimage.gaussian_filter1d(1.0 * (offsets == 0), sigma_for_variance_mm(2, spacing_mm) / spacing_mm)
    assert kernel @ (offsets * spacing_mm) ** 2 == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize(
    ("fluid", "protocol"),
    [
        (2.6, {"axis": 0}),
        (2.6, {"axis": 1}),
        (2.6, {"slice_mm": 3}),
        (2.6, {"slice_mm": 7}),
        (2.6, {"blur_mm": 1.5}),
        (2.6, {"noise": 0.12}),
        (2.6, {"gain": 50}),
        (2.05, {}),
        (3.4, {}),
    ],
)
def test_fluid_reads_the_same_on_another_protocol(fluid, protocol):
    usual, other = readings(acquired(head())), readings(acquired(head(fluid=fluid), **protocol))
    assert other["ventricle"] == pytest.approx(usual["ventricle"], rel=0.05)
    assert other["sulci"] == pytest.approx(usual["sulci"], rel=0.15)
    assert other["csf"] == pytest.approx(usual["csf"], rel=0.25)


def test_the_sulci_read_less_at_every_step_as_they_narrow_and_noise_does_not_reopen_them():
    steps = [readings(acquired(head(width_mm))) for width_mm in (1.5, 1, 0.6, 0.3)]
    for name in ("sulci", "csf"):
        values = np.array([each[name] for each in steps])
        assert np.all(values[1:] < 0.9 * values[:-1])
        assert values[-1] < 0.25 * values[0]
    assert readings(acquired(head(0), noise=0.15))["sulci"] < 0.1 * steps[0]["sulci"]


@pytest.mark.parametrize(("contrast", "fluid"), [("T2w", 2.6), ("T1w", 0.35)])
def test_the_ventricles_outline_has_their_volume_and_place(contrast, fluid):
    scan = acquired(head(fluid=fluid), slice_mm=3)
    read = read_fluid(measured(scan), contrast)
    reach = scan.with_data(on(scan, ndimage.binary_dilation(VENTRICLE, iterations=5)))
    outline = outline_ventricles(scan, read, reach, ventricular_ml(read, reach))
    assert 1 <= volume_ml(outline) / (VENTRICLE.sum() / 1000) < 1.35
    assert outline.data[on(scan, VENTRICLE)].mean() > 0.98


@pytest.mark.parametrize("brightness", [2.6, 1.5])
def test_a_cyst_or_oedema_is_outlined_and_sulci_are_not(brightness):
    lesion = np.sqrt((X - 35) ** 2 + (Y - 60) ** 2 + (Z - 60) ** 2) < 14

    def outlined(sharp):
        fluid = read_fluid(measured(acquired(sharp)), "T2w")
        masks = (on(fluid.brain, each) for each in (IS_FOLDED, (X > 85) & (Y < 35), VENTRICLE))
        return find_bright_lesions(fluid, *masks)

    assert not outlined(head()).data.any()
    found = outlined(head().with_data(np.where(lesion, brightness, head().data)))
    assert found.data[on(found, lesion)].mean() > 0.95
    scan = measured(acquired(head().with_data(np.where(lesion, 2 * brightness, head().data))))
    assert read_fluid(scan, "T2w", lesions=found).pure == pytest.approx(1.6, rel=0.1)
    assert volume_ml(found) < 4 * lesion.sum() / 1000


@pytest.mark.parametrize(("contrast", "grey", "expected"), [("T2w", 1.25, 25), ("T1w", 0.8, 20), ("T2w", 1, 0)])
def test_the_grey_to_white_contrast_equals_the_planted_one(contrast, grey, expected):
    layers = Image(np.where(IS_FOLDED, grey, 1).astype(np.float32), np.eye(4))
    fluid = read_fluid(measured(acquired(layers, noise=0.1, gain=40)), contrast)
    cortex, white = on(fluid.brain, X < 65), on(fluid.brain, X > 85)
    assert grey_white_percent(fluid, cortex, white) == pytest.approx(expected, abs=0.3)


def test_the_eyes_keep_the_fluids_level_when_the_brain_has_lost_it():
    to_standard = np.eye(4)
    to_standard[:3, 3] = (-60, -40, -60)
    eyes = np.sqrt((abs(X - 60) - 34) ** 2 + (Y - 98) ** 2 + (Z - 23) ** 2) < 11
    scan = acquired(Image(np.where(eyes, 3, 1).astype(np.float32), np.eye(4)))
    brain = scan.with_data(on(scan, Z > 45))
    excess = eye_excess(scan, brain, to_standard)
    assert excess == pytest.approx(2, rel=0.05)
    fluid = read_fluid(measure_resolution(scan, brain), "T2w", excess)
    assert (fluid.pure > 1.4, fluid.presence) == (True, 0)
    assert eye_excess(scan.with_data(scan.data * brain.data), brain, to_standard) is None
