"""Each measure against an independent implementation or a known truth."""

import sys

import ants
import numpy as np
import pytest
from scipy import ndimage, optimize, stats
from sklearn.mixture import GaussianMixture

from bidsapp.datasets.atlas_heads import reference_head
from bidsapp.imaging.bias import bias_field, remove_bias
from bidsapp.imaging.hessian import hessian_median
from bidsapp.imaging.image import Image
from bidsapp.imaging.quality import noise_ratio
from bidsapp.imaging.tissues import CSF, GREY, MRF_WEIGHT, WHITE, fit_mixture, segment_tissues
from bidsapp.imaging.whitestripe import white_matter_mode, whitestripe_mean
from tests.itk import to_ants

# Shares, means and spreads of CSF, grey and white matter.
MIXTURES = {
    "T1w": ([0.1, 0.58, 0.32], [300, 700, 1000], [70, 70, 50]),
    "T2w": ([0.1, 0.35, 0.55], [2200, 1200, 850], [200, 110, 70]),
}
LEVELS = {"T1w": {CSF: 0.45, GREY: 0.9, WHITE: 1.2}, "T2w": {CSF: 1.9, GREY: 1.15, WHITE: 0.85}}


@pytest.mark.parametrize("contrast", MIXTURES)
def test_whitestripe_equals_its_value_in_a_known_mixture(contrast):
    shares, means, spreads = map(np.array, MIXTURES[contrast])
    random = np.random.default_rng(0)
    classes = random.choice(3, 1_000_000, p=shares)
    values = random.normal(means[classes], spreads[classes])
    x = np.linspace(0, 3000, 300_001)
    density = stats.norm.pdf(x[:, None], means, spreads) @ shares
    mode = optimize.minimize_scalar(lambda v: -stats.norm.pdf(v, means, spreads) @ shares, means[2] + [-9, 9]).x
    cumulative = np.cumsum(density) / density.sum()
    stripe = np.abs(cumulative - np.interp(mode, x, cumulative)) < 0.05
    spread = np.sqrt(np.cov(x[stripe], aweights=density[stripe]))
    assert white_matter_mode(values, contrast) == pytest.approx(mode, abs=4)
    assert whitestripe_mean(values, contrast) == pytest.approx((shares @ means - mode) / spread, rel=0.03)
    assert whitestripe_mean(values / 10, contrast) == pytest.approx(whitestripe_mean(values, contrast))


def test_the_t2_mode_does_not_jump_when_grey_matter_overtakes_white():
    noise = np.random.default_rng(0).normal(0, 0.08, 400_000)
    modes = [
        white_matter_mode(np.where(np.arange(400_000) < 4000 * percent, 0.85, 1.1) + noise, "T2w")
        for percent in range(36, 66, 2)
    ]
    assert (modes[0], modes[-1]) == pytest.approx((1.1, 0.85), abs=0.01)
    assert np.abs(np.diff(modes)).max() < 0.05


def test_the_mixture_equals_scikit_learns():
    values = np.random.default_rng(0).normal([0.5, 0.9, 1.3], 0.1, (20_000, 3)).ravel()
    expected = GaussianMixture(3, covariance_type="tied", tol=1e-7, random_state=0).fit(values[:, None])
    means, variance = fit_mixture(values, np.array([0.4, 1, 1.2]))
    np.testing.assert_allclose(means, np.sort(expected.means_.ravel()), atol=2e-3)
    assert variance == pytest.approx(expected.covariances_.item(), rel=0.02)


def phantom(contrast, noise):
    random = np.random.default_rng(0)
    blobs = ndimage.gaussian_filter(random.normal(size=(40, 40, 30)), 3)
    truth = np.array([CSF, GREY, WHITE])[np.digitize(blobs, np.quantile(blobs, [0.15, 0.6]))]
    data = np.vectorize(LEVELS[contrast].get)(truth) + random.normal(0, noise, truth.shape)
    return Image(data.astype(np.float32), np.eye(4)), Image(np.ones(truth.shape, bool), np.eye(4)), truth


@pytest.mark.parametrize("contrast", LEVELS)
def test_the_field_beats_the_plain_mixture_and_matches_atropos(contrast):
    image, brain, truth = phantom(contrast, 0.12)
    ours, plain = (segment_tissues(image, brain, contrast, weight).data for weight in (MRF_WEIGHT, 0))
    found = ants.atropos(to_ants(image), to_ants(brain), i="Kmeans[3]", m="[0.3,1x1x1]", c="[5,0]", r=0)
    theirs = found["segmentation"].numpy()
    theirs = theirs if contrast == "T1w" else 4 - theirs
    assert (ours != truth).mean() < 0.6 * (plain != truth).mean()
    assert (ours == truth).mean() > (theirs == truth).mean() - 0.03
    assert (ours == theirs).mean() > 0.92


FAKE_FAST = """\
import sys, nibabel as nib, numpy as np
*flags, path = sys.argv[1:]
assert flags[1:] == ["--class=3", "-t", "2", "-H", "0.1", "-N"], flags
image = nib.load(path)
classes = 3 - np.digitize(image.get_fdata(), [1.0, 1.5])
nib.save(nib.Nifti1Image(classes.astype("i2"), image.affine), flags[0].removeprefix("--out=") + "_seg.nii.gz")
"""


def test_fast_gets_the_papers_settings_and_its_classes_are_named_by_brightness(tmp_path, monkeypatch):
    """FSL is not installed here, so a stand-in checks the command line."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/fast").write_text(f"#!{sys.executable}\n{FAKE_FAST}")
    (tmp_path / "bin/fast").chmod(0o755)
    monkeypatch.setenv("FSLDIR", str(tmp_path))
    from bidsapp.imaging.fast import segment_with_fast

    image, brain, truth = phantom("T2w", 0.01)
    np.testing.assert_array_equal(segment_with_fast(image, brain, "T2w").data, truth)


def test_the_hessian_median_equals_the_recipe_on_the_whole_image():
    image, _, _ = phantom("T2w", 0.05)
    image = Image(image.data * 300, np.diag([1.0, 1, 4, 1]))
    inside = np.zeros(image.shape, bool)
    inside[8:30, 10:33] = True
    negated = ants.from_numpy(-(image.data * inside)[..., 3:-3], spacing=(1, 1, 4))
    sheets = ants.hessian_objectness(negated, 2, True, 0.5, 0.5, 1, True, 0.5, 0.5, 5, True).numpy()
    expected = np.median(sheets[9:29, 11:32])
    assert expected > 0
    assert hessian_median(image, image.with_data(inside)) == pytest.approx(expected, rel=1e-3)


def test_a_known_bias_field_is_removed():
    head = reference_head()
    x, y, z = np.indices(head.t1w.shape) / 100 - 0.5
    biased = head.t1w.with_data(head.t1w.data * np.exp(0.6 * x - 0.4 * z - y**2))
    clean, mended = (remove_bias(each, bias_field(each, head.brain)).data for each in (head.t1w, biased))
    inside = head.brain.data
    assert np.log(mended / clean)[inside].std() < 0.2 * np.log(biased.data / head.t1w.data)[inside].std()


def test_the_noise_estimate_finds_known_noise():
    image, brain, _ = phantom("T2w", 0)
    noisy = image.with_data(np.random.default_rng(1).normal(200, 20, image.shape))
    interior = brain.with_data(ndimage.binary_erosion(brain.data))
    assert noise_ratio(noisy, interior) == pytest.approx(0.1, rel=0.05)
