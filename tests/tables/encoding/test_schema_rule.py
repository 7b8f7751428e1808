"""At prediction, a change of dtype, column order, name type or time zone is harmless or raises."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from marginkit import AutoClassifier, TableEncoder, load_dataset, predict_table, train_model

RNG = np.random.default_rng(0)
FLAGS, CODES = pd.Series(RNG.random(60) < 0.5), pd.Series(RNG.choice([1, 2, 10], 60))
SECONDS = pd.Series(pd.to_timedelta(RNG.integers(0, 86_400, 60), "s"))
TIMES = pd.Timestamp("2024-01-01") + SECONDS * 90
UTC_TIMES = TIMES.dt.tz_localize("UTC")


def convert_dtypes(values, *dtypes):
    return [values, *(values.astype(dtype) for dtype in (*dtypes, "str", "category", object))]


# The columns of one list hold the same values.
EQUIVALENT = {
    "flag": [
        *convert_dtypes(FLAGS, int, float, "boolean", "Int8", "bool[pyarrow]"),
        FLAGS.astype(str).str.upper(),
        FLAGS.astype(float).astype(str),
    ],
    "code": [
        *convert_dtypes(CODES, "float32", "Int64", "int16[pyarrow]"),
        CODES.map("{}.0".format),
    ],
    "duration": [
        *convert_dtypes(SECONDS, "m8[ms]", "duration[us][pyarrow]"),
        (pd.Timestamp(0) + SECONDS).dt.time,
    ],
    "naive": convert_dtypes(TIMES, "M8[s]", "M8[ns]", "timestamp[ms][pyarrow]"),
    "aware": [
        *convert_dtypes(UTC_TIMES, pd.ArrowDtype(pa.timestamp("us", "Asia/Tokyo"))),
        UTC_TIMES.dt.tz_convert("America/Lima"),
        UTC_TIMES.dt.tz_convert("Asia/Kolkata").astype(str),
    ],
}


def make_frame(values):
    return pd.DataFrame({"value": values, "size": np.linspace(0, 1, len(values))})


@pytest.mark.parametrize("name", EQUIVALENT)
def test_every_pair_of_dtypes_gives_the_same_features(name):
    frames = [make_frame(values) for values in EQUIVALENT[name]]
    for training in frames:
        encoder = TableEncoder().fit(training)
        assert encoder.columns_[0].used or training.value.dtype == "category"
        expected = encoder.transform(training)
        for other in [*frames, pl.from_pandas(frames[0])]:
            np.testing.assert_array_equal(encoder.transform(other), expected)
            np.testing.assert_array_equal(encoder.transform(other[:1]), expected[:1])


WORDS = FLAGS.map({True: "yes", False: "no"})
INCOMPATIBLE = [
    *product([UTC_TIMES, UTC_TIMES.astype(str)], [TIMES, TIMES.astype(str)]),
    (SECONDS, SECONDS.astype("int64")),
    (SECONDS, CODES.map("{} kg".format)),
    (TIMES, TIMES.astype("int64")),
    (WORDS, FLAGS),
    (WORDS, FLAGS.astype(int)),
    (WORDS, FLAGS.astype(str)),
    (WORDS, WORDS.str[0]),
]


@pytest.mark.parametrize(("first", "second"), INCOMPATIBLE)
def test_a_changed_meaning_raises_in_both_directions(first, second):
    for training, other in (first, second), (second, first):
        encoder = TableEncoder().fit(make_frame(training))
        with pytest.raises(ValueError, match="Column 'value'"):
            encoder.transform(make_frame(other))


@pytest.mark.parametrize("unseen", [["Q3"], ["Q3"] * 60, ["Q3", "Q4"] * 30, ["7"]])
def test_a_batch_of_new_categories_is_not_a_changed_schema(unseen):
    encoder = TableEncoder().fit({"quarter": ["Q1", "Q2"] * 30})
    assert (encoder.transform({"quarter": unseen}) == 0.5).all()


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_integer_names_match_in_any_order_and_type(order):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)))
    encoder = TableEncoder().fit(frame[order])
    for other in frame, frame[[1, 2, 0]], frame.iloc[:, ::-1], frame[[2, 1, 0]].rename(columns=str):
        np.testing.assert_array_equal(encoder.transform(other), encoder.transform(frame[order]))


def test_models_follow_the_rule():
    frame = make_frame(FLAGS).assign(seen=UTC_TIMES)
    y = (FLAGS ^ (CODES == 1)).to_numpy()
    model = AutoClassifier(n_jobs=1, random_state=0).fit(frame, y)
    changed = frame.astype({"value": int}).iloc[:, ::-1]
    for other in changed, changed.to_dict("list"), changed.to_dict("records"):
        np.testing.assert_array_equal(model.predict_proba(other), model.predict_proba(frame))
        pd.testing.assert_frame_equal(predict_table(model, other), predict_table(model, frame))
    np.testing.assert_allclose(
        model.predict_proba(frame.iloc[0].to_dict()), model.predict_proba(frame)[:1]
    )
    for predict in model.predict, lambda table: predict_table(model, table):
        with pytest.raises(ValueError, match="'seen' had a time zone"):
            predict(frame.assign(seen=TIMES))


def test_predict_table_matches_integer_names():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)))
    model = AutoClassifier(n_jobs=1, random_state=0).fit(frame, frame[0] > 0)
    expected = predict_table(model, frame)
    pd.testing.assert_frame_equal(predict_table(model, frame[[2, 0, 1]]), expected)


def test_files_and_frames_give_the_same_predictions(tmp_path):
    level = np.linspace(0, 3, 60).round(2)
    frame = pd.DataFrame(
        {
            "level": [f"{value:.2f}" if value >= 0.5 else "<0.50" for value in level],
            "dose": level[::-1] ** 2,
            "clock": (pd.Timestamp(0) + SECONDS).dt.strftime("%H:%M:%S"),
            "flag": FLAGS.astype(int),
            "seen": UTC_TIMES,
            "label": np.where(level > 1.5, "high", "low"),
        }
    )
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    model = train_model(load_dataset(path, "label"), "logistic").model
    other = frame.assign(flag=FLAGS, dose=frame.dose.astype(object).mask(level == 0, ">9"))
    other.to_csv(path, index=False)
    pd.testing.assert_frame_equal(predict_table(model, path), predict_table(model, frame))
    frame.assign(seen=TIMES).to_csv(path, index=False)
    with pytest.raises(ValueError, match="'seen' had a time zone"):
        predict_table(model, path)


def test_later_months_are_new_categories_and_not_a_recoding():
    encoder = TableEncoder().fit(pd.DataFrame({"month": ["Jan", "Feb"] * 20}))
    features = encoder.transform(pd.DataFrame({"month": ["Mar", "April"] * 20}))
    assert (features == 0.5).all()
