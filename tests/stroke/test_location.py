"""Where the core lies: the bundled maps, a user's regions, and the cohort's frequency map."""

import json

import numpy as np
import pytest

import bidsapp
from bidsapp.datasets import stroke_atlas
from bidsapp.datasets.atlas_heads import load_heads
from bidsapp.datasets.atlases import find_atlas
from bidsapp.datasets.nifti import read_image, read_mask, write_image
from bidsapp.errors import DataError
from bidsapp.imaging.grids import box_grid, resample
from bidsapp.imaging.heads import BRAIN_LEVEL, STANDARD_GRID
from bidsapp.imaging.image import Image, apply_affine, positions_mm, volume_ml
from bidsapp.imaging.regions import label_lesions, labels_at
from bidsapp.simulation.stroke.scanner import axial_grid
from bidsapp.workflows.stroke import STRUCTURES, TERRITORIES
from tests.stroke.helpers import write_files
from tests.support import bids_errors, read_metrics, read_table
from training.stroke_maps import read_published_territories, split_outlines

# Places of the right hemisphere in MNI space, from textbook anatomy.
LANDMARKS = {
    "pons": ((5, -26, -32), "vertebrobasilar", "brainstem"),
    "lower cerebellum": ((24, -62, -54), "vertebrobasilar", "cerebellum"),
    "thalamus": ((11, -19, 7), "pca", "thalamus"),
    "calcarine cortex": ((6, -82, 6), "pca", "cortex"),
    "putamen": ((25, 3, 2), "mca", "basal_ganglia"),
    "insula": ((40, 6, -2), "mca", "cortex"),
    "corona radiata": ((28, -14, 30), "mca", "white_matter"),
    "anterior cingulate": ((4, 26, 30), "aca", "cortex"),
}
TO_STANDARD = np.array([[1.08, 0.15, 0, 6], [-0.15, 1.08, 0, -20], [0, 0, 1.1, 8], [0, 0, 0, 1]])


