"""Simulated children's scans on disk, and their extraction."""

import numpy as np

from bidsapp.datasets.files import write_json
from bidsapp.datasets.index import Dataset
from bidsapp.datasets.nifti import write_image
from bidsapp.simulation.swelling import Protocol, scan, thick_slices
from bidsapp.workflows.contract import Context
from bidsapp.workflows.swelling import SwellingOptions
from bidsapp.workflows.swelling.extract import extract
from bidsapp.workflows.swelling.select import select

AXIAL = Protocol()


def scanned(child, protocol=AXIAL):
    return {name: scan(image, protocol, np.random.default_rng(1)) for name, image in child.contrasts.items()}


def truth(fraction, protocol=AXIAL):
    slices = thick_slices(fraction, protocol)
    return slices.with_data(slices.data > 0.5)


def write_dataset(root, scans, session=None):
    write_json(root / "dataset_description.json", {"Name": "test", "BIDSVersion": "1.10.0"})
    start = f"sub-01/ses-{session}/anat/sub-01_ses-{session}" if session else "sub-01/anat/sub-01"
    for contrast, image in scans.items():
        write_image(root / f"{start}_{contrast}.nii.gz", image)
    return root


def measured(root, label="01", **settings):
    case = select(Dataset(root, **settings).participant(label), SwellingOptions())[0]
    return extract(case, Context(SwellingOptions(), 0))[0]
