import io
import itertools
import re
import shutil
import subprocess
import warnings

import numpy as np
import pytest
from matplotlib.colors import to_rgb

from kmeans_spark.features.table import ArrayTable
from kmeans_spark.report.picture import COLORS

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISIONS = {
    "usual": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]])


def test_two_features_are_drawn_as_they_are_with_the_centers_marked(report, shops):
    del shops["city"]
    plain, colored = report(shops, k=2, scale="standard").plot().axes
    assert (colored.get_xlabel(), colored.get_ylabel()) == ("income", "spend")
    dots, *_, rings = colored.collections
    rows = set(zip(shops["income"], shops["spend"], strict=True))
    assert set(map(tuple, dots.get_offsets().tolist())) == rows
    assert np.allclose(rings.get_offsets(), [[10, 8], [50, 2]], atol=0.01)
    assert len(np.unique(dots.get_facecolors(), axis=0)) == 2
    assert len(plain.collections[0].get_facecolors()) == 1


def test_one_feature_is_a_histogram_of_all_rows(report):
    plain, _ = report({"x": [1.0] * 50 + [2.0] * 20 + [4.0] * 5}, k=2).plot().axes
    assert plain.patches[0].get_data().values.tolist() == pytest.approx([50, 20, 0, 5])


def test_a_projection_states_its_explained_variance(report, rng):
    numbers = rng.normal(size=(500, 40)) * 0.8 ** np.arange(40) + 1e9
    axes = report(ArrayTable("x", numbers), k=3).plot().axes[1]
    variances = np.linalg.svd(numbers - numbers.mean(axis=0))[1] ** 2
    stated = [re.search(r"(\d+)%", text)[1] for text in (axes.get_xlabel(), axes.get_ylabel())]
    assert stated == [f"{100 * share:.0f}" for share in variances[:2] / variances.sum()]


def test_the_rings_of_close_centers_do_not_hide_each_other(report):
    axes = report({"x": [0, 0.01, 100], "y": [0, 0.01, 100]}, k=3).plot().axes[1]
    places = axes.transData.transform(axes.collections[-1].get_offsets())
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(places, 2)) > 25


def test_dollar_signs_are_not_read_as_mathematics(report):
    made = report({r"$\nonsense{$": [1.0, 2, 9], "$x$": [1.0, 2, 8]}, k=2)
    assert made.png().startswith(b"\x89PNG")
    assert made.plot().axes[1].get_ylabel() == "$x$"


def test_a_cluster_name_stays_text_in_the_legend(report):
    made = report({"x": [1.0, 2, 3, 9]}, k=2, cluster_names=[r"=$\nonsense{$"])
    assert made.png().startswith(b"\x89PNG")
    assert r"=$\nonsense{$ · low x" in [text.get_text() for text in made.plot().texts]


def test_a_compressed_axis_is_labelled_in_the_tables_units(report, rng):
    spend = np.sort(rng.lognormal(5, 1.2, 500))
    axes = report({"spend": spend, "age": rng.normal(size=500)}, k=3).plot().axes[1]
    drawn = np.sort(axes.collections[0].get_offsets()[:, 0])
    values = [float(label.get_text().replace(",", "")) for label in axes.get_xticklabels()]
    assert len(values) > 4
    assert np.interp(values[1:-1], spend, drawn) == pytest.approx(axes.get_xticks()[1:-1], abs=0.01)


def test_chinese_names_are_drawn_with_a_font_that_has_them(report):
    if not (shutil.which("fc-list") and subprocess.check_output(["fc-list", ":lang=zh"])):
        pytest.skip("this machine has no Chinese font")
    figure = report({"年收入": [1.0, 2, 9], "消费": [1.0, 2, 8]}, k=2).plot()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig(io.BytesIO())
    assert [str(warning.message) for warning in caught] == []


@pytest.mark.parametrize("vision", VISIONS)
def test_every_two_colors_differ_for_color_blind_readers(vision):
    linear = np.array([to_rgb(color) for color in COLORS]) ** 2.2
    x, y, z = np.cbrt(TO_XYZ @ np.clip(VISIONS[vision] @ linear.T, 0, 1))
    lab = np.column_stack([116 * y, 500 * (x - y), 200 * (y - z)])
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(lab, 2)) > 12
