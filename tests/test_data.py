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
from mfcore.data.signal import DAY, Signal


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
    signal = Signal(Ratings.from_arrays(*zip(*events, strict=True), implicit=True))
    assert dense(signal.by_user).tolist() == [[1, 4, 0], [1, 0, 0], [0, 0, 0]]
    assert signal.popularity().tolist() == [2, 1, 0]
