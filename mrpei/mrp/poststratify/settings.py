"""The constants of the polling error and of anchoring. It imports no kernel."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AnchorSettings:
    """Standard deviations, in points for a party with half of the votes, unless stated otherwise.

    `benchmarks/anchor_constants.py` searches over those marked * on the six elections of
    docs/accuracy.md, and scores each election with constants that were chosen without it.

    Attributes
    ----------
    base_error
        * The polling error of a survey that matches the frame, and has no undecided voters.
    unanchored_error
        The same without a previous result, against which a political bias would be shrunk. Chosen
        on `us2016`.
    selection_error
        The error of respondents who are one standard deviation from the frame. It grows with the
        square of that distance. Chosen on `australia2019_optin`.
    undecided_error
        * The error for each per cent of voters who are undecided.
    past_vote_error
        The error for each point by which the recalled past vote misses the frame's. The model
        adjusts for past vote, which is taken to remove most of that bias.
    local_error_ratio
        * An area's own error as a multiple of the polling error, when it is anchored.
    national_change
        The national change between two elections: about the mean of the six.
    area_change
        * A small area's departure from the national swing, if that swing is 0.
    area_change_per_swing
        * Its increase for each point of national change, since large swings are uneven.
    small_area_votes, size_exponent
        Local changes average out in a larger area, by (votes / `small_area_votes`) to the power
        of minus `size_exponent` *.
    turnout_change
        The national change in the log odds of turnout. It is about 4 points.
    recall_sd
        Of the log odds of false recall, between surveys and again between parties. A larger value
        fits `uk2019` better, and a smaller one `spain2016` and `canada2015`.
    """

    base_error: float = 2.25
    unanchored_error: float = 4.5
    selection_error: float = 6.0
    undecided_error: float = 0.15
    past_vote_error: float = 0.3
    local_error_ratio: float = 1.25
    national_change: float = 6.0
    area_change: float = 5.0
    area_change_per_swing: float = 0.8
    small_area_votes: float = 100_000
    size_exponent: float = 0.45
    turnout_change: float = 0.2
    recall_sd: float = 0.65


ANCHOR_SETTINGS = AnchorSettings()
