"""The kinds of scan that can be imported, and the names that they get."""

from typing import NamedTuple

OUTLINES_FOLDER = "derivatives/outlines"
# What follows the suffix in the names of a scan's files.
IMAGE = ".nii.gz"
SIDECAR = ".json"
ASL_CONTEXT = "context.tsv"
PERFUSION_MAPS = ("cbf", "cbv", "mtt", "tmax", "ttp")
# The kinds whose values have a unit.
MAPS = ("adc", *PERFUSION_MAPS)


class Kind(NamedTuple):
    name: str
    description: str


KINDS = {
    "t1w": Kind("anat/T1w", "a T1-weighted scan"),
    "t2w": Kind("anat/T2w", "a T2-weighted scan; of a dual-echo series, the late echo is taken"),
    "flair": Kind("anat/FLAIR", "a FLAIR scan"),
    "dwi": Kind("dwi/dwi", "a raw diffusion series; a NIfTI file needs its .bval beside it"),
    "trace": Kind("dwi/trace", "a ready trace (isotropic) diffusion image, with or without its b = 0 image"),
    "adc": Kind("dwi/ADC", "a ready ADC map"),
    "dsc": Kind("perf/dsc", "a raw DSC perfusion series"),
    "asl": Kind("perf/asl", "a continuous or pseudo-continuous ASL series"),
    "cbf": Kind("perf/cbf", "a ready CBF map"),
    "cbv": Kind("perf/cbv", "a ready CBV map"),
    "mtt": Kind("perf/mtt", "a ready MTT map"),
    "tmax": Kind("perf/tmax", "a ready Tmax map"),
    "ttp": Kind("perf/ttp", "a ready TTP map"),
    "lesion": Kind("dwi/label-lesion_mask", "a lesion outline drawn on one of this session's scans"),
}
