"""Record what a release stores, from simulated scans, so that later releases can be shown to open it.

    PYTHONPATH=RELEASED_SOURCE python make_fixtures.py

This writes a folder named after the release, beside this file. 0.1.0 is commit 270d0d5. For each workflow:

    bids/           one participant, scanned coarsely to keep the files small
    out/            their results, and a model of each learner that was trained on other participants
    expected.json   by learner, what that model predicted for them

`atlas/` is a prepared set of one simulated head.
"""

import json
import shutil
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

import bidsapp
from bidsapp.datasets.atlases import find_atlas
from bidsapp.datasets.files import write_json
from bidsapp.datasets.nifti import write_image
from bidsapp.datasets.tables import write_table
from bidsapp.runner.atlas_sets import prepare_set
from bidsapp.simulation import rodent, stroke, swelling
from bidsapp.simulation.cohort import write_cohort
from bidsapp.workflows import load_workflow

KEPT = "01"
COHORT_SIZES = {"swelling": 13, "stroke": 5, "rodent": 5}
# Where a container would see the dataset. It stands in for the folder in which the fixtures were made.
DATASET_URI = "file:///data"


def write_child(root, label, number, random):
    swollen = (0.7 - number * swelling.GOLDEN_RATIO) % 1
    for contrast, image in swelling.grow_child(swollen, random).contrasts.items():
        scan = swelling.scan(image, swelling.Protocol(pixel_mm=3.0, noise=0.03), random)
        write_image(root / f"sub-{label}/anat/sub-{label}_{contrast}.nii.gz", scan)
    return {"bv_score": int(np.clip(np.rint(3.5 + 5.5 * swollen + random.normal(0, 0.6)), 1, 8))}


def write_patient(root, label, number, random):
    protocol = stroke.Protocol(matrix=56, slices=13, slice_mm=9.0, frames=40)
    stroke.write_patient(root, label, stroke.simulate_patient(stroke.draw_stroke(random), protocol, random))
    for path in root.glob(f"**/sub-{label}/ses-followup/anat/*.nii.gz"):
        rewrite(path, halve=(0, 1))
    for path in root.glob(f"sub-{label}/ses-acute/perf/*.nii.gz"):
        rewrite(path, without_air=True)
    return {}


def write_rat(root, label, number, random):
    times = (30,) if label == KEPT else (30, 180)
    rodent.write_rat(root, label, rodent.Rat.draw(random, "left"), random, times, pairs=1)
    for path in root.glob(f"sub-{label}/**/*.nii.gz"):
        rewrite(path, halve=(0, 2))
    return {"species": "rattus norvegicus"}


def rewrite(path, halve=(), without_air=False):
    """Make a file smaller: keep every second voxel along some axes, or blank the noise around the head."""
    image = nib.load(path).slicer[tuple(slice(None, None, 2 if axis in halve else 1) for axis in range(3))]
    data = np.asarray(image.dataobj)
    if without_air:
        mean = data.mean(axis=3)
        data = data * ndimage.binary_fill_holes(mean > mean.mean())[..., None]
    nib.Nifti1Image(data, image.affine, image.header).to_filename(path)


def record_workflow(name, scratch, folder):
    bids, out = scratch / "bids", scratch / "out"
    write_cohort(bids, name, 1, seed=0)  # for its description, which marks the data as simulated
    shutil.rmtree(bids / f"sub-{KEPT}")
    labels = [f"{number + 1:02d}" for number in range(COHORT_SIZES[name])]
    write = {"swelling": write_child, "stroke": write_patient, "rodent": write_rat}[name]
    rows = [
        {"participant_id": f"sub-{label}", **write(bids, label, number, np.random.default_rng([1, number]))}
        for number, label in enumerate(labels)
    ]
    write_table(bids / "participants.tsv", rows)
    print(bidsapp.run(bids, out, "participant", nprocs=1).failures or f"{name}: measured", flush=True)

    expected = {}
    for learner in load_workflow(name).learners:
        trained = bidsapp.run(
            bids, out, "group", participant_label=labels[1:], learner=learner, model_name=learner
        )
        (model,) = trained.models
        (reading,) = bidsapp.run(bids, out, "participant", participant_label=KEPT, model=model).readings
        expected[learner] = dict(reading.metrics)
    write_json(folder / "expected.json", expected)

    others = [f"sub-{label}" for label in labels[1:]]
    bulky = shutil.ignore_patterns(*others, "sourcedata", "*.html", "maps", ".lock")
    shutil.copytree(bids, folder / "bids", ignore=bulky)
    shutil.copytree(out, folder / "out", ignore=bulky)
    write_table(folder / "bids/participants.tsv", rows[:1])
    description = folder / "out/dataset_description.json"
    write_json(description, json.loads(description.read_text().replace(bids.as_uri(), DATASET_URI)))


def record_atlas(scratch, folder):
    child = swelling.grow_child(0.2, np.random.default_rng(0))
    write_image(scratch / "child_T1w.nii.gz", child.contrasts["T1w"])
    for ending, mask in {"desc-brain": child.brain, "label-ventricles": child.ventricles}.items():
        write_image(scratch / f"child_{ending}_mask.nii.gz", mask.with_data(mask.data > 0.5))
    prepare_set(str(scratch), folder / "atlas")
    brain = nib.load(folder / "atlas/child_desc-brain_mask.nii.gz").get_fdata()
    expected = {"fingerprint": find_atlas(str(folder / "atlas")).fingerprint, "brain_voxels": int(brain.sum())}
    write_json(folder / "expected_atlas.json", expected)


def main():
    folder = Path(__file__).parent / bidsapp.__version__
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        for name in sorted(COHORT_SIZES):
            record_workflow(name, Path(scratch, name), folder / name)
        record_atlas(Path(scratch, "atlas"), folder)


if __name__ == "__main__":
    main()
