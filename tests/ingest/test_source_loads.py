"""Loads are incremental, atomic and idempotent."""

import os
import shutil
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ingest_helpers import HEADER, Site, csv, rows

from mfcore.errors import InputError
from mfcore.sources.settings import SourceSettings
from mfcore.warehouse.ingest import read_stored
from mfcore.warehouse.keys import delete_users, is_not_forgotten

ROWS = rows(40)
TIMED = HEADER + ",timestamp"
EVENT = st.tuples(st.sampled_from("ab"), st.sampled_from("xy"), st.integers(0, 5), st.sampled_from(["", 1, 2]))


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(EVENT, min_size=1, max_size=8), min_size=1, max_size=3), st.booleans())
def test_ratings_match_the_view_whatever_the_row_order(tmp_path_factory, files, implicit):
    keys = set()
    for step in (1, -1):
        site = Site(tmp_path_factory.mktemp("order"))
        paths = [site.write(csv(events[::step], TIMED), f"{n}.csv") for n, events in enumerate(files)]
        paths.append(site.write(csv(ROWS)))
        loaded, again = (site.load(*paths, unrated=0, implicit=implicit) for _ in range(2))
        assert loaded.dataset.ratings.to_frame()[:, :3].rows() == site.ratings()
        assert (again.added, again.removed) == (0, 0)
        keys |= {loaded.ratings_key, again.ratings_key}
    assert len(keys) == 1


def test_the_latest_rating_wins(site):
    first = [("a", "time", 1, 9), ("a", "load", 5, 5), ("a", "tie", 2, 5), ("a", "tie", 3, 5), ("a", "seen", 4, 1)]
    site.load(site.write(csv(ROWS)), site.write(csv(first, TIMED), "b.csv"))
    later = site.write(csv([("a", "time", 5, 8), ("a", "load", 2, 5), ("a", "seen", 0, 9)], TIMED), "a.csv")
    expected = [("a", "load", 2), ("a", "seen", 4), ("a", "tie", 3), ("a", "time", 1)]
    assert site.load(later, unrated=0).dataset.ratings.to_frame()[-4:, :3].rows() == site.ratings()[-4:] == expected


def test_a_changed_file_mirrors_deletions_though_a_copy_was_loaded(site):
    site.load(site.write(csv(ROWS)), site.write(csv(ROWS[::-1]), "copy.csv"))
    tonight = [*ROWS[4:], ("new", "101", 2.0)]
    loaded = site.load(site.write(csv(tonight)))
    assert (loaded.added, loaded.removed, site.ratings()) == (1, 4, sorted(tonight))
    assert "1" not in loaded.dataset.ratings.users.values


@pytest.mark.parametrize("content", [csv(ROWS[:15]), csv(rows(40, first_user=50)), csv(ROWS)[:-40]])
def test_a_cut_file_or_a_delta_is_refused(site, content):
    site.load(site.write(csv(ROWS)))
    assert "--changed-source append" in site.refusal(site.write(content))
    assert "--changed-source append" in site.refusal(site.write(content), where="true")
    assert site.ratings() == sorted(ROWS)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows that a file is open for writing")
def test_a_file_that_is_still_open_is_refused(site):
    path = site.write(csv(ROWS))
    site.load(path)
    with path.open("w") as export:
        export.write(csv(ROWS[5:]))
        export.flush()
        assert "still being written" in site.refusal(path)
    assert site.load(path).removed == 5


def test_append_and_replace(site):
    def plays(days):
        return site.write(csv([(u, i, 1, day) for day in days for u, i, _ in ROWS], TIMED))

    def load(days, mode):
        return set(site.load(plays(days), implicit=True, changed_source=mode).dataset.ratings.values)

    assert load([1], "mirror") == {1}
    assert "--changed-source" in site.refusal(plays([2]), implicit=True)
    assert load([2], "append") == load([2], "append") == load([1], "append") == {2}
    assert load([2, 3], "append") == {3}
    assert load([3, 4], "append") == {4}
    assert load([9], "replace") == {1}


