from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from support import dense

from mfcore import InputError, Ratings, split
from mfcore.data.centring import centre
from mfcore.data.dataset import Dataset
from mfcore.data.histories import latest_entries
from mfcore.data.ids import Ids
from mfcore.data.item_features import item_features
from mfcore.data.split import method_for_lists
from mfcore.data.timeline import DAY


def pairs(ratings):
    return set(ratings.to_frame().select("user_id", "item_id").rows())


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(["7", "007", "é", ""]), st.integers(-1, 2), st.integers(-2, 2), st.integers(0, 2)),
        min_size=1,
    )
)
def test_a_pair_keeps_its_latest_then_highest_rating_and_weights_add_up(rows):
    by_pair = {}
    for user, item, value, time in rows:
        by_pair.setdefault((user, item), []).append((time, value))
    columns = list(zip(*rows, strict=True))
    latest = [(*pair, *max(events)[::-1]) for pair, events in sorted(by_pair.items())]
    summed = [(*pair, sum(v for _, v in events), max(events)[0]) for pair, events in sorted(by_pair.items())]
    assert Ratings.from_arrays(*columns).to_frame().rows() == latest
    assert Ratings.from_arrays(*columns, implicit=True).to_frame().rows() == summed


def test_every_constructor_keeps_a_zero_rating():
    columns = {"user_id": [0, 0, 2], "item_id": [1, 3, 1], "rating": [0.0, 4.5, -1.0]}
    matrix = scipy.sparse.csr_array((columns["rating"], (columns["user_id"], columns["item_id"])))
    for ratings in (
        Ratings.from_sparse(matrix),
        *(Ratings.from_frame(kind(columns)) for kind in (pl.DataFrame, pd.DataFrame)),
    ):
        assert ratings.to_frame().to_dict(as_series=False) == columns


def test_pandas_text_ids_and_datetimes():
    frame = pd.DataFrame({"user_id": ["a", "a"], "item_id": ["x", "x"], "rating": [5, 1]})
    frame["at"] = pd.to_datetime([datetime(1970, 1, 2), datetime(1970, 1, 3)]).as_unit("ns")
    assert Ratings.from_frame(frame, time="at").to_frame().rows() == [("a", "x", 1, 2 * DAY)]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (([], [], []), "no ratings"),
        (([1, 2], [1], [3, 4]), "equally long"),
        (([1, None], [1, 2], [3, 4]), "position 1 is missing"),
        (([1, 2], [1, 2], [3, np.nan]), "position 1 is not a finite"),
        (([1], [1], ["good"]), "must be numbers"),
    ],
)
def test_bad_arrays_name_the_cause(columns, cause):
    with pytest.raises(InputError, match=cause):
        Ratings.from_arrays(*columns)


def test_a_pair_keeps_its_side_as_the_data_grows(films, ratings):
    whole, part = split(ratings), split(Ratings.from_frame(films[0].sample(fraction=0.5, seed=1)))
    assert pairs(part.validation) < pairs(whole.validation) and pairs(part.train) < pairs(whole.train)
    assert len(whole.validation) / len(ratings) == pytest.approx(0.1, abs=0.015)
    assert len(pairs(split(ratings, seed=1).validation) & pairs(whole.validation)) < 0.2 * len(whole.validation)


def test_splits_by_time(ratings):
    cut = split(ratings, "time", 0.2)
    assert cut.train.times.max() < cut.validation.times.min()
    assert len(cut.validation) / len(ratings) == pytest.approx(0.2, abs=0.001)
    latest = split(ratings, "user_latest")
    kept = latest.train.to_frame().group_by("user_id").agg(pl.max("time"))
    held = latest.validation.to_frame().group_by("user_id").agg(first=pl.min("time"))
    assert len(kept.join(held, on="user_id").filter(pl.col("time") <= pl.col("first"))) == len(ratings.users)
    with pytest.raises(InputError, match="needs timestamps"):
        split(Ratings.from_arrays([1, 2], [1, 2], [3, 4]), "time")


def test_a_repeat_purchase_is_on_both_sides_of_a_time_cut():
    bought = Ratings.from_arrays([1] * 10, ["tea"] * 10, [2] * 10, range(10), implicit=True)
    sides = split(bought)
    assert (sides.method, sides.train.values.tolist(), sides.validation.values.tolist()) == ("time", [18], [2])


@pytest.mark.parametrize("kind", ["global", "user", "baseline", "none"])
def test_centring_adds_back_exactly(ratings, kind):
    centred = centre(ratings, kind)
    values = dense(centred.by_user, np.nan)
    restored = centred.offset + centred.user_shift[:, None] + centred.item_shift + centred.spread * values
    assert np.allclose(restored, dense(ratings.by_user, np.nan), atol=1e-5, equal_nan=True)
    assert (abs(np.nanmean(values)) < 0.01) == (kind != "none")
    assert np.allclose(np.nanmean(values, axis=1), 0, atol=1e-5) == (kind == "user")


