"""report.html: one self-contained page about a run."""

from itertools import groupby
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from mfcore.sql import Connection, attached, quoted_text
from mfcore.warehouse import queries
from mfcore.warehouse.runs import History, Run
from mfrec import layout
from mfrec.layout import Row
from mfrec.report import charts

SAMPLE_USERS, SHOWN_ITEMS, TREND_RUNS = 3, 10, 60


def write_report(history: History, run: Run, database: Path, page: Path) -> None:
    """Write the page about this run, whose tables are in the database."""
    training = None if run.kind == "train" else history.get(run.model_run_id)
    scores = (training or run).summary
    trainings = [each for each in history.overview() if each["kind"] == "train" and each["status"] == "published"]
    trends = {
        figure: [each for each in trainings if each[figure] is not None][-TREND_RUNS:] for figure in ("rmse", "ndcg")
    }
    with attached(database) as tables:
        users = [_sample_user(history.connection, tables, user) for user in queries.typical_users(tables, SAMPLE_USERS)]
        poles = queries.select(
            tables,
            """SELECT factor, string_agg(coalesce(title, item_id), ' · ' ORDER BY rank) AS names
            FROM factor_items JOIN (SELECT item_id, title FROM items) USING (item_id)
            WHERE rank <= 5 GROUP BY factor, pole ORDER BY factor, pole""",
        )
    factors = [
        {"factor": factor} | dict(zip(("one end", "the other end"), (end["names"] for end in ends), strict=True))
        for factor, ends in groupby(poles, lambda end: end["factor"])
    ]
    templates = Environment(loader=PackageLoader("mfrec.report", ""), autoescape=True, undefined=StrictUndefined)
    html = templates.get_template("report.html.jinja").render(
        run=run, scores=scores, users=users, factors=factors, trends=trends, layout=layout, charts=charts
    )
    page.write_text(html, "utf-8")


def _sample_user(warehouse: Connection, tables: Connection, user_id: str) -> Row:
    rated = queries.select(
        warehouse,
        f"""SELECT coalesce(title, item_id) AS item, rating, count(*) OVER () AS count
        FROM (SELECT item_id, rating FROM ratings WHERE user_id = {quoted_text(user_id)})
        LEFT JOIN (SELECT item_id, title FROM items) USING (item_id)
        ORDER BY rating DESC NULLS LAST, item_id LIMIT {SHOWN_ITEMS}""",
    )
    return {
        "id": user_id,
        "count": rated[0]["count"] if rated else 0,
        "history": [
            {"item": row["item"], "value": "" if row["rating"] is None else f"{row['rating']:g}"} for row in rated
        ],
        "list": layout.user_list(queries.user_list(tables, user_id)[0][:SHOWN_ITEMS]),
    }
