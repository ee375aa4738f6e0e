"""An event counts once however many files hold it, and losses are refused."""

import shutil

import polars as pl
import pytest
from ingest_helpers import HEADER, csv, rows

ROWS = rows(40)
TIMED = "user_id,item_id,quantity,timestamp"


def orders(days):
    """Each day has one order line twice over."""
    return [(user, item, 1, 1_700_000_000 + 86_400 * day) for day in days for user, item, _ in [*ROWS, ROWS[0]]]


def total(site, loaded):
    [(in_view,)] = site.sql("SELECT sum(rating) FROM ratings")
    assert in_view == loaded.dataset.ratings.values.sum()
    return in_view


def test_a_rolling_export_under_dated_names(site):
    for day in range(3):
        site.write(csv(orders(range(day, day + 3)), TIMED), f"exports/{day}.csv")
        loaded = site.load(site.folder / "exports", implicit=True)
    assert (total(site, loaded), loaded.added) == (5 * 41, 41)
    assert "82 already loaded" in loaded.notes[-1]
    (site.folder / "exports/2.csv").unlink()  # What it superseded counts again.
    loaded = site.load(site.folder / "exports", implicit=True, missing_source="drop")
    assert (total(site, loaded), loaded.removed) == (4 * 41, 41)


def test_a_link_to_the_latest_export(site):
    link = site.folder / "latest.csv"
    for days in (1, 2):
        link.unlink(missing_ok=True)
        link.symlink_to(site.write(csv(orders(range(days)), TIMED), f"{days}.csv"))
        loaded = site.load(link, implicit=True)
    assert total(site, loaded) == 2 * 41


def rewritten(site, table, header, parts):
    shutil.rmtree(site.folder / "parts", ignore_errors=True)
    for part in range(parts):
        site.write(csv([row for row in table if int(row[0]) % parts == part], header), f"parts/{parts}-{part}.csv")
    return site.folder / "parts"


def test_a_folder_that_is_rewritten_with_new_names(site):
    site.load(rewritten(site, orders([0]), TIMED, 2), implicit=True)
    assert total(site, site.load(rewritten(site, orders([0, 1]), TIMED, 3), implicit=True)) == 2 * 41


def test_without_times_a_plain_overlap_is_asked_about(site):
    clicks = [row[:2] for row in ROWS]
    site.load(rewritten(site, clicks, "user,item", 2))
    folder = rewritten(site, clicks, "user,item", 5)
    assert "--overlap" in site.refusal(folder)
    assert total(site, site.load(folder, missing_source="drop")) == 40
    again = site.write(csv([*clicks, (1, 1)], "user,item"))
    assert total(site, site.load(again, overlap="add")) == 81
    assert total(site, site.load(again, overlap="merge")) == 41


def test_days_without_times_that_share_a_few_rows_add_up(site):
    clicks = [row[:2] for row in rows(80)]
    days = [site.write(csv(part, "user,item"), f"{n}.csv") for n, part in enumerate((clicks[:45], clicks[33:]))]
    assert total(site, site.load(*days)) == 92


def test_an_appended_rolling_export_stores_each_event_once(site):
    for day in range(3):
        site.load(site.write(csv(orders(range(day, day + 3)), TIMED)), implicit=True, changed_source="append")
    assert site.sql("SELECT count(*) FROM keyed_events") == site.sql("SELECT count(*) FROM events") == [(5 * 41,)]


def test_losses_cannot_creep(site):
    site.load(site.write(csv(ROWS)))
    site.load(site.write(csv(ROWS[5:])))
    path = site.write(csv(ROWS[10:]))
    assert "only 30 of the 40" in site.refusal(path)
    assert site.load(path, changed_source="replace").removed == 5
    assert site.load(site.write(csv(ROWS[12:]))).removed == 2


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, pl.DataFrame.write_parquet])
def test_the_start_of_the_last_version_is_refused(site, write):
    frame, path = pl.DataFrame(ROWS[::-1], HEADER.split(","), orient="row"), site.folder / "export"
    write(frame, path)
    site.load(path)
    write(frame.head(38), path)
    assert "cut short" in site.refusal(path)


def test_an_items_file_that_has_lost_rows_is_refused(site):
    def items(numbers):
        return site.write(csv([(number, f"Thing {number}") for number in numbers], "id,title"), "items.csv")

    site.load(site.write(csv(ROWS)), items=items(range(120, 100, -1)))
    assert "--changed-items replace" in site.refusal(items=items(range(120, 101, -1)))
    site.load(items=items(range(117, 100, -1)))
    assert "14 items, and there were 20" in site.refusal(items=items(range(114, 100, -1)))
    assert len(site.load(items=items(range(114, 100, -1)), changed_items="replace").dataset.catalogue) == 14
