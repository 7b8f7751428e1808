import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

from marginkit import (
    AutoClassifier,
    ForestClassifier,
    GabrielClassifier,
    LogisticClassifier,
    RebalancedSVC,
    TableEncoder,
    load,
    load_dataset,
    predict_table,
    save,
    train_model,
)
from marginkit.cli import main


def make_table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 7)), columns=list("abcdefg"))
    X["plan"] = rng.choice(["basic", "plus", "pro"], n_rows, p=[0.6, 0.3, 0.1])
    log_odds = 2 * X.a + X.b**2 - 1 + X.c * X.d + 1.5 * (X.plan == "plus")
    return X, np.where(rng.random(n_rows) < expit(log_odds), "yes", "no")


X, y = make_table(400)
X_NEW = make_table(30, seed=1)[0]


def substitute_columns(model, rows, labels, train, n_draws=60):
    """The reference implementation: substitute raw training values, and predict."""
    repeated = rows.iloc[np.arange(len(rows)).repeat(n_draws)]
    is_label = np.asarray(labels)[:, None] == model.classes_
    original, effects = logit(model.predict_proba(rows)[is_label]), {}
    for name in rows:
        draws = train[name].sort_values().array[len(train) // n_draws // 2 :: len(train) // n_draws]
        proba = model.predict_proba(repeated.assign(**{name: np.tile(draws[:n_draws], len(rows))}))
        log_odds = logit(proba[is_label.repeat(n_draws, axis=0)])
        effects[name] = original - log_odds.reshape(-1, n_draws).mean(axis=1)
    return pd.DataFrame(effects)


def assert_reasons_match_substitution(model, rows, train):
    output = predict_table(model, rows, explain=True)
    expected = substitute_columns(model, rows, output.prediction, train, n_draws=40)
    reasons = output.reasons_for + output.reasons_against
    pairs = np.array(
        [(r.weight, expected.at[i, r.column]) for i, row in enumerate(reasons) for r in row]
    )
    assert len(pairs) > len(rows)
    assert np.mean(pairs.prod(axis=1) <= 0) <= 0.01
    assert np.corrcoef(pairs.T)[0, 1] > 0.95
    return output


@pytest.fixture(scope="module")
def model():
    return train_model(load_dataset(X.assign(y=y), "y"), folds=0, audit=False).model


def test_reasons_describe_the_whole_model_and_survive_saving(model, tmp_path):
    output = assert_reasons_match_substitution(model, X_NEW, X)
    save(model, tmp_path / "m")
    pd.testing.assert_frame_equal(predict_table(load(tmp_path / "m"), X_NEW, explain=True), output)


def test_reasons_do_not_depend_on_the_batch_or_the_column_order(model):
    full_batch = predict_table(model, X_NEW, explain=True)
    single = predict_table(model, X_NEW.iloc[[7], ::-1], explain=True)
    assert single.reasons_for.tolist() == [full_batch.reasons_for[7]]


def test_auto_classifier_explains_the_blend_by_input_column(model):
    blend = model.estimator_
    explanation = blend.explain(X_NEW)
    expected = substitute_columns(blend, X_NEW, explanation.prediction, X, n_draws=40).to_numpy()
    assert np.abs(explanation.contributions - expected).mean() < 0.25 * np.abs(expected).mean()
    assert X.columns[blend.feature_importances_.argmax()] == "a"
    assert blend.feature_importances_.shape == (X.shape[1],)


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("classifier", [LogisticClassifier(), GabrielClassifier()])
def test_pipeline_saved_from_python(classifier, output, tmp_path):
    pipeline = make_pipeline(TableEncoder().set_output(transform=output), classifier)
    save(pipeline.fit(X, y), tmp_path / "m")
    assert_reasons_match_substitution(load(tmp_path / "m"), X_NEW, X)


def test_three_classes_and_a_rare_flag():
    table = X.assign(flag=np.arange(len(X)) % 70 == 0)
    labels = np.where(table.flag, "third", y)
    pipeline = make_pipeline(TableEncoder(), ForestClassifier(max_features=1.0)).fit(table, labels)
    output = predict_table(pipeline, X_NEW.assign(flag=True), explain=True)
    assert (is_third := output.prediction == "third").sum() > 5
    assert {reasons[0].column for reasons in output.reasons_for[is_third]} == {"flag"}


def test_model_without_an_encoder_takes_reference_values_from_examples():
    numbers = X.drop(columns="plan")
    svm, examples = RebalancedSVC().fit(numbers, y), numbers.assign(y=y)
    with pytest.raises(ValueError, match="`examples`"):
        predict_table(svm, numbers, explain=True)
    with pytest.raises(ValueError, match="`target`"):
        predict_table(svm, numbers, explain=True, examples=examples)
    output = predict_table(svm, numbers[numbers.a > 1.5], True, examples=examples, target="y")
    assert {reasons[0].column for reasons in output.reasons_for} == {"a"}


def test_examples_are_cited_by_number_from_python_and_the_command(model, tmp_path):
    examples = X.assign(y=y)
    output = predict_table(model, X[:20], explain=True, examples=examples)
    for number, row in enumerate(output.itertuples(), 1):
        assert (y[np.array(row.rows_for) - 1] == row.prediction).all()
        assert (y[np.array(row.rows_against) - 1] != row.prediction).all()
        assert number in (row.rows_for[0], row.rows_against[0])
    paths = [str(tmp_path / name) for name in ("m", "new.csv", "examples.csv", "out.csv")]
    save(model, paths[0])
    X[:20].to_csv(paths[1], index=False)
    examples.to_csv(paths[2], index=False)
    assert main(["predict", *paths[:2], "--explain", "--examples", paths[2], "-o", paths[3]]) == 0
    cited = ["; ".join(map(str, rows)) for rows in output.rows_for]
    assert pd.read_csv(paths[3]).rows_for.tolist() == cited
    with pytest.raises(ValueError, match="only with `explain`"):
        predict_table(model, X, examples=examples)


def test_reference_rows_hold_no_training_value():
    encoder = TableEncoder().fit(X)
    references, features = encoder.references_.values, encoder.transform(X)
    assert not np.isin(references[:, :7], features).any()
    assert_array_equal(references[:, 7:].sum(axis=1), 1)
    assert_allclose(references.mean(axis=0), features.mean(axis=0), atol=0.06)


def test_importances_are_ordered_as_on_held_out_rows():
    rng = np.random.default_rng(0)
    codes, income = rng.integers(1300, size=6000), rng.normal(size=6000)
    table = pd.DataFrame({"zip": [f"Z{code}" for code in codes], "income": income})
    table["noise"] = rng.normal(size=6000)
    labels = rng.random(6000) < expit(1.5 * income + rng.normal(0, 1.2, 1300)[codes])
    blend = AutoClassifier().fit(table[:4000], labels[:4000])
    test = table[4000:]
    permuted = (test.assign(**{name: rng.permutation(test[name])}) for name in test)
    losses = [log_loss(labels[4000:], blend.predict_proba(rows)) for rows in (test, *permuted)]
    increases = np.array(losses[1:]) - losses[0]
    assert (
        blend.feature_importances_.argsort().tolist() == increases.argsort().tolist() == [2, 0, 1]
    )
    assert_allclose(blend.feature_importances_, increases / increases.sum(), atol=0.15)


def test_text_reasons_name_the_words():
    rng = np.random.default_rng(0)
    words = rng.choice([f"word{index}" for index in range(60)], (400, 6))
    tone = np.where(y == "yes", "superb", "awful")
    table = X[["e"]].assign(
        comment=[" ".join([*row, w]) for row, w in zip(words, tone, strict=True)]
    )
    pipeline = make_pipeline(TableEncoder(), LogisticClassifier()).fit(table[:380], y[:380])
    reasons = [row[0] for row in predict_table(pipeline, table[380:], explain=True).reasons_for]
    assert [(r.column, r.words[0]) for r in reasons] == [("comment", word) for word in tone[380:]]
    assert str(reasons[0]).startswith(f"comment contains {tone[380]}")


def test_the_offsets_of_known_entities_are_explained():
    rng = np.random.default_rng(0)
    codes = rng.integers(60, size=len(X))
    table = X[["a"]].assign(buyer=[f"B{code}" for code in codes])
    labels = rng.random(len(X)) < expit(X.a + rng.normal(0, 4, 60)[codes])
    blend = AutoClassifier(budget=0).fit(table, labels, groups=codes)
    assert blend.entity_offsets_ is not None
    assert blend.feature_importances_.argmax() == 1
    assert_reasons_match_substitution(blend, table[:30], table)
