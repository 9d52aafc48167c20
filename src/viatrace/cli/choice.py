"""The route choice commands under `viatrace road`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from viatrace import road
from viatrace.cli.common import Network, command
from viatrace.road.choice.models import MODELS

if TYPE_CHECKING:
    from viatrace.io.results import Result

app = typer.Typer()

Model = Annotated[str, Argument(metavar="MODEL", help="The folder of a model, or of a whole run.")]
Routes = Annotated[
    str, Argument(metavar="ROUTES", help="A match's folder, or a table of trip_id and link_id.")
]
ModelName = Annotated[str, Option("--model", metavar="NAME", help=f"{', '.join(MODELS)}.")]
Pois = Annotated[
    str | None, Option(metavar="FILE", help="Points of interest: a table, or saved Amap replies.")
]
Traffic = Annotated[
    str | None, Option(metavar="FILE", help="Speeds by link and hour: a table, or Amap replies.")
]
Other = Annotated[
    str | None, Option("--network", metavar="OTHER", help="An edited map, or another city.")
]
Features = Annotated[
    str | None, Option(metavar="NAMES", help="Only these features or groups, with commas between.")
]
Preset = Annotated[
    str | None, Option(metavar="paper", help="Train a neural model with the paper's settings.")
]
_LINKS = "ids, OSM ways or street names with commas between, or a table of them."


@command(app)
def learn(
    routes: Routes,
    network: Network,
    model: ModelName = "mixed",
    pois: Pois = None,
    traffic: Traffic = None,
    features: Features = None,
    preset: Preset = None,
    **options: Any,
) -> "Result":
    """Learn how drivers choose their routes."""
    return road.learn(
        routes,
        network,
        model=model,
        pois=pois,
        traffic=traffic,
        features=features,
        preset=preset,
        **options,
    )


@command(app)
def predict(
    model: Model,
    trips: Annotated[
        str, Argument(metavar="TRIPS", help="Origins and destinations: links, places or zones.")
    ],
    zones: Annotated[
        str | None, Option(metavar="FILE", help="The polygons or centres of the zones.")
    ] = None,
    close: Annotated[
        list[str] | None, Option(metavar="LINKS", help=f"Close links: {_LINKS}")
    ] = None,
    traffic: Traffic = None,
    network: Other = None,
    pois: Pois = None,
    select: Annotated[
        list[str] | None, Option(metavar="LINKS", help=f"Trace the trips that use: {_LINKS}")
    ] = None,
    **options: Any,
) -> "Result":
    """Predict routes and link flows, as things are or in a scenario."""
    return road.predict(
        model,
        trips,
        zones=zones,
        close=close,
        traffic=traffic,
        network=network,
        pois=pois,
        select=select,
        **options,
    )


@command(app)
def score(
    model: Model,
    routes: Routes,
    network: Other = None,
    traffic: Traffic = None,
    pois: Pois = None,
    **options: Any,
) -> "Result":
    """Test a model on routes that it has not seen, beside the shortest path."""
    return road.score(model, routes, network=network, traffic=traffic, pois=pois, **options)


@command(app)
def explain(model: Model, routes: Routes, **options: Any) -> "Result":
    """Say what drives the choice: SHAP values, trade-offs and attention."""
    return road.explain(model, routes, **options)


@command(app, "compare-models")
def compare_models(
    routes: Routes,
    network: Network,
    test: Annotated[
        str | None, Option(metavar="ROUTES", help="Test routes; by default the latest fifth.")
    ] = None,
    models: Annotated[
        str | None,
        Option("--models", "--model", metavar="NAMES", help="By default, all that are installed."),
    ] = None,
    size: Annotated[
        list[int] | None, Option(help="Learn from this many routes; repeat for several sizes.")
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Runs of each model that has randomness.")] = 3,
    search: Annotated[
        bool, Option("--search", help="Tune each model by a grid search on chronological folds.")
    ] = False,
    pois: Pois = None,
    traffic: Traffic = None,
    features: Features = None,
    **options: Any,
) -> "Result":
    """Learn several models from the same routes, and test them on the same others."""
    return road.compare_models(
        routes,
        network,
        test=test,
        models=models,
        sizes=size,
        seeds=seeds,
        search=search,
        pois=pois,
        traffic=traffic,
        features=features,
        **options,
    )
