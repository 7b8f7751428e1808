"""The stored types of the table encoder and file dialects."""

from typing import Any

import numpy as np

from marginkit.storage.schema import fields as f
lazy from marginkit.tables.encoding.conversion import get_input_suffixes


def _check_encoder(encoder: Any, path: str, sizes: f.Sizes) -> None:
    numeric = [column for column in encoder.columns_ if column.kind in ("number", "date")]
    n_inputs = sum(len(get_input_suffixes(column)) for column in numeric)
    for name in ("input_indices", "missing_input_indices"):
        values = getattr(encoder.scaling_, name)
        f.require(values < n_inputs, f"{path}.scaling_.{name}", f"hold indices in [0, {n_inputs})")
    offsets, offsets_path = encoder.category_offsets_, f"{path}.category_offsets_"
    names = {column.name for column in encoder.columns_ if column.has_indicators}
    f.require(offsets.keys() == names, offsets_path, "have one entry per category column")
    limit = sizes["encoded"]
    is_in_bounds = [0 <= offset < limit for offset in offsets.values()]
    f.require(is_in_bounds, offsets_path, f"hold indices in [0, {limit})")
    if model := encoder.supervised_:
        used = {column.name for column in encoder.columns_ if column.used}
        is_valid = used.issuperset(model.columns) and len(model.center) <= limit
        f.require(is_valid, f"{path}.supervised_", "match the encoder's columns and features")


def _check_supervised(model: Any, path: str, sizes: f.Sizes) -> None:
    for part in (*model.tables, *model.terms):
        is_valid = part.columns and set(part.columns) <= set(model.columns)
        f.require(bool(is_valid), path, "have tables and terms of its own columns only")
    f.require(set(model.texts) <= set(model.columns), f"{path}.texts", "be among its columns")
    n_values = sum(table.values.shape[1] for table in model.tables)
    n_features = len(model.texts) + n_values + sizes.get("outputs", 0)
    f.require(n_features == sizes["supervised"], f"{path}.center", f"have size {n_features}")


TableEncoder = f.StoredType(
    f.parameters("kinds min_count max_levels"),
    f.INPUTS,
    columns_=f.collection(list, f.nested("Column"), "features"),
    feature_names_out_=f.array(object, "encoded"),
    feature_sources_=f.array(object, "encoded"),
    scaling_=f.nested("Scaling", "encoded"),
    category_offsets_=f.collection(dict, f.INTEGER),
    supervised_=f.optional(f.nullable(f.nested("SupervisedFeatures")), None),
    references_=f.optional(f.nested("Summands", "encoded")),
    distributions_=f.optional(f.nullable(f.nested("ColumnDistributions"))),
    transient=("held_out_features_",),
    check=_check_encoder,
)
ColumnDistributions = f.StoredType(
    f.repeat("names measures", f.collection(tuple, f.STRING, "measures")),
    bounds=f.floats("2 measures 32"),
    counts=f.indices("measures 32"),
    n_present=f.indices("measures"),
    medians=f.floats("measures"),
    n_rows=f.INTEGER,
    frequent_hashes=f.array(np.uint32, "_"),
    module="marginkit.tables.distributions",
)
Summands = f.StoredType(
    values=f.floats("_ summands"),
    sources=f.array(object, "summands"),
    feature_indices=f.indices("summands", into="encoded"),
    module="marginkit.tables.encoding.references",
)
SupervisedFeatures = f.StoredType(
    columns=f.STRINGS,
    texts=f.STRINGS,
    tables=f.collection(tuple, f.nested("LevelTable")),
    terms=f.collection(tuple, f.nested("Term", "outputs")),
    center=f.floats("supervised"),
    scale=f.floats("supervised"),
    bounds=f.floats("2 supervised"),
    module="marginkit.tables.encoding.supervised.features",
    check=_check_supervised,
)
LevelTable = f.StoredType(
    columns=f.STRINGS,
    vocabulary=f.array(np.uint64, "levels"),
    values=f.array(np.float32, "levels values"),
    module="marginkit.tables.encoding.supervised.levels",
)
Term = f.StoredType(
    columns=f.STRINGS,
    vocabulary=f.array(np.uint64, "hashes"),
    idf=f.nullable(f.array(np.float32, "hashes")),
    coef=f.array(np.float32, "hashes outputs"),
    module="marginkit.tables.encoding.supervised.linear",
)
Scaling = f.StoredType(
    input_indices=f.indices("numeric"),
    output_indices=f.indices("numeric", into="encoded"),
    fill_values=f.floats("numeric"),
    center=f.floats("numeric"),
    scale=f.floats("numeric"),
    missing_input_indices=f.indices("missing"),
    missing_output_indices=f.indices("missing", into="encoded"),
    bounds=f.optional(f.nullable(f.floats("2 numeric")), None),
    module="marginkit.tables",
)
Column = f.StoredType(
    f.repeat("name kind reason unit", f.STRING),
    categories=f.STRINGS,
    has_infrequent=f.BOOL,
    has_missing=f.BOOL,
    notation=f.nullable(f.STRING),
    value_type=f.optional(f.STRING, ""),
    is_censored=f.optional(f.BOOL, False),
    last_year=f.optional(f.nullable(f.INTEGER), None),
    is_ordered=f.optional(f.BOOL, False),
    is_hashed=f.optional(f.BOOL, False),
    module="marginkit.tables",
)
FileDialect = f.StoredType(
    format=f.STRING,
    compression=f.nullable(f.STRING),
    sheet=f.nullable(f.STRING),
    encoding=f.nullable(f.STRING),
    separator=f.nullable(f.STRING),
    decimal=f.nullable(f.STRING),
    date_order=f.nullable(f.STRING),
    skip_rows=f.nullable(f.INTEGER),
    header_rows=f.nullable(f.INTEGER),
    skip_footer=f.nullable(f.INTEGER),
    names=f.STRINGS,
    module="marginkit.tables",
)
