"""Read the GeoJSON outlines of a map, and match them to a result's areas."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from mrpei.core.arrays import Floats
from mrpei.core.errors import InputError, format_count, format_labels
from mrpei.core.messages import Argument, Message
from mrpei.data.table import normalize_text

MAX_BYTES = 100_000_000
MAX_JSON_VALUES = 10_000_000  # each becomes a Python object, and a position is three
_NUMBERED_NAME = re.compile(r"\D*(\d+)\D*")  # such as "District 3"


@dataclass(frozen=True, eq=False)
class Outlines:
    """A shapely ``MultiPolygon`` for each feature, and its id under each candidate property.

    `feature_id_key` is the key of the features' own ``id``, which is no property.
    """

    name: str
    geometries: Sequence[Any]
    ids_by_key: Mapping[str, Sequence[str]]
    feature_id_key: str

    def has_match(self, areas: Sequence[str]) -> bool:
        """Return whether any feature matches one of `areas`."""
        return any(any(_match_ids(ids, areas)) for ids in self.ids_by_key.values())

    def match_areas(self, areas: Sequence[str]) -> tuple[list[str | None], str]:
        """Return each feature's area or None, and a warning about the key and what is unmatched."""
        matches = {key: _match_ids(ids, areas) for key, ids in self.ids_by_key.items()}
        key = self._select_key(matches, areas)
        matched, features = set(matches[key]), zip(self.ids_by_key[key], matches[key], strict=True)
        unmatched = {
            ("area", "an outline"): [area for area in areas if area not in matched],
            ("feature", "an area"): [feature_id for feature_id, area in features if area is None],
        }
        warning = "; ".join(
            f"{format_count(len(labels), noun)} without {counterpart}: {format_labels(labels)}"
            for (noun, counterpart), labels in unmatched.items()
            if labels
        )
        if not warning and len(self._list_unique_keys()) > 1 and "".join(areas).isdigit():
            warning = "all areas are matched"  # as numbers may be by coincidence
        return matches[key], f"{self.name}, by {key!r}: {warning}." if warning else ""

    def _list_unique_keys(self) -> list[str]:
        return [key for key, ids in self.ids_by_key.items() if len(set(ids)) == len(ids)]

    def _select_key(self, matches: Mapping[str, list[str | None]], areas: Sequence[str]) -> str:
        """Return the key that matches most areas, unless another may be the right one."""
        counts = {key: len(set(values) - {None}) for key, values in matches.items()}
        ranking = sorted(counts, key=lambda x: -counts[x])
        if not counts[key := ranking[0]]:
            examples = [f"{x!r} has {format_labels(ids, 2)}" for x, ids in self.ids_by_key.items()]
            problem = f"No feature of {self.name} is one of {format_labels(areas, 3)}"
            raise InputError(f"{problem}: {'; '.join(examples[:8])}.")
        others = [x for x in ranking if matches[x] != matches[key]]
        if rivals := [x for x in others if counts[x] == counts[key]]:
            labels = format_labels([key, *rivals])
            text = f"the properties {labels} match the areas equally well, but differently"
        elif all(_is_row_numbers(self.ids_by_key[x]) for x in ranking if x not in others):
            rivals = [x for x in others if 2 * counts[x] >= counts[key]]
            if not rivals and key == self.feature_id_key:
                rivals = [x for x in self._list_unique_keys() if x in others]
            text = f"{key!r} may hold row numbers, and {format_labels(rivals)} the areas"
        if not rivals:
            return key
        keys = [x for x in (key, *rivals) if counts[x]]
        likeliest = min(keys, key=lambda x: _is_row_numbers(self.ids_by_key[x]))
        remedy = t"Name the key, as in {Argument('Style.map_key', likeliest)}."
        raise InputError(Message(f"In {self.name}, {text}.", "ambiguous_map_key", remedy=remedy))