def ball(grid, to_standard, centre_mm, radius_mm):
    points_mm = apply_affine(to_standard @ grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1))
    return grid.with_data(np.linalg.norm(points_mm - centre_mm, axis=-1) < radius_mm)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two patients with drawn outlines. Both have a left thalamic infarct; the second has a larger one too."""
    root, head = tmp_path_factory.mktemp("location"), load_heads(find_atlas("adult"))["colin27"]
    grid = axial_grid(96, 40, 4)
    trace = resample(
        head.t1w.with_data(np.minimum(head.t1w.data, BRAIN_LEVEL) * head.brain.data), grid, TO_STANDARD
    )
    thalamus = ball(grid, TO_STANDARD, (-11, -19, 7), 6)
    both = thalamus.with_data(thalamus.data | ball(grid, TO_STANDARD, (44, 0, 16), 16).data)
    files = {"bids/dataset_description.json": {"Name": "location", "BIDSVersion": "1.10.0"}}
    for number, outline in enumerate((thalamus, both), start=1):
        files[f"bids/sub-{number}/dwi/sub-{number}_trace.nii.gz"] = trace.with_data(
            trace.data * (1 + outline.data)
        )
        files[f"mine/sub-{number}/dwi/sub-{number}_label-lesion_mask.nii.gz"] = outline
    halves = box_grid(np.array([-60.0, -60, -30]), np.array([60.0, 40, 60]), 5)
    files["halves.nii.gz"] = halves.with_data(np.where(np.indices(halves.shape)[0] < 12, 7, 300).astype(np.int16))
    write_files(root, files)
    options = {"derivatives": root / "mine", "regions": root / "halves.nii.gz"}
    assert not bidsapp.run(root / "bids", root / "out", "participant", **options).failures
    return root, volume_ml(thalamus), volume_ml(both)


@pytest.mark.parametrize("place", LANDMARKS)
def test_the_bundled_maps_know_textbook_places_on_both_sides(place):
    (x, y, z), territory, structure = LANDMARKS[place]
    for centre_mm in ((x, y, z), (-x, y, z)):
        spot = ball(STANDARD_GRID, np.eye(4), centre_mm, 3)
        for path, names, expected in (
            (stroke_atlas.TERRITORY_MAP, TERRITORIES, territory),
            (stroke_atlas.STRUCTURE_MAP, STRUCTURES, structure),
        ):
            numbers = labels_at(spot, stroke_atlas.read_bundled_map(path), np.eye(4))
            assert list(names)[np.bincount(numbers).argmax() - 1] == expected


def test_main_territories_agree_with_the_published_atlas_on_held_out_outlines(real_data):
    maps = read_published_territories(real_data), stroke_atlas.read_bundled_map(stroke_atlas.TERRITORY_MAP)
    outlines = [each for each in map(read_mask, split_outlines(real_data)[1][::5]) if volume_ml(each) > 1]
    mains = [
        [np.bincount(labels_at(o, each, np.eye(4)), minlength=2)[1:].argmax() for o in outlines] for each in maps
    ]
    assert np.mean(np.equal(*mains)) >= 0.9


def test_volumes_by_place_add_up_to_the_core(study):
    root, thalamus_ml, both_ml = study
    first, second = read_metrics(root / "out").to_dict("records")
    assert (first["side"], first["main_territory"], first["lesion_count"]) == ("left", "pca", 1)
    assert (second["side"], second["main_territory"], second["lesion_count"]) == ("right", "mca", 2)
    assert first["core_thalamus_ml"] > 0.8 * thalamus_ml
    for names in (TERRITORIES, STRUCTURES):
        assert sum(second[f"core_{name}_ml"] for name in names) == pytest.approx(both_ml, rel=1e-4)
    assert (
        "Its 2 lesions lie mainly in the middle cerebral territory" in (root / "out/sub-2_stroke.html").read_text()
    )


def test_a_users_regions_become_described_columns(study):
    root, thalamus_ml, both_ml = study
    row = read_metrics(root / "out").iloc[1]
    assert row["core_region_7_ml"] == pytest.approx(thalamus_ml, rel=1e-4)
    assert row["core_region_300_ml"] == pytest.approx(both_ml - thalamus_ml, rel=0.02)
    dictionary = json.loads((root / "out/sub-2/sub-2_desc-stroke_metrics.json").read_text())
    assert dictionary["core_region_7_ml"]["Description"] == "The core in region 7 of halves.nii.gz"


def test_the_core_and_hemispheres_are_written_where_they_belong(study):
    folder = study[0] / "out/sub-1/dwi"
    core = read_mask(folder / "sub-1_space-MNI152NLin2009aSym_label-core_desc-affine_mask.nii.gz")
    np.testing.assert_allclose(positions_mm(core).mean(axis=0), (-11, -19, 7), atol=2.5)
    halves = read_image(folder / "sub-1_seg-hemisphere_dseg.nii.gz")
    x_mm = apply_affine(TO_STANDARD, positions_mm(halves))[:, 0]
    assert np.mean(halves.data[halves.data > 0] == np.where(x_mm < 0, 1, 2)) > 0.98
    assert not bids_errors(study[0] / "out")


def test_the_group_counts_cores_in_each_voxel_without_any_outcome(study):
    root = study[0]
    assert not bidsapp.run(root / "bids", root / "out", "group").models
    counts = read_image(root / "out/group/stroke/space-MNI152NLin2009aSym_label-core_frequency.nii.gz")
    for centre_mm, expected in (((-11, -19, 7), 2), ((44, 0, 16), 1), ((-44, 0, 16), 0)):
        assert np.median(counts.data[ball(counts, np.eye(4), centre_mm, 3).data]) == expected
    assert "Lesion frequency" in (root / "out/group_stroke.html").read_text()
    assert read_table(root / "out/group/stroke/metrics.tsv")["core_region_7_ml"].notna().all()


@pytest.mark.parametrize(
    ("value", "origin_mm", "cause"),
    [(1.5, 0, "whole numbers"), (0, 0, "0 regions"), (1, 200, "outside the brain")],
)
def test_what_is_no_label_image_in_mni_space_is_refused(tmp_path, value, origin_mm, cause):
    affine = np.eye(4)
    affine[:3, 3] = origin_mm
    write_image(tmp_path / "regions.nii.gz", Image(np.full((4, 4, 4), value, np.float32), affine))
    with pytest.raises(DataError, match=rf"regions\.nii\.gz.*{cause}"):
        stroke_atlas.read_regions(tmp_path / "regions.nii.gz")


def test_voxels_that_touch_by_a_corner_are_one_lesion():
    mask = np.zeros((5, 5, 5), bool)
    mask[0, 0, 0] = mask[1, 1, 1] = mask[4, 4, 4] = True
    assert label_lesions(Image(mask, np.eye(4)))[1] == 2
