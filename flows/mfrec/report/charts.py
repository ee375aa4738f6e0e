"""Charts as SVG images in data: addresses, which both the report and the Prefect UI can show."""

from base64 import b64encode
from typing import Any

import pygal
from pygal.style import Style

from mfrec.layout import Row

# An image's text shrinks with it, so each is drawn as narrow as a phone.
WIDTH, HEIGHT, FONT_SIZE = 380, 270, 14
MOST_POINTS, MOST_LABELS = 100, 5
_COLOURS = ("#2563eb", "#ea580c", "#16a34a", "#9333ea", "#0891b2", "#db2777", "#65a30d", "#78716c", "#ca8a04")
_LISTS_AND_FLOOR = ("#2563eb", "#9ca3af")


def _image(kind: Any, series: dict[str, list], colours: tuple[str, ...] = _COLOURS, **options: Any) -> str:
    style = Style(
        background="white",
        plot_background="white",
        font_family="system-ui, sans-serif",
        colors=colours,
        opacity=0.9,
        guide_stroke_color="#e5e7eb",
        major_guide_stroke_color="#e5e7eb",
        **{f"{part}_font_size": FONT_SIZE for part in ("label", "major_label", "legend", "title")},
    )
    legend = {"show_legend": len(series) > 1, "legend_at_bottom": True, "legend_at_bottom_columns": 2}
    size = {"width": WIDTH, "height": HEIGHT + 20 * (len(series) // 2), "margin": 8, "margin_right": 20, "max_scale": 5}
    # Pygal leaves no room for a legend's last row unless it is full.
    size["margin_bottom"] = 40 if len(series) > 1 and len(series) % 2 else 16
    chart = kind(style=style, js=[], truncate_legend=-1, truncate_label=-1, **legend | size | options)
    for name, values in series.items():
        chart.add(name, values, stroke_style={"width": 2})
    return "data:image/svg+xml;base64," + b64encode(chart.render()).decode()


def _few_labels(labels: list[Any], most: int = MOST_LABELS) -> dict[str, Any]:
    return {"x_labels": list(map(str, labels)), "x_labels_major_count": most, "show_minor_x_labels": False}


def learning_curves(rows: list[Row]) -> str:
    curves: dict[str, list] = {}
    for row in rows:
        curves.setdefault(row["model"], []).append((row["round"], row["validation_rmse"]))
    thinned = {model: points[:: len(points) // MOST_POINTS + 1] for model, points in curves.items()}
    return _image(pygal.XY, thinned, x_title="round", y_title="validation RMSE", dots_size=2)


def error_by_activity(rows: list[Row], winner: str) -> str:
    series = {winner: [row["rmse"] for row in rows], "baseline": [row["baseline_rmse"] for row in rows]}
    labels = [f"{row['min_user_ratings']}+" if row["min_user_ratings"] else "0" for row in rows]
    return _image(pygal.Bar, series, _LISTS_AND_FLOOR, x_labels=labels, x_title="the user's ratings", y_title="RMSE")


def trend(points: list[tuple[int, float]], figure: str) -> str:
    """Draw one figure over the runs, from pairs of a run's number and its value."""
    runs, values = map(list, zip(*points, strict=True))
    span = (0.95 * min(values), 1.05 * max(values) or 1)
    return _image(pygal.Line, {figure: values}, x_title="run", y_title=figure, range=span, **_few_labels(runs))


def live_trend(pools: list[Row]) -> str:
    series = {"the lists": [pool["hit_rate"] for pool in pools], "floor": [pool["floor_hit_rate"] for pool in pools]}
    return _image(
        pygal.Line,
        series,
        _LISTS_AND_FLOOR,
        x_title="up to run",
        y_title="hit rate",
        range=(0, 1.1 * max(map(max, series.values())) or 1),
        value_formatter=lambda rate: f"{100 * rate:.3g}%",
        **_few_labels([pool["judged_in_run_id"] for pool in pools]),
    )
