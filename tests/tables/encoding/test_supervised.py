import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import marginkit
from marginkit import AutoClassifier, TableEncoder, audit_labels
from marginkit.tables import describe_columns
from marginkit.tables.encoding.supervised import solver
from marginkit.tables.encoding.supervised.hashing import hash_character_ngrams, hash_strings
from marginkit.tables.encoding.supervised.levels import fit_level_table, hash_levels
from marginkit.tables.encoding.supervised.supervision import build_supervision
from marginkit.tables.encoding.supervised.vectorization import Text


def make_table(n_rows=1200, n_levels=100, seed=0):
    """Return a table whose label depends on a word of `comment` and on `store`."""
    rng = np.random.default_rng(seed)
    filler = ["".join(letters) for letters in rng.choice(list("abcdefghijklm"), (200, 6))]
    is_negative, store = rng.random(n_rows) < 0.4, rng.integers(0, n_levels, n_rows)
    comments = [
        " ".join([*rng.choice(filler, 5), "Unworthy" if negative else "superb"])
        for negative in is_negative
    ]
    logits = 3 * is_negative + 1.5 * rng.normal(size=n_levels)[store] - 1.5
    X = pd.DataFrame(
        {
            "comment": comments,
            "store": [f"storename{index}" for index in store],
            "size": rng.choice(["small", "large"], n_rows),
            "amount": rng.normal(size=n_rows),
        }
    )
    return X, (rng.logistic(size=n_rows) < logits).astype(int)


def get_kinds(encoder):
    return {column.name: (column.kind, column.is_hashed) for column in encoder.columns_}


@pytest.fixture(scope="module")
def table():
    return make_table()


@pytest.fixture(scope="module")
def model(table):
    X, y = table
    return AutoClassifier(budget=0).fit(X[:800], y[:800])


def test_hashes_never_change():
    assert hash_strings(["ab", "", "语"]).tolist() == [
        3829054794134333051,
        9439006598059810277,
        1636331617126349616,
    ]
    assert hash_character_ngrams(["ab"])[0].tolist() == [
        18116484016367727478,
        9264491582871036856,
        2673847929873574629,
    ]


def test_solver_matches_scikit_learn_on_the_expanded_matrix(table, monkeypatch):
    monkeypatch.setattr(solver, "_PENALTIES", (1.0,))
    monkeypatch.setattr(solver, "_N_ITERATIONS", 40)
    X, y = table[0][:200], np.arange(200) % 2
    text = Text(hash_levels(X.comment))
    design = text.build_design(*text.fit_vocabulary(10_000))
    weights, folds = 1.0 + np.arange(200) // 100, np.arange(200) % solver.N_FOLDS
    coef = solver.fit_logistic_path(design, y[:, None], weights, folds)
    expanded = (design.direct + design.words @ design.word_features).toarray().astype(float)
    for fold in (0, solver.N_FOLDS):
        rows = folds != fold
        expected = LogisticRegression(fit_intercept=False, tol=1e-8)
        expected.fit(expanded[rows], y[rows], weights[rows])
        np.testing.assert_allclose(coef[:, fold, 0], expected.coef_[0], atol=1e-3)


def test_level_statistics_match_a_loop():
    rng = np.random.default_rng(0)
    levels, y, group_ids = rng.integers(0, [[9], [2], [40]], (3, 100))
    weights = rng.integers(1, 4, 100).astype(float)
    supervision = build_supervision(y, ["a", "b"], weights, group_ids)
    _, held_out = fit_level_table(("x",), levels.astype(np.uint64), supervision)
    residuals = y - np.average(y, weights=weights)
    for row, (count, mean) in enumerate(held_out):
        other_groups = (levels == levels[row]) & (group_ids != group_ids[row])
        other_folds = (levels == levels[row]) & (supervision.folds != supervision.folds[row])
        total = weights[other_folds] @ residuals[other_folds]
        assert count == pytest.approx(np.log1p(weights[other_groups].sum()))
        assert mean == pytest.approx(total / (weights[other_folds].sum() + 2))


def test_text_and_levels_are_learned_by_default(table, model):
    X, y = table
    auc = roc_auc_score(y[800:], model.predict_proba(X[800:])[:, 1])
    assert auc > roc_auc_score(y[800:], X.comment[800:].str.contains("Unworthy")) + 0.04
    assert roc_auc_score(y[:800], model.held_out_proba_[:, 1]) == pytest.approx(auc, abs=0.04)


