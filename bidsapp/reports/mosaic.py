"""Slices side by side in one picture, with outlines and a colour overlay, left and right marked."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image as Picture
from PIL import ImageColor, ImageDraw, ImageFont
from scipy import ndimage

from bidsapp.imaging.grids import bounding_box
from bidsapp.imaging.image import Array, Image
from bidsapp.reports.page import Figure

WIDTH_PIXELS = 1320
MARGIN = 0.09
# Colours at equal steps from a scale's low end to its high end.
GREYS = ("#000000", "#ffffff")
HEAT = ("#b3001b", "#ff6a00", "#ffd000", "#ffffc0")
SPECTRUM = ("#1b0c41", "#2f6bd8", "#19b9b0", "#9bdc3c", "#fdb42f", "#d7191c")


@dataclass(frozen=True)
class Outline:
    mask: Image
    label: str
    colour: str


@dataclass(frozen=True)
class Scale:
    """Values from `low` to `high` as colours. One with a label is drawn under the slices."""

    low: float
    high: float
    colours: Sequence[str] = GREYS
    label: str = ""

    def paint(self, values: Array) -> Array:
        stops = np.array([ImageColor.getrgb(colour) for colour in self.colours], float)
        steps = np.linspace(0, 255, len(stops))
        table = np.stack([np.interp(np.arange(256), steps, channel) for channel in stops.T], axis=-1)
        position = (values - self.low) * (255 / ((self.high - self.low) or 1))
        return table.astype(np.uint8)[np.clip(position, 0, 255).astype(np.uint8)]


def mosaic(
    image: Image,
    caption: str,
    *,
    within: Image | None = None,
    scale: Scale | None = None,
    outlines: Sequence[Outline] = (),
    overlay: tuple[Image, Scale] | None = None,
    axis: int | None = None,
    count: int = 12,
    columns: int = 6,
) -> Figure:
    """Evenly spaced slices through the mask `within`. All images share a grid with RAS-ordered axes.

    The overlay is hidden below its scale. The patient's right is on the left, as radiologists read scans.
    """
    for other in [*(outline.mask for outline in outlines), *(overlay[:1] if overlay else ())]:
        if not other.shares_grid(image):
            raise ValueError(f"a mosaic needs one grid, not {image.shape} and {other.shape}")
    if within is None or not within.data.any():
        within = image.with_data(np.ones(image.shape, bool))
    view = _View.through(within, image.slice_axis if axis is None else axis, count, columns)
    scale = scale or Scale(0, 1.1 * float(np.percentile(image.data[within.data], 99.5)))
    pixels = scale.paint(view.tiles(image))
    if overlay:
        values = view.tiles(overlay[0])
        shown = values >= overlay[1].low
        pixels[shown] = 0.25 * pixels[shown] + 0.75 * overlay[1].paint(values[shown])
    for outline in outlines:
        inside = view.tiles(outline.mask) >= 0.5
        edge = inside & ~ndimage.binary_erosion(inside, np.ones((3, 3)), border_value=1)
        pixels[edge] = ImageColor.getrgb(outline.colour)
    picture = _annotated(pixels, view, overlay[1] if overlay else scale)
    return as_figure(picture, caption, [(each.label, each.colour) for each in outlines])


def mosaic_rows(rows: Mapping[str, Image], caption: str, *, within: Image, scale: Scale, count: int = 6) -> Figure:
    """The same slices of several images on the grid of the mask `within`, one labelled row for each."""
    view = _View.through(within, within.slice_axis, count, count)
    picture = _annotated(np.vstack([scale.paint(view.tiles(image)) for image in rows.values()]), view, scale)
    for number, label in enumerate(rows, 1):
        write_label(picture, (5, number * view.tile_size[1] - 4), label, "ld")
    return as_figure(picture, caption)


def write_label(picture: Picture.Image, place: tuple[float, float], text: str, anchor: str) -> None:
    """White with a black edge, which shows on any scan."""
    font = ImageFont.load_default(17)
    ImageDraw.Draw(picture).text(place, text, "white", font, anchor, stroke_width=2, stroke_fill="black")


def as_figure(picture: Picture.Image, caption: str, legend: Sequence[tuple[str, str]] = ()) -> Figure:
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=88, subsampling=0)
    return Figure(content.getvalue(), "image/jpeg", caption, legend)


@dataclass(frozen=True)
class _View:
    axis: int
    box: tuple[slice, ...]
    slices: Array
    columns: int
    tile_size: tuple[int, int]

    @classmethod
    def through(cls, mask: Image, axis: int, count: int, columns: int) -> "_View":
        tight = bounding_box(mask)
        extent_mm = np.array([s.stop - s.start for s in tight]) * mask.spacing_mm
        box = bounding_box(mask, MARGIN * extent_mm.max())
        first, size = tight[axis].start, tight[axis].stop - tight[axis].start
        slices = first + np.unique(((np.arange(count) + 0.5) * size / count).astype(int))
        width_mm, height_mm = np.delete(np.array(mask.data[box].shape) * mask.spacing_mm, axis)
        width = WIDTH_PIXELS // columns
        height = int(np.clip(width * height_mm / width_mm, 8, 3 * width))
        return cls(axis, box, slices, min(columns, len(slices)), (width, height))

    def tiles(self, image: Image) -> Array:
        width, height = self.tile_size
        sheet = np.zeros((-(-len(self.slices) // self.columns) * height, self.columns * width), np.float32)
        for number, index in enumerate(self.slices):
            plane = image.data[(*self.box[: self.axis], index, *self.box[self.axis + 1 :])]
            upright = Picture.fromarray(np.ascontiguousarray(plane.T[::-1, ::-1], np.float32))
            row, column = divmod(number, self.columns)
            tile = upright.resize(self.tile_size, Picture.Resampling.BILINEAR)
            sheet[row * height : (row + 1) * height, column * width : (column + 1) * width] = np.asarray(tile)
        return sheet


def _annotated(pixels: Array, view: _View, scale: Scale) -> Picture.Image:
    height, width = pixels.shape[:2]
    picture = Picture.new("RGB", (max(width, 560 if scale.label else 0), height + 30 * bool(scale.label)))
    picture.paste(Picture.fromarray(pixels))
    left, right = "AP" if view.axis == 0 else "RL"
    for top in range(0, height, view.tile_size[1]):
        write_label(picture, (5, top + 4), left, "lt")
        write_label(picture, (view.tile_size[0] - 5, top + 4), right, "rt")
    if scale.label:
        bar = scale.paint(np.tile(np.linspace(scale.low, scale.high, 180), (12, 1)))
        picture.paste(Picture.fromarray(bar), (64, height + 9))
        write_label(picture, (58, height + 15), f"{scale.low:.3g}", "rm")
        write_label(picture, (250, height + 15), f"{scale.high:.3g}    {scale.label}", "lm")
    return picture