def test_a_new_way_of_reading_leaves_no_stale_rows(site):
    path = site.write(csv(ROWS))
    site.load(path)
    site.load(path, where="user_id <= 3")
    assert site.ratings() == sorted(ROWS[:12])
    site.load(path, user_column=2, item_column=1)
    assert site.ratings() == sorted((item, user, value) for user, item, value in ROWS)
    assert site.load(path, implicit=True).dataset.ratings.implicit


def test_ratings_and_implicit_events_do_not_mix(site):
    site.load(site.write(csv(ROWS)))
    assert "cannot be mixed" in site.refusal(site.write("user,item\n1,2\n", "clicks.csv"))


def test_files_that_have_gone(site):
    kept, gone = site.write(csv(ROWS[:20])), site.write(csv(ROWS[20:]), "old.csv")
    site.load(kept, gone)
    gone.unlink()
    assert any("Gone" in note and "old.csv" in note for note in site.load(kept).notes)
    assert site.ratings() == sorted(ROWS)
    assert site.load(kept, missing_source="drop").removed == 20


def test_moved_and_renamed_files_stay_the_same_source(tmp_path):
    before, after = Site(tmp_path / "before"), Site(tmp_path / "after")
    before.load(before.write(csv(ROWS)), implicit=True)
    before.close()
    shutil.move(before.folder, after.folder)
    after.load(after.write(csv(ROWS[1:])), implicit=True)
    after.load((after.folder / "ratings.csv").rename(after.folder / "renamed.csv"), implicit=True)
    after.load(after.write(csv(ROWS[2:]), "renamed.csv"), implicit=True)
    assert after.ratings() == sorted(ROWS[2:])


def test_a_refusal_at_the_last_moment_changes_nothing(site):
    def refuse(ratings):
        raise InputError(f"{len(ratings)} ratings")

    first = site.load()
    items = site.write("id,title\n101,A\n102,B\n", "items.csv")
    assert site.refusal(site.write(csv(ROWS)), items=items, accept=refuse) == "40 ratings"
    with site.connection() as connection:
        now = read_stored(connection, SourceSettings())
    assert (now.is_sample, now.ratings_key, now.items_key) == (True, first.ratings_key, first.items_key)


def test_real_data_removes_the_sample(site):
    assert site.load().is_sample
    assert not site.load(frames={"mine": pl.DataFrame(ROWS, HEADER.split(","), orient="row")}).is_sample
    assert (site.ratings(), site.sql("FROM items")) == (sorted(ROWS), [])


def test_an_old_export_fails(site):
    path = site.write(csv(ROWS))
    assert site.load(path, max_source_age_hours=1).added == 40
    os.utime(path, (0, 0))
    assert "--max-source-age-hours" in site.refusal(path, max_source_age_hours=1)


def test_a_forgotten_user_never_returns(site):
    theirs = [("secret", item, 3) for item in range(200)] + [("secret", 1, "bad"), ("secret;1;3",)]
    path = site.write(csv(ROWS + theirs))
    first = site.load(path)
    with site.connection() as connection:
        assert delete_users(connection, ["secret", "nobody"]) == 200
        assert is_not_forgotten(connection, pl.Series(["1", "secret"])).to_list() == [True, False]
        assert read_stored(connection, SourceSettings()).ratings_key != first.ratings_key
    site.load(path, site.write(csv(theirs[:5]), "other.csv"))
    site.load(site.write(csv(theirs + ROWS[1:])), max_rejected=0.1)
    assert site.ratings() == sorted(ROWS[1:])
    for (table,) in site.sql("SHOW TABLES"):
        assert "secret" not in str(site.sql(f"FROM {table}"))


def test_the_settings_import_nothing_heavy():
    code = "import sys, mfcore.sources.settings; print({'polars', 'duckdb', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