def test_random_labels_give_chance_scores_and_prior_probabilities():
    X, _ = make_table(3000, 5000)
    y = (np.random.default_rng(1).random(3000) < 0.3).astype(int)
    model = AutoClassifier(budget=0).fit(X[:2500], y[:2500])
    assert roc_auc_score(y[:2500], model.held_out_proba_[:, 1]) == pytest.approx(0.5, abs=0.04)
    for proba in (model.held_out_proba_, model.predict_proba(X)):
        assert np.abs(proba[:, 1] - 0.3).mean() < 0.03


@pytest.mark.parametrize("is_grouped", [False, True])
def test_duplicates_and_groups_do_not_leak_their_label(table, is_grouped):
    rows = np.arange(400).repeat(3)
    X, y = table[0].iloc[rows], np.random.default_rng(0).integers(0, 2, 400)[rows]
    X = X.assign(amount=table[0].amount.to_numpy()) if is_grouped else X
    features = TableEncoder().fit_transform(X, y, groups=rows if is_grouped else None)
    assert max(roc_auc_score(y, feature) for feature in features.T) < 0.58


def test_fit_then_transform_gives_training_rows_their_cross_fitted_features(table):
    X, y = table
    cross_fitting, prefitted = TableEncoder(), TableEncoder().fit(X[:800], y[:800])
    expected = np.vstack(
        [cross_fitting.fit_transform(X[:800], y[:800]), cross_fitting.transform(X[800:])]
    )
    np.testing.assert_array_equal(prefitted.transform(X), expected)
    np.testing.assert_array_equal(prefitted.transform(X[5:6]), expected[5:6])
    np.testing.assert_array_equal(prefitted.transform(X[900:901]), expected[900:901])


def test_features_ignore_the_order_of_columns_and_rows(table):
    X, y = table
    expected = TableEncoder().set_output(transform="pandas").fit_transform(X, y)
    actual = (
        TableEncoder().set_output(transform="pandas").fit_transform(X.iloc[::-1, ::-1], y[::-1])
    )
    pd.testing.assert_frame_equal(actual, expected, check_like=True, atol=1e-3)


def test_rows_of_zero_weight_or_without_a_label_are_encoded_as_new_rows(table):
    X, y = table[0][["comment", "store"]], table[1]
    encoder = TableEncoder()
    expected = np.vstack([encoder.fit_transform(X[:800], y[:800]), encoder.transform(X[800:])])
    is_training = np.arange(len(y)) < 800
    weighted = TableEncoder().fit_transform(X, y, sample_weight=is_training)
    np.testing.assert_array_equal(weighted, expected)
    unlabeled = TableEncoder().fit_transform(X, np.where(is_training, y, np.nan))
    np.testing.assert_array_equal(unlabeled, expected)


@pytest.mark.parametrize("has_target", [False, True])
def test_without_class_labels_text_is_dropped_and_frequent_levels_are_one_hot(table, has_target):
    X = table[0]
    encoder = TableEncoder().fit(X, X.amount if has_target else None)
    assert "comment" not in encoder.feature_sources_
    assert (encoder.feature_sources_ == "store").sum() == 31


@pytest.mark.parametrize("n_classes", [5, 40])
def test_one_column_of_an_unspaced_script_with_many_classes(n_classes):
    rng = np.random.default_rng(0)
    y = np.arange(800) % n_classes
    characters = rng.integers(100, 400, (800, 8))
    characters[:, 3], characters[:, 4] = y, y + 50
    X = pd.DataFrame({"note": ["".join(chr(0x4E00 + c) for c in row) for row in characters]})
    encoder = TableEncoder()
    classifier = LogisticRegression().fit(encoder.fit_transform(X[:600], y[:600]), y[:600])
    assert get_kinds(encoder) == {"note": ("text", True)}
    assert len(encoder.feature_names_out_) == 1 + min(n_classes, 20)
    assert classifier.score(encoder.transform(X[600:]), y[600:]) > 0.9


