"""A generated shop of any size: events with order, trends and repeats, and a catalogue that describes its items.

Item number i is of category i % CATEGORIES, and the items of a category come out in the order of their numbers.
"""

from itertools import product

import numpy as np
import polars as pl

from mfcore.data.sample import START_OF_2024, YEAR

CATEGORIES, BRANDS, SEQUELS = 20, 50, 3
# The chances that an event starts a visit, and that a pick is of each kind.
NEW_VISIT, FAVOURITE_CATEGORY, NEW_RELEASE, SEQUEL, REPEAT = 0.3, 0.6, 0.4, 0.5, 0.2
SECONDS_BETWEEN_EVENTS = 20
SYLLABLES = [consonant + vowel for consonant, vowel in product("bdklmnrstv", "aio")]
WORDS = pl.Series(["".join(syllables) for syllables in product(SYLLABLES, repeat=3)])


def history_lengths(events, users, seed=0):
    """Log-normal numbers of events that add up to this many."""
    random = np.random.default_rng(seed)
    activity = random.lognormal(0, 1, users)
    return random.multinomial(events, activity / activity.sum())


def events(lengths, items, seed=0):
    """user_id, item_id and timestamp over one year, in the order of time, with `lengths[u]` events of user u."""
    random = np.random.default_rng([seed, 1])
    user = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    place_in_history = np.arange(len(user)) - (np.cumsum(lengths) - lengths)[user]

    starts_visit = (place_in_history == 0) | (random.random(len(user)) < NEW_VISIT)
    first_events, visit = np.flatnonzero(starts_visit), np.cumsum(starts_visit) - 1
    # One sort puts each user's visits in order, as the user is the whole part and the time the fraction.
    share_of_year = (np.sort(user[first_events] + random.random(len(first_events))) % 1)[visit]
    place_in_visit = np.arange(len(user)) - first_events[visit]
    seconds = START_OF_2024 + (YEAR * share_of_year).astype(np.int64) + SECONDS_BETWEEN_EVENTS * place_in_visit

    item = _fresh_picks(user, share_of_year, items, random)
    _follow_with_sequels(item, starts_visit, items, random)
    repeats = np.flatnonzero((place_in_history > 0) & (random.random(len(user)) < REPEAT))
    item[repeats] = item[repeats - random.integers(1, place_in_history[repeats] + 1)]
    return pl.DataFrame({"user_id": user, "item_id": item, "timestamp": seconds}).sort("timestamp", maintain_order=True)


def _fresh_picks(user, share_of_year, items, random):
    """Bestsellers by a power law, and new releases, mostly from the user's favourite category."""
    count = len(user)
    is_favourite = random.random(count) < FAVOURITE_CATEGORY
    category = np.where(is_favourite, user % CATEGORIES, random.integers(CATEGORIES, size=count))
    released = items / CATEGORIES * (1 + share_of_year) / 2  # Half of the items come out during the year.
    is_new = random.random(count) < NEW_RELEASE
    position = np.where(is_new, np.exp(-random.exponential(0.03, count)), random.random(count) ** 3)
    return np.minimum((released * position).astype(np.int32) * CATEGORIES + category, items - 1).astype(np.int32)


def _follow_with_sequels(item, starts_visit, items, random):
    """Within a visit, an item often leads to one of a few fixed, older ones of its category."""
    position, category = np.divmod(np.arange(items)[:, None], CATEGORIES)
    sequels = (position * random.random((items, SEQUELS))).astype(np.int32) * CATEGORIES + category
    is_sequel = np.append(~starts_visit & (random.random(len(item)) < SEQUEL), False)
    settled = np.flatnonzero(~is_sequel[:-1])
    while len(settled := settled[is_sequel[settled + 1]] + 1):
        item[settled] = sequels[item[settled - 1], random.integers(SEQUELS, size=len(settled))]


def catalogue(items, description_words=0, seed=0):
    """item_id, title, category, brand and, if it has any words, description."""
    random = np.random.default_rng([seed, 2])
    category = np.arange(items) % CATEGORIES

    def text(words):
        """Each category prefers its own part of the vocabulary."""
        ranks = (len(WORDS) ** random.random((items, words))).astype(np.int64)  # Zipf's law.
        chosen = (ranks + category[:, None] * (len(WORDS) // CATEGORIES)) % len(WORDS)
        return WORDS.gather(chosen.ravel()).reshape((items, words)).arr.join(" ")

    columns = {
        "item_id": np.arange(items),
        "title": text(4),
        "category": WORDS.gather(category),
        "brand": WORDS.gather(CATEGORIES + random.integers(BRANDS, size=items)),
    }
    return pl.DataFrame(columns | ({"description": text(description_words)} if description_words else {}))
