import itertools
import json
import re
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from saved_results import SAVED, load_fixture
from synthetic_results import (
    SPECIAL_LABELS,
    get_figure_text,
    make_box,
    make_flows,
    make_grid_map,
    make_shares,
)

from mrpei import InputError, Style
from mrpei.report.colours import PALETTE, choose_text_colour, compute_luminance, to_heatmap_colour

TWO_POINTS = {"type": "Polygon", "coordinates": [[[0, 0], [1, 1]]]}


def get_band_edges(figure):
    """Return the top and the bottom of each band of a Sankey diagram, at its left and right."""
    drawn = {x.get_label(): x for x in figure.artists if "→" in x.get_label()}
    ends = {
        tuple(label.split(" → ")): band.get_path().vertices[[0, 7, 3, 4], 1]
        for label, band in drawn.items()
    }
    return pd.DataFrame(ends, index=["left_top", "left_bottom", "right_top", "right_bottom"]).T


def assert_legible(figure):
    """Assert that no text overlaps another or extends beyond the figure."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    texts = [x for x in figure.texts if x.get_text()]
    boxes = np.array([x.get_window_extent(renderer).padded(-1.5).extents for x in texts])
    assert (boxes[:, :2] >= 0).all()
    assert (boxes[:, 2:] <= figure.bbox.max).all()
    intersects = (boxes[:, None, :2] < boxes[None, :, 2:]).all(axis=2)
    overlaps = np.argwhere(np.triu(intersects & intersects.T, 1))
    assert not [(texts[a].get_text(), texts[b].get_text()) for a, b in overlaps]


@pytest.mark.parametrize("is_total", [True, False])
def test_sankey_bands_are_proportional_to_flows_and_fill_each_node(is_total):
    flows = load_fixture("3-combined")
    area = None if is_total else flows.table()["area"].iloc[-1]
    table = flows.total() if is_total else flows.table().query("area == @area")
    drawn = get_band_edges(flows.plot(area=area))
    votes = table.set_index(["from", "to"])["votes"].loc[drawn.index]
    assert votes.sum() == pytest.approx(table["votes"].sum())
    for level, axis in enumerate(["left", "right"]):
        top, bottom = drawn[f"{axis}_top"], drawn[f"{axis}_bottom"]
        np.testing.assert_allclose((bottom - top) / (bottom - top).sum(), votes / votes.sum())
        extent = bottom.groupby(level=level).max() - top.groupby(level=level).min()
        np.testing.assert_allclose(extent, (bottom - top).groupby(level=level).sum())


def test_sankey_merges_small_parties_on_both_axes_and_keeps_the_total():
    names = [f"The party with the long name {k}" for k in range(35)]
    flows = make_flows(names, names, sizes=np.outer(*[0.75 ** np.arange(35)] * 2))
    for width in (3.6, 7):
        figure = flows.plot(width=width)
        assert_legible(figure)
    drawn, total = get_band_edges(figure), flows.total().set_index(["from", "to"])["votes"]
    assert set(drawn.index.levels[0]) == set(drawn.index.levels[1]) == {*names[:8], "Other"}
    thickness, first = drawn["left_bottom"] - drawn["left_top"], (names[0], names[0])
    assert thickness[first] / thickness.sum() == pytest.approx(total[first] / total.sum())
    assert "Other includes" in get_figure_text(figure)
    assert_legible(flows.plot(most=35))


def test_sankey_draws_a_renamed_party_as_loyal_in_one_colour():
    flows = make_flows(["PDS", "B"], ["Left", "B"])
    flows = replace(flows, settings={**flows.settings, "party_pairs": {"PDS": "Left", "B": "B"}})
    figure = flows.plot(style=Style(colours={"Left": "purple"}))
    drawn = {x.get_label(): x for x in figure.artists}
    assert to_hex(drawn["PDS → B"].get_facecolor()) == "#800080"
    opacity = {label: band.get_alpha() for label, band in drawn.items()}
    assert opacity["PDS → Left"] == opacity["B → B"] < opacity["B → Left"]


def test_heatmap_shows_each_share_with_its_interval():
    flows = load_fixture("3-combined")
    text = get_figure_text(flows.plot("heatmap"))
    for x in flows.total().query("share_low > 0.01 and share_high - share_low > 0.02").itertuples():
        assert f"{x.share:.0%} {100 * x.share_low:.0f}–{x.share_high:.0%}" in text


def test_net_bars_are_proportional_to_net_flows():
    flows = make_flows(list("ABC"), list("ABC"), areas=["North", "South"])
    net = flows.net().groupby(["from", "to"])["votes"].sum().loc[lambda x: x > 0]
    bars = {x.get_label(): x.get_width() for x in flows.plot("net").artists if "→" in x.get_label()}
    assert len(bars) == len(net) == 3
    scales = [bars[f"{old} → {new}"] / votes for (old, new), votes in net.items()]
    np.testing.assert_allclose(scales, scales[0])


def test_prior_plot_shows_the_survey_prior_or_the_gamma_prior():
    flows = load_fixture("3-combined")
    figure, survey = flows.plot("prior"), flows.cell_prior.table(total=True)
    boxes = [box.get_x() for axes in figure.axes for box in axes.patches]
    np.testing.assert_allclose(sorted(boxes), sorted(survey["share_low"]))
    # Three Gamma(4) over their sum are Beta(4, 8), with these quantiles.
    for box in load_fixture("2-gibbs").plot("prior").axes[0].patches:
        assert box.get_bbox().intervalx == pytest.approx([0.135, 0.564], abs=0.025)
    with pytest.raises(InputError, match="saved without its prior"):
        load_fixture("2-neighbourhood").plot("prior")


def test_manual_example_runs_and_has_a_prior_wider_than_its_posterior(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = (SAVED.parents[1] / "docs" / "plots.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    assert (tmp_path / "flows.png").read_bytes().startswith(b"\x89PNG")
    flows = names["flows"]
    table = flows.table().assign(prior=flows.group("constant_data")["prior_votes"].values)
    for axis in ("from", "to"):
        sums = table.groupby(axis)[["votes", "prior"]].sum()
        np.testing.assert_allclose(sums["prior"], sums["votes"], rtol=1e-3)
    figure = flows.plot("prior")
    prior = sum(box.get_width() for axes in figure.axes for box in axes.patches)
    assert prior > (table["share_high"] - table["share_low"]).sum()


@pytest.mark.parametrize("area_count", [6, 632])
def test_shares_plot_draws_every_area_legibly(area_count):
    shares = make_shares([f"Constituency number {k}" for k in range(area_count)], list("ABCDE"))
    figure = shares.plot()
    line = figure.axes[0].lines[0]
    drawn = line.get_xdata() if area_count == 6 else line.get_ydata()[::2]
    np.testing.assert_allclose(sorted(drawn), sorted(shares.table().query("party == 'A'")["share"]))
    assert figure.get_figheight() < 8
    assert_legible(figure)


def test_shares_plot_labels_groups_by_name():
    shares = load_fixture("3-shares")
    text = get_figure_text(shares.plot(by="sex"))
    assert all(sex in text for sex in shares.table()["sex"])


def test_seats_plot_has_the_majority_probability_beyond_the_threshold():
    shares = make_shares([str(k) for k in range(333)], ["A", "B"])
    majority = int(shares.totals()["seats"][0])
    shares = replace(shares, settings={**shares.settings, "majority": majority})
    axes = shares.plot("seats").axes[0]
    tops, edges, baseline = axes.patches[0].get_data()
    line = axes.lines[0].get_xdata()[0]
    assert majority - 1 < line < majority
    majority_mass = (tops - baseline)[edges[:-1] >= line].sum() / (tops - baseline).sum()
    assert 0 < majority_mass == pytest.approx(shares.totals()["majority_probability"][0])


@pytest.mark.parametrize("kind", ["trace", "rank"])
@pytest.mark.parametrize("name", ["2-gibbs", "3-shares"])
def test_chain_plots_draw_each_chain_without_pyplot(name, kind):
    from matplotlib import pyplot

    figure = load_fixture(name).plot(kind)
    assert all(len(axes.lines) == 2 for axes in figure.axes)
    assert not pyplot.get_fignums()
    if (name, kind) == ("2-gibbs", "trace"):
        chain = load_fixture(name).posterior["model_share"].values[0].T
        assert (chain == figure.axes[0].lines[0].get_ydata()).all(axis=1).any()


def test_map_detects_its_key_and_warns_of_unmatched_ids(caplog, tmp_path):
    shares = make_shares(["01", "02", "03", "04"], ["A", "B"])
    (tmp_path / "map.json").write_text(json.dumps(make_grid_map([3, 1, 2.0, 77])))
    figure = shares.plot("map", style=Style(map=tmp_path / "map.json", colours={"A": "red"}))
    winners = shares.table().sort_values("win_probability").groupby("area")["party"].last()
    fills = next(x for x in figure.artists if hasattr(x, "get_paths")).get_facecolor()
    expected = winners[["03", "01", "02"]].map({"A": "#ff0000", "B": PALETTE["blue"]})
    assert list(map(to_hex, fills)) == [*expected, "#ffffff"]
    assert caplog.messages == [
        "map.json, by 'code': 1 area without an outline: '04'; 1 feature without an area: '77'."
    ]


def test_map_keeps_holes_of_any_winding_and_crosses_the_antimeridian():
    rings = [make_box(170, -4, 178, 4), make_box(172, -2, 176, 2)]
    outlines = make_grid_map(["Main", "Isle"])
    outlines["features"][0]["geometry"]["coordinates"] = rings
    outlines["features"][1]["geometry"]["coordinates"] = [make_box(-179, -1, -178, 1)]
    style = Style(map=outlines, colours={"A": "black"})
    figure = make_shares(["Main", "Isle"], ["A"]).plot("map", style=style)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    drawn = next(x for x in figure.artists if hasattr(x, "get_paths"))
    main, isle = (path.get_extents(drawn.get_transform()) for path in drawn.get_paths())
    assert isle.x0 - main.x1 == pytest.approx(main.width * 3 / 8, rel=0.01)
    row = np.asarray(canvas.buffer_rgba())[::-1][int(main.y0 + 0.4 * main.height), :, 0]
    assert [row[int(main.x0 + part * main.width)] for part in (0.1, 0.5)] == [0, 255]


def test_map_requires_map_key_if_properties_tie():
    outlines, shares = make_grid_map(["1", "2"]), make_shares(["1", "2"], ["A", "B"])
    for feature, other in zip(outlines["features"], "21", strict=True):
        feature["properties"]["row"] = other
    with pytest.raises(InputError, match="'code', 'row' match the areas equally"):
        shares.plot("map", style=Style(map=outlines))
    assert isinstance(shares.plot("map", style=Style(map=outlines, map_key="row")), Figure)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colours": {"A": "reddish"}}, "colour of 'A' must be .* got 'reddish'"),
        ({"colours": ["red"]}, "must map each party"),
        ({"elections": "21"}, "two names"),
        ({"map": "absent.geojson"}, "Can't read absent.geojson"),
        ({"map": {"type": "Topology"}}, "its type is 'Topology'"),
        ({"map": make_grid_map([])}, "has none"),
        ({"map": {"type": "Feature", "geometry": TWO_POINTS}}, "ring needs three or more points"),
        (
            {"map": make_grid_map(["A"]), "map_key": "nom"},
            "no property 'nom'. It has: 'kind', 'code'",
        ),
        ({"map_key": "code"}, "map_key needs map"),
    ],
)
def test_style_rejects_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        Style(**options)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("3-combined", {"kind": "seats"}, "no such plot: 'seats'. Known: 'sankey'"),
        ("3-combined", {"area": "Atlantis"}, "no such area: 'Atlantis'. Known"),
        ("3-combined", {"kind": "map"}, "needs outlines"),
        ("3-combined", {"kind": "map", "flow": ("Red", "Pink")}, "no such 'to': 'Pink'"),
        ("3-shares", {"kind": "seats", "party": "Red"}, "takes 'style', 'width'; got 'party'"),
        ("3-shares", {"width": 700}, "from 3 to 30 inches; got 700"),
        ("3-shares", {"style": {"title": "x"}}, "must be a mrpei.Style"),
    ],
)
def test_plot_rejects_invalid_arguments_by_name(name, options, message):
    with pytest.raises(InputError, match=message):
        load_fixture(name).plot(**options)


def test_sankey_uses_custom_colours_and_warns_of_unused_ones(caplog):
    style = Style(colours={"Red": "E3000F", "Rde": "navy"})
    figure = load_fixture("3-combined").plot(style=style)
    colours = {x.get_label(): to_hex(x.get_facecolor()) for x in figure.artists}
    assert colours["Red → Blue"] == "#e3000f"
    assert colours["Green → Red"] == PALETTE["green"]
    assert len(set(to_rgb(colours["Nonvoter → Red"]))) == 1
    assert "No party takes the colour given for 'Rde'" in caplog.text


# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISION_MATRICES = {
    "normal": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


def to_cielab(colour, vision):
    rgb = np.array(to_rgb(colour))
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    to_xyz = [[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]]
    x, y, z = np.cbrt(to_xyz @ np.clip(VISION_MATRICES[vision] @ linear, 0, 1))
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def test_palette_is_distinguishable_in_greyscale_and_with_colour_blindness():
    for first, other in itertools.combinations(PALETTE.values(), 2):
        assert abs(to_cielab(first, "normal")[0] - to_cielab(other, "normal")[0]) > 6, (
            first,
            other,
        )
        for vision in VISION_MATRICES:
            assert np.linalg.norm(to_cielab(first, vision) - to_cielab(other, vision)) > 15, (
                first,
                other,
                vision,
            )


def test_heatmap_text_has_enough_contrast():
    for fill in map(to_heatmap_colour, np.linspace(0, 1, 101)):
        dark, light = sorted([compute_luminance(fill), compute_luminance(choose_text_colour(fill))])
        assert (light + 0.05) / (dark + 0.05) >= 4.5


@pytest.mark.parametrize("kind", ["sankey", "heatmap", "shares", "seats", "totals", "map"])
def test_svg_keeps_special_labels_as_text(kind, tmp_path):
    flows = kind in ("sankey", "heatmap")
    result = (make_flows if flows else make_shares)(SPECIAL_LABELS, SPECIAL_LABELS)
    style = Style(title=r"$\nonsense$ & <b>", map=make_grid_map(SPECIAL_LABELS))
    figure = result.plot(kind, style=style)
    figure.savefig(tmp_path / "plot.svg")
    texts = {x.text for x in ElementTree.parse(tmp_path / "plot.svg").iterfind(".//{*}text")}
    assert style.title in texts
    assert set(SPECIAL_LABELS[: 1 if kind == "seats" else None]) <= texts
    assert_legible(figure)


def test_chart_warns_if_the_fit_did_not_converge():
    assert "did not converge" in get_figure_text(load_fixture("2-gibbs").plot())
    assert "did not converge" not in get_figure_text(make_flows(["A", "B"], ["A", "B"]).plot())


def test_notebook_displays_plots_and_results():
    from IPython.core.formatters import DisplayFormatter
    from IPython.core.pylabtools import print_figure

    flows, formatter = load_fixture("3-combined"), DisplayFormatter()
    format_object = formatter.format
    assert format_object(flows.plot())[0]["image/png"]
    formatter.formatters["image/png"].for_type(Figure, print_figure)  # as using pyplot does
    assert format_object(flows.plot())[0]["image/png"]
    for result in (flows, flows.cell_prior, load_fixture("3-forecast")):
        assert '<img src="data:image/svg+xml' in format_object(result)[0]["text/html"]


def test_import_loads_no_plotting_library():
    code = "import sys, mrpei; sys.exit(bool({'matplotlib', 'jinja2'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
