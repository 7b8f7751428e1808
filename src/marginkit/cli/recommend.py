"""marginkit recommend: the models that did best on similar tables."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from marginkit.cli.options import Drop, Json, Target
from marginkit.cli.reading import DEFAULT_READ_OPTIONS, ReadOptions
lazy from marginkit.automl.knowledge import resolve_knowledge
lazy from marginkit.automl.recommender import recommend as recommend_models
lazy from marginkit.cli.output import print_json
lazy from marginkit.cli.terminal import print_line, print_table
lazy from marginkit.workflow.diagnostics import add_path_to_errors
lazy from marginkit.workflow.loading import load_dataset
lazy from marginkit.workflow.selection import get_features


def recommend(
    table: Annotated[Path, Parameter(help="The table.")],
    /,
    *,
    target: Target,
    knowledge: Annotated[
        Path | None,
        Parameter(help="A file from `marginkit knowledge`, in place of the shipped one."),
    ] = None,
    drop: Drop = (),
    json: Json = False,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Rank models by how they did on the known tables most like this one. None is fitted."""
    knowledge_base = resolve_knowledge(knowledge)
    dataset = load_dataset(table, target, drop=drop, **reading.to_keywords())
    with add_path_to_errors(table):
        ranking = recommend_models(get_features(dataset, reading.kinds), dataset.y, knowledge_base)
    if json:
        print_json({**ranking.attrs, "models": ranking})
        return
    rows = [
        [
            row.model,
            f"{row.expected_regret:.2f}",
            "yes" if row.contender else "",
            ", ".join(row.best_on),
        ]
        for row in ranking.itertuples()
    ]
    print_table(["Model", "Expected regret", "Contender", "Best on"], rows, right_aligned=[1])
    print_line()
    print_line(ranking.attrs["verdict"], "bold")
    similar_tables = ", ".join(ranking.similar_tables[0])
    print_line(f"The most similar of {len(knowledge_base)} known tables: {similar_tables}.")
    print_line(
        "Regret is the ROC AUC x 100 lost to the best model. To test them: marginkit compare"
    )