def test_text_categories_codes_and_ids_are_told_apart():
    rng = np.random.default_rng(0)
    X, _ = make_table(3000)
    zip_index, age = rng.integers(0, 150, 3000), rng.integers(18, 90, 3000)
    y = rng.logistic(size=3000) < rng.normal(size=150)[zip_index] + (age - 50) / 15
    X = X.assign(zip=10_000 + 37 * zip_index, age=age, token=[f"a{i}-x" for i in range(3000)])
    encoder = TableEncoder().fit(X, y)
    assert get_kinds(encoder) == {
        "comment": ("text", True),
        "store": ("category", True),
        "size": ("category", False),
        "amount": ("number", False),
        "zip": ("number", True),
        "age": ("number", False),
        "token": ("id", False),
    }
    np.testing.assert_array_equal(
        encoder.transform(X[:9].assign(amount=0, zip=X.zip[:9].astype(float).astype(str))),
        encoder.transform(X[:9].assign(amount=0)),
    )
    uses = {column.name: column.use for column in describe_columns(X.assign(y=y), {}, "y")}
    assert "words" in uses["comment"]
    assert "levels" in uses["store"]
    assert "codes" in uses["zip"]


def test_word_contributions_add_up_to_the_score(table):
    X, y = table[0][["comment"]], table[1]
    encoder = TableEncoder()
    encoder.fit_transform(X, y)
    new = pd.DataFrame({"comment": [f"{X.comment[0]} {X.comment[0]}!", None, "unworthy, Superb"]})
    words = encoder.explain_words(new, "comment")["comment (score)"]
    assert words[2, "unworthy"] > 0 > words[2, "superb"]
    fitted = encoder.supervised_
    scores = encoder.transform(new)[:, -1] * fitted.scale[-1] + fitted.center[-1]
    np.testing.assert_allclose(words.groupby("row").sum(), scores[[0, 2]], atol=1e-5)
    with pytest.raises(ValueError, match=r"`column`.*'amount'"):
        encoder.explain_words(new, "amount")


def test_removing_a_columns_part_gives_the_features_of_an_unseen_value(table, model):
    X = table[0][800:]
    features = model.encoder_.transform(X)
    indices, values = model.encoder_.decompose(X)["store"]
    features[:, indices] -= values
    np.testing.assert_allclose(features, model.encoder_.transform(X.assign(store="???")), atol=1e-9)


def test_unseen_level_stays_in_the_training_range_of_nearly_equal_counts():
    X = pd.DataFrame(
        {"site": [f"s{index % 40}" for index in range(2001)], "amount": np.arange(2001) / 7}
    )
    encoder = TableEncoder()
    features = encoder.fit_transform(X, np.arange(2001) % 7 == 0, groups=range(2001))
    assert encoder.feature_names_out_[1] == "site (count)"
    assert encoder.transform(X[:1].assign(site="new"))[0, 1] == features[:, 1].min()


@pytest.mark.parametrize("value", [None, "", "!", "x" * 5000])
def test_degenerate_text_gives_finite_features(table, model, value):
    X = table[0][:60].assign(comment=value)
    assert np.isfinite(model.predict_proba(X[:1])).all()
    X.loc[0, "comment"] = "once"
    assert np.isfinite(TableEncoder({"comment": "text"}).fit_transform(X, table[1][:60])).all()


def test_repeating_id_is_a_category_if_it_predicts_held_out_rows():
    X, y = make_table(3000)
    X = X.rename(columns={"store": "product_id"})
    assert get_kinds(TableEncoder().fit(X, y))["product_id"] == ("category", True)
    assert TableEncoder().fit(X, np.roll(y, 1)).id_columns_ == ["product_id"]
    assert TableEncoder({"product_id": "id"}).fit(X, y).id_columns_ == ["product_id"]


def test_audit_finds_labels_that_contradict_the_text(table):
    X = table[0][:400]
    y = X.comment.str.contains("superb").to_numpy().copy()
    y[:8] = ~y[:8]
    assert set(audit_labels(X, y).suspicion.nlargest(8).index) == set(range(8))


@pytest.mark.parametrize("name", ["auto", "logistic"])
def test_model_file_has_no_words_or_level_names(table, tmp_path, name):
    X, y = table[0][:500], table[1][:500]
    result = marginkit.train_model(marginkit.load_dataset(X.assign(y=y), "y"), name)
    marginkit.save(result.model, tmp_path / "a.model")
    with zipfile.ZipFile(tmp_path / "a.model") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    for word in ("superb", "nworthy", "storename"):
        assert word.encode() not in content
        assert word.encode("utf-32-le") not in content
    proba = marginkit.load(tmp_path / "a.model").predict_proba(table[0][500:])
    np.testing.assert_array_equal(proba, result.model.predict_proba(table[0][500:]))
    assert roc_auc_score(table[1][500:], proba[:, 1]) > 0.8
