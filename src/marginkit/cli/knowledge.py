"""marginkit knowledge: a knowledge base from a directory of tables."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from marginkit.automl.registry import KNOWLEDGE_MODELS
from marginkit.cli.options import (
    Checkpoint,
    Jobs,
    Json,
    Scheduler,
    Seed,
    Target,
    Timeout,
    parse_model_names,
)
from marginkit.cli.reading import DEFAULT_READ_OPTIONS, ReadOptions
from marginkit.core.formatting import format_list
lazy from marginkit.automl.knowledge import KnowledgeBase, resolve_knowledge
lazy from marginkit.cli.cluster import use_scheduler
lazy from marginkit.cli.output import check_outputs, print_json
lazy from marginkit.cli.terminal import print_line, print_message
lazy from marginkit.workflow.selection import find_table_files, iter_tables


def knowledge(
    directory: Annotated[
        Path, Parameter(help="The directory of tables. Each subdirectory is one family.")
    ],
    /,
    *,
    target: Target,
    output: Annotated[Path, Parameter(alias="-o", help="The file to write.")],
    extend: Annotated[
        str | None,
        Parameter(help="Add to this knowledge base: a file, or `default` for the shipped one."),
    ] = None,
    models: Annotated[
        tuple[str, ...],
        Parameter(help="Names, separated by commas. By default, all.", show_default=False),
    ] = (),
    timeout: Timeout = None,
    checkpoint: Checkpoint = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    seed: Seed = 0,
    json: Json = False,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Score models on each table in a directory, and store scores and meta-features, but no row."""
    names = parse_model_names(models, KNOWLEDGE_MODELS)
    files = find_table_files(directory, checkpoint)
    check_outputs([output], files.values())
    old = resolve_knowledge(None if extend == "default" else extend) if extend else None
    with use_scheduler(scheduler):
        new = KnowledgeBase.from_tables(
            iter_tables(files, target, **reading.to_keywords()),
            models=names,
            families={name: name.partition("/")[0] for name in files},
            timeout=timeout,
            checkpoint=checkpoint,
            n_jobs=jobs,
            random_state=seed,
        )
    if old and len(replaced := old.tables.index.intersection(new.tables.index)):
        print_message(f"Replacing the scores of {format_list(replaced)}.")
    merged = old | new if old else new
    merged.save(output)
    if json:
        skipped = [name for name in files if name not in new.tables.index]
        result = {"output": output, "n_tables": len(merged), "added": new.tables.index}
        print_json(result | {"skipped": skipped, "models": merged.scores.columns})
    else:
        print_line(f"Scored {new.scores.shape[1]} models on {len(new)} of {len(files)} files.")
        print_line(f"Wrote {output}, with {len(merged)} tables. Pass it to recommend --knowledge.")
