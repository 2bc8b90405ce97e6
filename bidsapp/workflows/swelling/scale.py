"""A case among pictures that run from open to effaced sulci."""

import numpy as np
from PIL import Image as Picture
from PIL import ImageDraw

from bidsapp.datasets.sulcal_scale import SLICE_GRID, read_scale
from bidsapp.imaging.grids import resample
from bidsapp.imaging.image import Array, Image
from bidsapp.reports.mosaic import WIDTH_PIXELS, Scale, as_figure, write_label
from bidsapp.reports.page import Figure

CASE_COLOUR = "#ffd000"
# Over the brain's median.
GREYS = Scale(0, 2.6)
LABEL_PIXELS = 30
CAPTION = (
    "This scan, in order of sulcal index among five simulated pictures. They are one healthy adult's head "
    "(Colin 27), painted as a T2w, with more and less fluid than it has. They are not patients, and this is no "
    "diagnosis: healthy children's sulci vary widely, and are often narrower than an adult's."
)


def scale_figure(t2w: Image, brain: Image, to_standard: Array, sulcal_index: float) -> Figure:
    own = resample(t2w, SLICE_GRID, np.linalg.inv(to_standard)).data[..., 0] / np.median(t2w.data[brain.data])
    steps = sorted([*read_scale(), (sulcal_index, own)], key=lambda step: -step[0])
    width = WIDTH_PIXELS // len(steps)
    height = width * own.shape[1] // own.shape[0]
    picture = Picture.new("RGB", (WIDTH_PIXELS, height + 2 * LABEL_PIXELS))
    for number, (index, plane) in enumerate(steps):
        left = number * width
        tile = Picture.fromarray(GREYS.paint(plane.T[::-1, ::-1]))
        picture.paste(tile.resize((width, height), Picture.Resampling.BILINEAR), (left, LABEL_PIXELS))
        label = f"This scan: {index:.1f} %" if plane is own else f"{index:.1f} %"
        write_label(picture, (left + width / 2, height + 1.5 * LABEL_PIXELS), label, "mm")
        if plane is own:
            frame = (left, LABEL_PIXELS, left + width - 1, picture.height - 1)
            ImageDraw.Draw(picture).rectangle(frame, outline=CASE_COLOUR, width=3)
            write_label(picture, (left + 8, LABEL_PIXELS + 7), "R", "lt")
    write_label(picture, (5, LABEL_PIXELS / 2), "Open sulci", "lm")
    write_label(picture, (WIDTH_PIXELS - 5, LABEL_PIXELS / 2), "Effaced sulci", "rm")
    return as_figure(picture, CAPTION, [("This scan", CASE_COLOUR)])
