"""What a user does to a mask in another program."""

import nibabel as nib
import numpy as np


def erase_half(path):
    """Erase the labelled voxels that come last along the first axis. Returns the file's new bytes."""
    image = nib.load(path)
    data = np.asarray(image.dataobj).copy()
    data[int(np.median(np.nonzero(data)[0])) :] = 0
    nib.Nifti1Image(data, image.affine).to_filename(path)
    return path.read_bytes()


def save_again(path):
    """The same mask, coded 0 and 255 in 16 bits."""
    image = nib.load(path)
    nib.Nifti1Image(255 * np.asarray(image.dataobj, np.int16), image.affine).to_filename(path)


def volume(path):
    """In mm³."""
    image = nib.load(path)
    return np.count_nonzero(image.dataobj) * abs(np.linalg.det(image.affine))
