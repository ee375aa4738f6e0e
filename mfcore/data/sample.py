"""Generated ratings with real taste structure, for the first run, the tests and the benchmarks."""

from itertools import product

import numpy as np
import polars as pl

from mfcore.data.rows import products

GENRES = {
    "Science fiction": ["Orbit", "Android", "Nebula", "Starship", "Signal"],
    "Romance": ["Kiss", "Wedding", "Love Letter", "Valentine", "Honeymoon"],
    "Horror": ["Crypt", "Scream", "Haunting", "Curse", "Nightmare"],
    "Western": ["Outlaw", "Canyon", "Sheriff", "Stagecoach", "Saloon"],
    "Crime": ["Heist", "Alibi", "Witness", "Detective", "Ransom"],
    "Fantasy": ["Dragon", "Wizard", "Kingdom", "Spell", "Quest"],
}
ADJECTIVES = (
    *("Last", "Silent", "Golden", "Broken", "Midnight", "Lost", "Crimson", "Secret"),
    *("Distant", "Frozen", "Burning", "Second", "Hidden", "Endless", "Winter", "Perfect"),
)
START_OF_2024, YEAR = 1_704_067_200, 366 * 86_400


def sample(users: int = 1200, seed: int = 0) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Ratings of 1 to 5 for invented films, and their titles.

    Users pick, and rate up, the genres that they favour. Films come out through the year and are watched most while
    they are new, and each user takes up one genre after another.
    """
    random = np.random.default_rng(seed)
    films = [
        (f"The {adjective} {noun}", genre)
        for genre, nouns in GENRES.items()
        for adjective, noun in product(ADJECTIVES, nouns)
    ]
    genre_of = np.repeat(np.arange(len(GENRES)), len(films) // len(GENRES))
    quality, fame = random.normal(0, 0.4, len(films)), random.normal(0, 0.9, len(films))
    style = random.normal(0, 0.5, (len(films), 2))
    calendar = np.random.default_rng([seed, 1])
    release = calendar.random(len(films))
    frames = []
    for user in range(1, users + 1):
        taste = random.normal(0, 0.7, len(GENRES))[genre_of] + style @ random.normal(0, 0.6, 2)
        count = int(min(8 + random.lognormal(3, 0.8), len(films) / 2))
        seen = np.argsort(-(fame + quality + 1.5 * taste + random.gumbel(size=len(films))))[:count]
        stars = random.normal(2.9, 0.35) + quality[seen] + 0.8 * taste[seen] + random.normal(0, 0.5, count)
        season, chance = calendar.random(len(GENRES))[genre_of[seen]], random.integers(YEAR, size=count) / YEAR
        times = START_OF_2024 + (YEAR * (0.3 * release[seen] + 0.45 * season + 0.25 * chance)).astype(int)
        frames.append((np.full(count, user), seen + 1, np.clip(np.rint(stars), 1, 5), times))
    ratings = pl.DataFrame(
        list(map(np.concatenate, zip(*frames, strict=True))), ["user_id", "item_id", "rating", "timestamp"]
    )
    return ratings, pl.DataFrame(films, ["title", "genre"], orient="row").with_row_index("item_id", 1)


def synthetic(ratings: int, users: int, items: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """About this many distinct (user, item, rating) in random order, at any size.

    Activity is log-normal and popularity a power law. Half stars from 0.5 to 5 come from biases, 24 tastes of falling
    strength, and noise. A third of each user's picks come from their own one of 20 groups of items.
    """
    random = np.random.default_rng(seed)
    activity = random.lognormal(0, 1, users)
    popularity = np.cumsum((np.arange(items) + 20.0) ** -0.9)
    draws = int(min(1.25 * ratings, 4 * users * items))
    user: np.ndarray = np.repeat(np.arange(users), random.multinomial(draws, activity / activity.sum()))
    item: np.ndarray = np.searchsorted(popularity, random.random(draws) * popularity[-1])
    item = np.where(random.random(draws) < 1 / 3, np.minimum(item - item % 20 + user % 20, items - 1), item)
    pairs = np.sort(user * items + random.permutation(items)[item])
    pairs = random.permutation(pairs[np.append(True, pairs[1:] != pairs[:-1])])[:ratings]
    user, item = (column.astype(np.int32) for column in np.divmod(pairs, items))
    strengths = 0.3 / np.sqrt(np.arange(1, 25))
    taste = products(user, item, random.normal(size=(users, 24)) * strengths, random.normal(size=(items, 24)))
    stars = taste + random.normal(3.4, 0.4, users)[user] + random.normal(0, 0.4, items)[item]
    stars += random.normal(0, 0.7, len(stars))
    return user, item, np.clip(np.rint(2 * stars) / 2, 0.5, 5).astype(np.float32)
