"""`smooth` orders range labels correctly, or asks for their order."""

import numpy as np
import pandas as pd
import pytest

import mrpei

ORDERED = [
    "Under $500|$500-$999|$1k-$2k|$2.5k-$10k|$10,001-$999,999|$1m+",
    "bis 24|24-34|35 bis unter 50|50 bis 64 Jahre|65 Jahre und älter",
    "unter 500 €|500 bis 999 €|1.000 - 1.499 €|1 500–2 999 EUR|3 Tsd. bis 1 Mio. €|über 1 Mio. €",
    "24 or younger|24 to 34|35–64|65+",
    "to 2k|2k-10k|10k-50k|400k+",
    "<5k|5-10k|10-500k|500k-1.5m|>1.5m",
    "0|1-499|500-1k|1k-2k|2 million or more",
    "Under £5,000 per year|£5,000 to £9,999 per year|£10k-£20k per year|£100,000 and over per year",
    "up to 1'000|1'000-9'999|10'000-99'999|1,00,000+",
    "(-inf, -10.0]|(-10.0, 2.5]|(2.5, 100.0]|(100.0, inf]",
    "below -10|-10 to -5|-4 to 0|1 to 5",
    "-$500|-$20|$0|$100",
    "0.125-0.25|0.25-0.5|0,5-1",
    "moins de 25 ans|25 à 34 ans|35 ans et plus",
    "Level 2|Level 3|Level 10",
    "1. Low|2. Middle|10. High",
    "1 child|2 children|3 or more children",
]
AMBIGUOUS = [
    "6-11 months|1-2 years|3-5 years",
    "6m-11m|1y-2y|3y-5y",
    "$200-$400 per week|$100-$150 per day|$1,000+ per month",
    "500 m|2 km|30 km",
    "50,000-99,999|2 lakh|3 crore",
    "$10-$20|€30-€40|£50+",
    "18-34|25-44|45+",
    "80s|90s|00s",
    "Q4 2019|Q1 2020|Q2 2020",
    "1.125|1.5|2 or more",
    "$900k|$1.250m|$2m",
    "poniżej 25|25-34|35-44",
    "1. Low|2. High|9. Refused",
]


def make_survey(labels):
    return pd.DataFrame({"band": labels[::-1] * 2, "vote": np.repeat(["A", "B"], len(labels))})


@pytest.mark.parametrize("text", ORDERED)
def test_smooth_orders_range_labels(text):
    labels = text.split("|")
    model = mrpei.vote_model("vote ~ smooth(band)", make_survey(labels))
    ramps = model.blocks[1].slopes[0].encode_rows(pd.DataFrame({"band": labels}))
    assert (np.diff(ramps.sum(axis=1)) > 0).all()


@pytest.mark.parametrize("text", AMBIGUOUS)
def test_smooth_asks_for_an_uncertain_order(text):
    labels = text.split("|")
    with pytest.raises(mrpei.InputError, match="List all the groups"):
        mrpei.vote_model("vote ~ smooth(band)", make_survey(labels))
    formula = f"vote ~ smooth(band, {', '.join(f'"{label}"' for label in labels)})"
    assert mrpei.vote_model(formula, make_survey(labels)).blocks[1].size == len(labels) - 1
