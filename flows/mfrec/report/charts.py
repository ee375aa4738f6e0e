"""Charts as SVG images in data: addresses, which both the report and the Prefect UI can show."""

from base64 import b64encode
from typing import Any

import pygal
from pygal.style import Style

from mfrec.layout import Row

_FONT_SIZES = {f"{part}_font_size": 14 for part in ("label", "major_label", "legend", "title")}
_STYLE = Style(
    background="white",
    plot_background="white",
    font_family="system-ui, sans-serif",
    colors=("#2563eb", "#ea580c", "#16a34a", "#9333ea", "#0891b2", "#db2777", "#65a30d", "#78716c", "#ca8a04"),
    opacity=0.9,
    guide_stroke_color="#e5e7eb",
    major_guide_stroke_color="#e5e7eb",
    **_FONT_SIZES,
)
MOST_POINTS = 100


def _image(kind: Any, series: dict[str, list], **options: Any) -> str:
    layout = {"width": 640, "height": 340, "legend_at_bottom": True, "legend_at_bottom_columns": 3, "max_scale": 8}
    chart = kind(
        style=_STYLE, js=[], show_legend=len(series) > 1, truncate_legend=-1, truncate_label=-1, **layout | options
    )
    for name, values in series.items():
        chart.add(name, values, stroke_style={"width": 2})
    return "data:image/svg+xml;base64," + b64encode(chart.render()).decode()


def learning_curves(rows: list[Row]) -> str:
    curves: dict[str, list] = {}
    for row in rows:
        curves.setdefault(row["model"], []).append((row["round"], row["validation_rmse"]))
    thinned = {model: points[:: len(points) // MOST_POINTS + 1] for model, points in curves.items()}
    return _image(pygal.XY, thinned, x_title="round", y_title="validation RMSE", dots_size=2)


def error_by_activity(rows: list[Row], winner: str) -> str:
    series = {winner: [row["rmse"] for row in rows], "baseline": [row["baseline_rmse"] for row in rows]}
    labels = [f"{row['min_user_ratings']}+" if row["min_user_ratings"] else "0" for row in rows]
    return _image(
        pygal.Bar, series, x_labels=labels, x_title="the user's training ratings", y_title="RMSE", margin_bottom=40
    )


def list_quality(rows: list[Row]) -> str:
    series = {"NDCG": [row["ndcg"] for row in reversed(rows)]}
    return _image(
        pygal.HorizontalBar, series, x_labels=[row["model"] for row in reversed(rows)], x_title="NDCG", max_scale=5
    )


def trend(runs: list[Row], figure: str) -> str:
    values = [run[figure] for run in runs]
    span = (0.95 * min(values), 1.05 * max(values) or 1)
    labels = {
        "x_labels": [str(run["run_id"]) for run in runs],
        "x_labels_major_count": 10,
        "show_minor_x_labels": False,
    }
    return _image(pygal.Line, {figure: values}, x_title="run", y_title=figure.upper(), range=span, height=260, **labels)
