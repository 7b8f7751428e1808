import numpy as np
import pandas as pd

from marginkit import load_dataset


def test_date_objects_order_the_rows_as_timestamps_do():
    days = pd.Series(pd.date_range("2024-01-01", periods=40)).sample(frac=1, random_state=0)
    frame = pd.DataFrame({"day": days, "x": np.sin(np.arange(40)), "y": np.arange(40) % 2})
    expected = load_dataset(frame, "y", time="day").times
    actual = load_dataset(frame.assign(day=days.dt.date), "y", time="day").times
    assert actual.tolist() == expected.tolist()
