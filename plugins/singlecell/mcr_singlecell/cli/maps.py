"""The report of a query that was imputed from a reference."""

from typing import cast

from mcr_core import ReportPage
from mcr_singlecell import pl
from mcr_singlecell.data.finding import Data
from mcr_singlecell.plan import ImputationPlan
from mcr_singlecell.reference.model import ReferenceModel
from mcr_singlecell.reference.tissue import coordinates_of


def describe_query(
    page: ReportPage, plan: ImputationPlan, query: Data, *, n_listed: int = 30, n_maps: int = 3
) -> None:
    """The test on hidden genes, the best features of each target, and maps of the first few."""
    page.add_section(
        "Which features can be believed?",
        "Shared genes were hidden in the query, and imputed from the reference. The correlation to "
        "expect of an imputed gene is that of the hidden genes that are like it. Nothing in the "
        "query can test another modality, so that has none.",
    )
    scores = plan.reference_scores()
    page.add_figure("scores", "Expected and measured correlations", lambda: pl.evaluation(scores))
    for model, request in zip(cast(list[ReferenceModel], plan.models), plan.requests, strict=True):
        table = model.scores.iloc[request.columns]
        best = table.sort_values(["expected_r_beyond_depth", "reference_r"], ascending=False)
        page.add_section(f"The best features of {request.name}")
        page.add_table(
            ["Feature", "Verdict", "Expected r", "Beyond depth", "r in the reference"],
            (
                [name, verdict, *(f"{r:.2f}".replace("nan", "") for r in correlations)]
                for name, *correlations, verdict in best.head(n_listed).itertuples()
            ),
        )
        if coordinates_of(request.cells) is not None:
            _add_maps(page, plan, query, request.name, best.index[:n_maps].tolist())


def _add_maps(
    page: ReportPage, plan: ImputationPlan, query: Data, target: str, features: list[str]
) -> None:
    page.add_figure(
        f"maps-{plan.imputer.targets_.index(target)}",
        "Imputed values on the tissue, beside their errors",
        lambda: pl.spatial(query, features, model=plan.imputer, key=target),
    )
