"""Plain words for road features, measures and models."""

import re
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import polars as pl

from viatrace.io.results import Result
from viatrace.io.results.privacy import FEW
from viatrace.io.results.wording import WORDS, Words, mode_of
from viatrace.report.chapter import dates_words


class Measure(NamedTuple):
    heading: str
    meaning: str
    lower_is_better: bool
    spec: str = ".3f"

    @property
    def better(self) -> str:
        return "lower is better" if self.lower_is_better else "higher is better"


MEASURES = {
    "mismatch": Measure(
        "Mismatch", "the length wrong or missed, over the true length", True, ".1%"
    ),
    "ahd": Measure("AHD", "the share of fixes put on their true link", False, ".1%"),
    "point_f_score": Measure("F-score by fix", "as AHD, but an unmatched fix costs less", False),
    "point_bleu": Measure("BLEU by fix", "the overlap in runs of fixes' links", False),
    "segment_ahd": Measure("AHD by link", "the share of the true links found", False, ".1%"),
    "on_route": Measure(
        "On route", "the share of fixes put anywhere on the true route", False, ".1%"
    ),
    "f_score": Measure("F-score", "the agreement between the links found and the true ones", False),
    "flow_r2": Measure(
        "Flow R²", "how much of the difference in trips between links is predicted", False
    ),
    "exact": Measure(
        "Exact route", "the share of trips whose predicted route is the one taken", False, ".1%"
    ),
    "ed": Measure("ED", "the share of a route's links that the prediction gets wrong", True),
    "bleu": Measure("BLEU", "the overlap in runs of links with the routes taken", False),
    "jsd": Measure("JSD", "how far apart the frequencies of predicted and real routes are", True),
    "lp": Measure("LP", "the surprise at each route taken, −ln of its probability", True, ".2f"),
}

MATCHERS = {
    "hmm": "viatrace's default, a hidden Markov model.",
    "fmm": "the model of Fast Map Matching.",
    "st": "ST-Matching.",
    "stgm": "a neural network, trained on simulated trips.",
    "bilstm": "a neural baseline, trained on simulated trips.",
}

_MODELS = {
    "mixed": "Mixed model",
    "rlogit": "Recursive logit",
    "psl": "Path-size logit",
    "shortest": "Shortest path",
    "bc": "Behaviour cloning",
    "dagger": "DAgger",
}

LIKINGS = "link_effect", "turn_effect"  # what is left once the features have had their say
_FEATURES = {
    "length_km": "Length (km)",
    "time_min": "Free-flow time (min)",
    "delay_min": "Time lost to congestion (min)",
    "links": "Junction passed",
    "u_turn": "U-turn",
    "primary_km": "Primary road (km)",
    "secondary_km": "Secondary road (km)",
    "tertiary_km": "Tertiary road (km)",
    "slip_km": "Slip road (km)",
    "service_km": "Service road (km)",
    "one_way_km": "One-way road (km)",
    "smaller_road": "Turn into a smaller road",
    "street_change": "Change of street",
    "off_stroke": "Leaving the line of a road",
    "sharpness": "Sharpness of a turn (radians)",
    "give_way": "Giving way to a larger road",
    "extra_lane_km": "Extra lane (km)",
    "capacity_km": "Capacity (thousand cars an hour × km)",
    "link_size": "Overlap with other routes",
    "exits": "Exits from a junction",
    "dismount_km": "Pushing the bicycle (km)",
    "no_sidewalk_km": "Road with no sidewalk (km)",
    "steep_km": "Steep climb (km)",
    "climb_m": "Climb (m)",
    "signals": "Traffic signals",
    "poi_count": "Places passed (hundreds)",
    "poi_density_km": "Dense land use (km)",
    "poi_mix_km": "Mixed land use (km)",
    "link_effect": "Liking for particular links",
    "turn_effect": "Liking for particular turns",
    "static": "Road network",
    "local": "Local knowledge",
}
# Not where the name is part of an option to paste.
_NAMES = "|".join(name for name in _FEATURES if "_" in name)
_RAW_FEATURE = re.compile(
    r"""(?<![\w="'`-])(?<!-features )"""
    rf"""(?:{_NAMES}|\w+_(?:km|min|turn)|links(?= \(\d+%))(?![\w="'`])"""
)
_RAW_MODEL = re.compile(r"(?<![\w=\"'`-])(?<!-model )(?:rlogit|psl|mixed):[\w-]+")


def of_mode(result: Result) -> Words:
    """How to speak of those whose trips a result holds."""
    return WORDS[mode_of(result.summary)]


def left_grey(result: Result) -> str:
    """A sentence for the caption of a map that is fit to pass on."""
    return f" Links that under {FEW} {of_mode(result).vehicles} use are left grey."


def feature_words(column: str = "feature") -> pl.Expr:
    """`left_turn` as "Left turn", and `motorway_km` as "Motorway (km)"."""
    parts = pl.col(column).str.splitn(":", 2).struct
    named = parts[0].replace(_FEATURES).str.replace(r"_(km|min)$", " ($1)")
    spaced = named.str.replace_all("_", " ").str.replace(r"\bpoi\b", "places")
    spaced = spaced.str.replace("=", ": ")
    # A segment's difference from the base is named as in `left_turn:fleet=van`.
    segment = (", difference for " + parts[1].str.replace("=", " ")).fill_null("")
    return (spaced.str.head(1).str.to_uppercase() + spaced.str.slice(1) + segment).alias(column)


def in_plain_words(text: str) -> str:
    """A finding, with the names of features and models as a page gives them."""

    def feature(found: re.Match[str]) -> str:
        name = pl.DataFrame({"feature": [found[0]]}).select(feature_words()).item()
        name = re.sub(r" \(.*\)$", "", name)
        starts = not text[: found.start()].strip() or text[: found.start()].endswith(". ")
        return name if starts or name == "U-turn" else name[0].lower() + name[1:]

    text = _RAW_FEATURE.sub(feature, text)
    text = re.sub(r"(?<=the )(rlogit|psl)(?= model)", lambda m: _MODELS[m[0]].lower(), text)
    text = re.sub(r"^ED on ", "The share of links predicted wrongly (ED) on ", text)
    return _RAW_MODEL.sub(lambda found: model_words(found[0]), text)


def model_words(model: str) -> str:
    """With the name of any specification, which follows a colon."""
    model, _, spec = model.partition(":")
    return _MODELS.get(model, model.upper()) + f" “{spec}”" * bool(spec)


def model_flows(result: Result, flows: pl.DataFrame) -> dict[str, str]:
    """The columns of a score's or a comparison's `flows`, and the model of each."""
    models = {
        name: name.removeprefix("flow_") for name in flows.columns if name.startswith("flow_")
    }
    if "flow" in flows:
        models = {"flow": result.summary["model"]}
        if "shortest_flow" in flows and models["flow"] != "shortest":
            models["shortest_flow"] = "shortest"
    return {column: model_words(model) for column, model in models.items()}


def period(dates: Sequence[str] | None) -> str:
    """A page's sentence on the first and last date of its trips, if they are known."""
    return f"Trips of {dates_words(*map(date.fromisoformat, dates))}." if dates else ""