def test_weights_are_damped_returns_net_out_and_popularity_counts_users():
    events = [("a", "x", 1), ("b", "x", 1), ("a", "y", 1e9), ("c", "z", 3), ("c", "z", -3)]
    picks = Dataset(Ratings.from_arrays(*zip(*events, strict=True), implicit=True)).picks
    assert dense(picks).tolist() == [[1, 4, 0], [1, 0, 0], [0, 0, 0]]
    assert picks.column_counts.tolist() == [2, 1, 0]


def test_lists_are_judged_by_one_cut_then_by_each_users_latest_then_at_random(films):
    def method(time):
        return method_for_lists(Ratings.from_frame(films[0].with_columns(at=time), time="at"), 0.05)

    assert method(pl.col("timestamp")) == "time"
    assert method(pl.col("user_id") * 1e8 + pl.col("timestamp")) == "user_latest"  # Each user comes and goes.
    assert method(pl.col("user_id")) == method(pl.lit(5)) == "random"


def test_a_users_latest_are_held_back_by_whole_moments():
    ratings = Ratings.from_arrays(list("aaaaabb"), list("vwxyzvw"), None, [1, 2, 3, 3, 3, 7, 7])
    assert pairs(split(ratings, "user_latest").validation) == {("a", "x"), ("a", "y"), ("a", "z")}


def test_a_bot_decides_neither_the_cut_nor_the_present(films):
    events = films[0].select("user_id", "item_id", "timestamp")
    late = events["timestamp"].max() + 300 * 86_400
    bot = pl.DataFrame({"user_id": 0, "item_id": np.arange(6000), "timestamp": late})
    clean, spoilt = (
        Ratings.from_frame(frame, rating=None, time="timestamp")
        for frame in (events, pl.concat([events, bot], how="vertical_relaxed"))
    )
    cuts = [split(ratings, "time").train.times.max() for ratings in (clean, spoilt)]
    assert abs(cuts[0] - cuts[1]) < 4 * DAY
    assert abs(Dataset(clean).norms.now - Dataset(spoilt).norms.now) < DAY


def test_a_long_history_keeps_its_latest_items():
    rows = Ratings.from_arrays([1] * 6 + [2], [1, 2, 3, 4, 5, 6, 1], None, [9, 1, 5, 5, 5, 8, 0]).by_user
    kept = latest_entries(rows, 3)
    assert kept.counts.tolist() == [3, 1] and sorted(kept.times) == [0, 5, 8, 9]


def test_the_latest_items_are_the_same_when_chosen_in_parts(ratings, monkeypatch):
    whole = latest_entries(ratings.by_user, 30)
    monkeypatch.setattr("mfcore.data.histories.ENTRIES_AT_ONCE", 50)
    in_parts = latest_entries(ratings.by_user, 30)
    assert whole.size < len(ratings) and all(map(np.array_equal, whole.arrays, in_parts.arrays))


def test_as_of_and_after_part_the_events():
    dataset = Dataset(Ratings.from_arrays([1] * 4, ["tea"] * 4, [1, 2, 4, 8], [1, 2, 3, np.nan], implicit=True))
    assert [part.ratings.values.tolist() for part in (dataset.as_of(1), dataset.after(1), dataset.after(1, 2))] == [
        [9],
        [6],
        [2],
    ]


def test_item_features_come_from_words_and_categories_in_any_script():
    catalogue = pl.DataFrame(
        {
            "item_id": list("abcdef"),
            "title": ["Red CLOCK", "blue clock", "東京物語", "東京の女", "Spoon", "Fork"],
            "genres": ["x|y", "x", "x", "x", "x|y", "x"],
            "price": ["$1.99", "$2", "$1.99", "$2", "$3", "$1.99"],
            "stock": [1, 2, 1, 2, 2, 1],
            "picture": [f"https://example.com/{name}.jpg" for name in "pqpqqp"],
        }
    )
    items = Ids(catalogue["item_id"])

    def alike(**options):
        features = dense(item_features(catalogue, items, **options))
        return {"abcdef"[i] + "abcdef"[j] for i, j in zip(*np.nonzero(np.triu(features @ features.T, 1)), strict=True)}

    assert alike() == {"ab", "cd", "ae"} and alike(columns=["genres"]) == {"ae"}
    with pytest.raises(InputError, match="no column 'genre'"):
        alike(columns=["genre"])
