"""PostgreSQL as a source, against a real server."""

import pytest
from ingest_helpers import rows
from support import PASSWORD

from mfcore.errors import BusyError
from mfcore.sources.settings import without_password


@pytest.mark.services
def test_a_table_a_query_and_no_password_anywhere(site, address, monkeypatch):
    import psycopg

    table = [(f"00{user}", item, value) for user, item, value in rows()]
    with psycopg.connect(address) as server:
        server.execute('CREATE TABLE "Votes" (user_id text, item_id int, stars numeric, rated_at timestamptz)')
        server.cursor().executemany("""INSERT INTO "Votes" VALUES (%s, %s, %s, '2024-03-15 15:05+01')""", table)
        server.execute("CREATE TABLE stock AS SELECT n AS id, n > 101 AS in_stock FROM generate_series(101, 103) n")
    said = site.load(address, table="votes", items=address, items_table="stock").notes
    assert site.ratings() == sorted(table)
    assert site.sql("SELECT DISTINCT rated_at::VARCHAR FROM ratings") == [("2024-03-15 14:05:00",)]
    assert site.sql("SELECT item_id FROM items WHERE in_stock") == [("102",), ("103",)]
    said += [site.refusal(address), site.refusal(address, query="SELECT nothing")]
    said += [site.refusal(address.replace(PASSWORD, PASSWORD + wrong)) for wrong in ("x", "%zz")]
    assert PASSWORD not in str(said)
    site.close()
    assert PASSWORD.encode() not in site.workspace.warehouse.read_bytes()
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    query = """SELECT * FROM "Votes" WHERE user_id NOT LIKE '%1'"""
    assert site.load(without_password(address), query=query).removed == 4


@pytest.mark.services
def test_a_materialised_view_and_the_failures_that_pass(site, address, monkeypatch):
    import psycopg

    monkeypatch.setattr("mfcore.sources.databases.LOCK_WAIT_SECONDS", 0.2)
    with psycopg.connect(address, autocommit=True) as server:
        server.execute("CREATE TABLE votes AS SELECT 'ann' || n AS user_id, n AS item_id FROM generate_series(1, 20) n")
        server.execute("CREATE MATERIALIZED VIEW recent AS SELECT * FROM votes")
        assert site.load(address, table="recent").added == 20
        assert "ann1" not in site.refusal(address, query="SELECT user_id::int, item_id FROM votes")
        with server.transaction(), pytest.raises(BusyError, match="lock timeout"):
            server.execute("LOCK votes")
            site.load(address, table="votes")
        with pytest.raises(BusyError):  # What a restart does to its clients.
            site.load(address, query="SELECT *, pg_terminate_backend(pg_backend_pid()) FROM votes")
        server.execute(f"CREATE ROLE crowd LOGIN CONNECTION LIMIT 0 PASSWORD '{PASSWORD}'")
        with pytest.raises(BusyError, match="too many"):
            site.load(address.replace("shop", "crowd"), table="votes")


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("postgresql://me:p@ss/w:rd@db:5432/shop", "postgresql://me@db:5432/shop"),
        ("postgresql://me:12/34@db/shop", "postgresql://me@db/shop"),
        ("postgresql://db:5432/shop?user=a@b&password=x&a=1", "postgresql://db:5432/shop?user=a@b&password=***&a=1"),
        ("host=db password='a b'", "host=db password=***"),
        ("exports/a:b@c.csv", "exports/a:b@c.csv"),
    ],
)
def test_without_password(text, safe):
    assert without_password(text) == safe
