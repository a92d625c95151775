"""A map's features are matched to areas by the right key, or the key is asked for."""

import pytest
from synthetic_results import make_grid_map

from mrpei import InputError, Style

AREAS = ["1", "2", "3"]


def create_map(feature_ids, **properties):
    document = make_grid_map(feature_ids)
    for index, feature in enumerate(document["features"]):
        feature["id"] = feature_ids[index]
        feature["properties"] = {name: values[index] for name, values in properties.items()}
    return document


def match_areas(document, key=None, areas=AREAS):
    return Style(map=document, map_key=key).outlines.match_areas(areas)


@pytest.mark.parametrize(
    ("key", "values", "expected"),
    [
        ("district", [3, 1, 2], ["3", "1", "2"]),
        ("id", [3, 1, 2], ["3", "1", "2"]),
        ("name", ["District 3", "1st District", "District 02"], ["3", "1", "2"]),
        ("district", [3, 1, "ZZ"], ["3", "1", None]),
    ],
)
def test_row_numbers_are_not_taken_for_areas(key, values, expected):
    document = create_map([1, 2, 3], **{key: values})
    with pytest.raises(InputError, match=f"map_key='{key}'"):
        match_areas(document)
    assert match_areas(document, key)[0] == expected


def test_row_numbers_beside_names_need_confirmation():
    document = create_map([1, 2, 3], name=["North", "East", "West"])
    with pytest.raises(InputError, match=r"'id' may hold row numbers.*map_key='id'"):
        match_areas(document)
    assert match_areas(document, "id") == (AREAS, "")


def test_numeric_key_is_named():
    document = create_map(["a", "b", "c"], district=[1, 2, 3], population=[900, 750, 820])
    assert match_areas(document) == (AREAS, "the map, by 'district': all areas are matched.")


def test_null_property_does_not_hide_feature_id():
    assert match_areas(create_map([3, 1, 2], id=[None] * 3))[0] == ["3", "1", "2"]


@pytest.mark.parametrize(
    "geometry",
    [
        None,
        {"type": "Polygon", "coordinates": []},
        {"type": "Polygon", "coordinates": [[]]},
        {"type": "MultiPolygon", "coordinates": [[[]]]},
        {"type": "GeometryCollection", "geometries": []},
    ],
)
def test_empty_geometry_has_no_outline(geometry):
    document = create_map([3, 1, 2])
    document["features"][1] |= {"geometry": geometry, "properties": None}
    areas, warning = match_areas(document)
    assert areas == ["3", "2"]
    assert "1 area without an outline: '1'" in warning
