import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

SECTIONS = ["Scores", "Curves", "Confusion matrix", "Columns that mattered", "Suspect rows"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.html = path.read_text(encoding="utf-8")
        self.feed(self.html.partition("</style>")[2])

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, text):
        self.texts += [text.strip()] * bool(text.strip())


@pytest.fixture
def report(fit_table, tmp_path):
    def make_report(table, *options):
        result = fit_table(table, "--report", tmp_path / "r.html", "--json", *options).json
        return result, Page(tmp_path / "r.html")

    return make_report


def test_the_verdict_comes_first_and_the_figures_are_the_commands(report, customers):
    result, page = report(customers())
    assert result["verdict"].startswith(page.texts[1])
    assert [text for text in page.texts if text in SECTIONS] == SECTIONS
    assert f"{result['scores']['roc_auc']['value']:.3f}" in page.texts
    assert re.findall(r"<b>(\d+)</b>", page.html) == list(map(str, np.ravel(result["confusion"])))
    assert page.tags.count("svg") == 4
    assert any(re.fullmatch(r"00\d{3}", text) for text in page.texts)  # a flagged row's id
    assert not page.attributes & {"src", "href"}
    assert "url(" not in page.html


def test_the_drawn_roc_curve_has_the_reported_area(report, customers):
    result, page = report(customers())
    polyline = re.search(r'aria-label="ROC curve".*?"hue0" points="(.*?)"', page.html, re.S)[1]
    x, y = np.array([point.split(",") for point in polyline.split()], dtype=float).T
    area = np.trapezoid(250 - y, x) / 240**2
    assert area == pytest.approx(result["scores"]["roc_auc"]["value"], abs=0.005)


def test_the_users_text_stays_text(report, customers):
    table = customers().replace({"yes": "<script>"})
    table = table.rename(columns={"fee": "<img>", "churn": "{{ 6 * 7 }}</title>"})
    page = report(table.assign(customer_id="<u>" + table["customer_id"]), "--folds", 2)[1]
    assert not {"script", "img", "u"} & set(page.tags)
    assert {"<script>", "<img>", "Predicting {{ 6 * 7 }}</title> in table.csv"} <= set(page.texts)


def test_many_classes_get_the_most_frequent_errors_and_six_curves(report):
    labels = np.arange(130) % 13
    x = labels + np.random.default_rng(0).normal(size=130)
    page = report(pd.DataFrame({"x": x, "y": labels}), "--folds", 2, "--model", "gabriel")[1]
    assert "most frequent errors" in page.html
    assert page.html.count('<polyline class="hue') == 3 * 6 + 1  # and the cumulative gains


def test_an_untested_model_is_reported_as_untested(report, customers):
    page = report(customers(), "--folds", 0)[1]
    assert page.texts[1].startswith("The model was not tested")
    assert [text for text in page.texts if text in SECTIONS] == SECTIONS[3:]
