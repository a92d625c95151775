"""The palette, the assignment of colours to parties, and colour arithmetic."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from mrpei.core.errors import InputError
from mrpei.data.labels import ENTRIES, EXITS, NONVOTER
from mrpei.data.parties import OTHER, is_other, is_party

TEXT_COLOUR, MUTED_COLOUR, GRID_COLOUR, WARNING_COLOUR = "#1a1a1a", "#595959", "#dedede", "#a4161a"
# The lightnesses differ, so the colours are distinguishable in greyscale.
PALETTE = {
    "blue": "#1c3ca0",
    "red": "#d34218",
    "yellow": "#f5e04f",
    "green": "#35a586",
    "purple": "#96388a",
    "sky": "#87cef9",
    "orange": "#f68f3d",
    "indigo": "#2e1a47",
}
_GREYS = {NONVOTER: "#bdbdbd", ENTRIES: "#636363", EXITS: "#636363", OTHER: "#8f8f8f"}
_MIN_RGB_DISTANCE = 80  # closer colours are hard to distinguish
_GREEN_PARTIES = ("greens", "the greens", "green party", "grüne", "die grünen")


def to_hex_colour(party: object, colour: object) -> str:
    """Convert a hex code or a CSS name to ``#rrggbb``, or raise `InputError`."""
    from matplotlib.colors import CSS4_COLORS, to_hex

    text = str(CSS4_COLORS.get(str(colour).strip().lower(), colour)).strip()
    if not isinstance(colour, str) or not re.fullmatch(r"#?([\da-fA-F]{3}){1,2}", text):
        raise InputError(
            f"The colour of {party!r} must be a hex code such as '#e3000f' or a CSS name such as "
            f"'navy'; got {colour!r}."
        )
    return to_hex("#" + text.removeprefix("#"))


def assign_colours(labels: Sequence[str], overrides: Mapping[str, str]) -> dict[str, str]:
    """Assign colours to `labels`, which are sorted by size. A party named after one gets it."""
    colours = {OTHER: _GREYS[OTHER]}
    for label in labels:
        hue = "green" if label.casefold() in _GREEN_PARTIES else label.casefold()
        if not is_party(label):
            colours[label] = _GREYS.get(label, _GREYS[OTHER if is_other(label) else EXITS])
        elif hue in PALETTE and PALETTE[hue] not in colours.values():
            colours[label] = PALETTE[hue]
    colours |= overrides
    unused = [x for x in PALETTE.values() if x not in colours.values()]
    for rgb in map(_to_rgb, overrides.values()):
        unused = [x for x in unused if math.dist(_to_rgb(x), rgb) > _MIN_RGB_DISTANCE]
    available = itertools.chain(unused, itertools.cycle(PALETTE.values()))
    return colours | {label: next(available) for label in labels if label not in colours}


def _to_rgb(colour: str) -> list[int]:
    return list(bytes.fromhex(colour[1:]))


def tint_colour(colour: str, opacity: float) -> str:
    """Blend a colour with a white background."""
    return "#" + bytes(round(255 - opacity * (255 - x)) for x in _to_rgb(colour)).hex()


def compute_luminance(colour: str) -> float:
    """Return the relative luminance, as WCAG defines it."""
    rgb = np.array(_to_rgb(colour)) / 255
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    return float(linear @ (0.2126, 0.7152, 0.0722))


def choose_text_colour(background: str) -> str:
    """Return black or white, whichever has more contrast with `background`."""
    return "#000000" if compute_luminance(background) > 0.179 else "#ffffff"


def to_heatmap_colour(share: float) -> str:
    """Map a share to a shade. The exponent separates small flows, which are of most interest."""
    return tint_colour("#17406f", float(np.clip(np.nan_to_num(share), 0, 1)) ** 0.7)