def _match_ids(ids: Sequence[str], areas: Sequence[str]) -> list[str | None]:
    """Return the area of each id. If none has one, compare the numbers in names instead."""
    exact, normalized = set(areas), {_normalize_id(area): area for area in areas}
    if any(matches := [x if x in exact else normalized.get(_normalize_id(x)) for x in ids]):
        return matches
    names = map(_NUMBERED_NAME.fullmatch, ids)
    return [normalized.get(_normalize_id(name[1])) if name else None for name in names]


def _is_row_numbers(ids: Sequence[str]) -> bool:
    numbers = list(map(str, range(len(ids) + 1)))
    return len(ids) > 1 and list(ids) in (numbers[:-1], numbers[1:])


def _normalize_id(label: str) -> str:
    """Remove letter case, and the leading zeros that an id loses when stored as a number."""
    text = normalize_text(label).casefold()
    return text.lstrip("0") or "0" if text.isdigit() else text


def read_outlines(source: str | PathLike[str] | Mapping[str, Any], key: str | None) -> Outlines:
    """Read the features that have polygons. `key` restricts their ids to one property."""
    import shapely

    name = Path(source).name if isinstance(source, str | PathLike) else "the map"
    geometries, feature_ids, properties = [], [], []
    try:
        document: Any = getattr(source, "__geo_interface__", source)
        if isinstance(document, str | PathLike):
            document = _load_json(Path(document))
        if (kind := document.get("type")) not in ("FeatureCollection", "Feature"):
            raise ValueError(f"its type is {kind!r}")
        for feature in document.get("features", [document]):
            if polygons := list(_read_polygons(feature.get("geometry"))):
                geometries.append(shapely.MultiPolygon(polygons))
                values = feature.get("properties") or {}
                feature_ids.append(feature.get("id"))
                properties.append({k: x for k, x in values.items() if x is not None})
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"Can't read {name} as a GeoJSON FeatureCollection: {error}") from error
    if not geometries:
        raise InputError(f"A map needs features that are polygons; {name} has none.")
    id_key = "feature.id" if any("id" in values for values in properties) else "id"
    for values, feature_id in zip(properties, feature_ids, strict=True):
        values |= {} if feature_id is None else {id_key: feature_id}
    keys = list(dict.fromkeys(x for values in properties for x in values))
    if not keys or key not in (None, *keys):
        expected = "that names the area" if key is None else repr(key)
        raise InputError(f"{name} has no property {expected}. It has: {format_labels(keys, 20)}.")
    keys = [key] if key else keys
    if len(keys) * len(properties) > MAX_JSON_VALUES:
        raise InputError(
            t"{name} has too many properties. Name one with {Argument('Style.map_key')}."
        )
    ids_by_key = {x: [normalize_text(values.get(x, "")) for values in properties] for x in keys}
    # Files use either winding order, but a hole is filled unless it winds against its exterior.
    return Outlines(name, shapely.orient_polygons(geometries), ids_by_key, id_key)


def _load_json(path: Path) -> Any:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES or sum(map(content.count, b",:[{")) > MAX_JSON_VALUES:
        raise ValueError(
            f"it has more than {MAX_BYTES:,} bytes or {MAX_JSON_VALUES:,} values. Simplify it."
        )
    return json.loads(content)


def _read_polygons(geometry: Mapping[str, Any] | None) -> Iterator[tuple[Floats, list[Floats]]]:
    """Yield each exterior with its holes. Shapely's parsers reject positions of four numbers."""
    if not geometry:
        return
    for part in geometry.get("geometries", ()):
        yield from _read_polygons(part)
    coordinates = geometry.get("coordinates", ())
    polygons = {"Polygon": [coordinates], "MultiPolygon": coordinates}.get(geometry["type"], ())
    for polygon in filter(None, ([ring for ring in x or () if ring] for x in polygons or ())):
        rings = [np.array([point[:2] for point in ring], float) for ring in polygon]
        for ring, points in zip(rings, polygon, strict=True):
            if ring.shape[1:] != (2,) or len(ring) < 3 or not np.isfinite(ring).all():
                raise ValueError(f"a ring needs three or more points; got {str(points)[:60]}")
        yield rings[0], rings[1:]
