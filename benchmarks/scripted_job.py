"""The fixed-settings job as one would script it from DuckDB, LIBMF, cmfrec and implicit: RATINGS FOLDER LIBMF."""

import sys

import duckdb
import numpy as np
import peer_models as peer

source, folder, library = sys.argv[1:]
warehouse = duckdb.connect(f"{folder}/scripted.duckdb")
warehouse.execute(
    """CREATE TABLE ratings AS SELECT user_id, item_id, max(rating::FLOAT) AS rating
    FROM read_csv(?, all_varchar = true) GROUP BY ALL""",
    [source],
)
for side in ("user", "item"):
    warehouse.execute(f"""CREATE TABLE {side}s AS SELECT {side}_id, (row_number() OVER () - 1)::INT AS {side}_row
        FROM (SELECT DISTINCT {side}_id FROM ratings)""")
query = "SELECT user_row, item_row, rating FROM ratings JOIN users USING (user_id) JOIN items USING (item_id)"
everything = list(warehouse.sql(query).fetchnumpy().values())
is_held = np.random.default_rng(0).random(len(everything[0])) < 0.1
train, held = [column[~is_held] for column in everything], [column[is_held] for column in everything]

fits = [
    lambda data: peer.fit_libmf(data, library, 64, 20, 0.05),
    lambda data: peer.fit_cmfrec(data, k=64, niter=10, lambda_=0.05, scale_lam=True),
]
known = (held[0] <= train[0].max()) & (held[1] <= train[1].max())
winner = min(fits, key=lambda fit: np.square(fit(train)(held[0][known], held[1][known]) - held[2][known]).mean())
items = peer.implicit_lists(peer.matrix(everything).tocsr(), winner(everything).factors)
lists = {"user_row": np.arange(items.size) // 10, "rank": np.arange(items.size) % 10 + 1, "item_row": items.ravel()}
warehouse.execute("""CREATE TABLE recommendations AS SELECT user_id, rank, item_id
    FROM lists JOIN users USING (user_row) JOIN items USING (item_row) ORDER BY user_row, rank""")
