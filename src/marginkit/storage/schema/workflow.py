"""The stored types of the metadata that `train_model` attaches to a model."""

import numpy as np
import pandas as pd

from marginkit.storage.schema import fields as f

ModelMetadata = f.StoredType(
    model_name=f.STRING,
    target=f.nullable(f.STRING),
    group=f.nullable(f.STRING),
    id_columns=f.STRINGS,
    dialect=f.nullable(f.nested("FileDialect")),
    first_index=f.INTEGER,
    column_summary=f.nullable(f.nested("ColumnSummary")),
    row_names=f.unsaved(f.nullable(f.array(None, "_")), None),
    row_hashes=f.nullable(f.array(np.uint64, "_")),
    row_hash_bits=f.optional(f.choice(*range(1, 65)), 64),
    training_scores=f.optional(
        f.nullable(f.collection(dict, f.collection(tuple, f.NUMBER, "3"))), None
    ),
    baseline=f.nullable(f.nested(None, "classes")),
    module="marginkit.workflow.metadata",
)
ColumnSummary = f.StoredType(
    importances=f.instance(pd.Series),
    reference_values=f.collection(dict, f.instance(pd.Series)),
    module="marginkit.inspection.importances",
)
