"""Tissue classes from FSL's FAST, called as Tu et al. (2022) did."""

import nibabel as nib
import numpy as np
from fsl.wrappers import LOAD, fast

from bidsapp.errors import DataError
from bidsapp.imaging.image import Image
from bidsapp.imaging.tissues import LABELS

IMAGE_TYPES = {"T1w": 1, "T2w": 2}
MRF_WEIGHT = 0.1


def segment_with_fast(image: Image, brain: Image, contrast: str) -> Image:
    """Labels as `segment_tissues` gives them."""
    stripped = nib.Nifti1Image(image.data * brain.data, image.affine)
    settings = {"n_classes": 3, "t": IMAGE_TYPES[contrast], "H": MRF_WEIGHT, "N": True}
    # FSL's programs print their errors to either stream.
    printed: list[str] = []
    log = {"tee": False, "stdout": printed.append, "stderr": printed.append}
    try:
        segmentation = fast([stripped], out=LOAD, log=log, **settings).get("out_seg")
    except RuntimeError as error:
        raise _failure(*printed, str(error)) from error
    if segmentation is None:
        raise _failure(*printed, "it wrote no segmentation")
    classes = np.asarray(segmentation.dataobj).astype(np.intp) * brain.data
    # FAST's numbering depends on the image type, so name its classes by their brightness.
    counts = np.bincount(classes.ravel(), minlength=4)[1:]
    means = np.bincount(classes.ravel(), image.data.ravel(), minlength=4)[1:] / np.maximum(counts, 1)
    names = np.zeros(4, np.uint8)
    names[1 + np.argsort(means)] = LABELS[contrast]
    return image.with_data(names[classes])


def _failure(*texts: str) -> DataError:
    words = " ".join(texts).split()
    return DataError(f"FSL FAST failed: {' '.join(words)}")
