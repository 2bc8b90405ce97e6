"""Numbers from a scan's JSON sidecars, checked before anything is computed from them."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bidsapp.datasets.index import Scan
from bidsapp.datasets.nifti import read_header
from bidsapp.datasets.philips import display_factor
from bidsapp.errors import BrainriskError, DataError

MS_PER_S = 1000


@dataclass(frozen=True)
class Sidecar:
    """A scan's inherited metadata. A key that is absent or null gives None; `notes` records each conversion."""

    scan: Scan
    notes: list[str] = field(default_factory=list)

    @cached_property
    def values(self) -> dict[str, Any]:
        return self.scan.metadata()

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        return None if value is None else str(value).strip()

    def numbers(self, key: str) -> list[float] | None:
        """One finite number or a list of them, zero included, as in `SliceTiming`."""
        value = self.values.get(key)
        if value is None:
            return None
        try:
            numbers = [float(str(each)) for each in (value if isinstance(value, list) else [value])]
        except ValueError:
            numbers = []
        if not numbers or not all(map(math.isfinite, numbers)):
            raise self.error(key, "which is not a number")
        return numbers

    def number(self, key: str, low: float, high: float) -> float | None:
        """A number from `low` to `high`. With `low` above 0, the zero that converters write is refused."""
        value = self._single(key)
        if value is not None and not low <= value <= high:
            raise self.error(key, f"outside {low:g} to {high:g}")
        return value

    def seconds(self, key: str, low_s: float, high_s: float) -> float | None:
        """A time from `low_s` to `high_s`. One that fits only as milliseconds is converted."""
        value = self._single(key)
        if value is None or low_s <= value <= high_s:
            return value
        if not low_s <= value / MS_PER_S <= high_s:
            raise self.error(key, f"outside {low_s:g} to {high_s:g} s")
        self.notes.append(f"{key} {value:g} was read as milliseconds")
        return value / MS_PER_S

    def map_factor(self) -> float:
        """What brings a ready map to the values that the scanner displays, which alone have the map's unit."""
        try:
            read_header(self.scan.path)
        except BrainriskError:  # the stage that reads the file says what is wrong with it
            return 1.0
        factor = display_factor(self.scan.path, self.values)
        if factor != 1:
            self.notes.append(f"{self.scan.path.name} was brought to Philips' displayed values (×{factor:.4g})")
        return factor

    def error(self, key: str, fault: str) -> DataError:
        return DataError(f"{self.scan.path}: {key} in its sidecar is {self.values.get(key)!r:.60}, {fault}")

    def _single(self, key: str) -> float | None:
        """BIDS lets many values be listed for each volume."""
        numbers = self.numbers(key)
        if numbers and len(set(numbers)) > 1:
            raise self.error(key, "but it must be the same for all volumes")
        return numbers[0] if numbers else None
