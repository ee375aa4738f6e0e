"""`publish_to`, against a real PostgreSQL server."""

import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from support import PASSWORD, post, until

import mfrec
from mfcore.errors import DeliveryError
from mfcore.sources.settings import without_password
from mfcore.warehouse import delivery

pytestmark = pytest.mark.services
AWKWARD_ID = 'a,"b"\\.\n\'c é'


@pytest.fixture
def app(address):
    import psycopg

    with psycopg.connect(address, autocommit=True) as connection:
        yield connection


@pytest.fixture
def tiny(plain_shop, address):
    plain_shop.make_tiny().add_settings(f'publish_to = "{address}"\nlists.short.top_n = 2')
    return plain_shop


def is_delivered(shop, app):
    return all(
        set(app.execute(f"SELECT * FROM {table}")) == set(shop.sql(f"FROM {table}").rows())
        for table in delivery.PRIMARY_KEYS
    )


def test_every_command_reaches_it_and_what_the_user_added_lasts(tiny, app):
    tiny.ratings.with_columns(pl.col("user_id").replace("person3", AWKWARD_ID)).write_csv("ratings.csv")
    mfrec.run()
    assert is_delivered(tiny, app) and AWKWARD_ID in tiny.lists()["user_id"]
    assert app.execute("SELECT count(*) FROM pg_indexes WHERE schemaname = 'public'").fetchone() == (5,)
    app.execute("CREATE VIEW mine AS TABLE recommendations; CREATE ROLE web; GRANT SELECT ON lists TO web")
    for act in (lambda: mfrec.run(models="als"), mfrec.rollback, lambda: mfrec.update(top_n=3)):
        before = tiny.lists()
        act()
        assert is_delivered(tiny, app) and not tiny.lists().equals(before)
    mfrec.forget("person5")
    assert is_delivered(tiny, app) and app.execute("SELECT count(*) FROM mine").fetchone() == (29 * 3,)
    assert app.execute("SELECT has_table_privilege('web', 'lists', 'SELECT')").fetchone() == (True,)
    app.execute("DROP TABLE popular_items; TRUNCATE similar_items")
    mfrec.update()
    assert is_delivered(tiny, app) and tiny.holders(PASSWORD) == set()


def test_readers_neither_wait_nor_see_a_mix(tiny, app, address, monkeypatch):
    import psycopg

    mfrec.run()
    is_halfway, may_go_on = threading.Event(), threading.Event()

    def fill(table, *arguments, real=delivery._Table.fill):
        real(table, *arguments)
        is_halfway.set()
        assert may_go_on.wait(60)

    monkeypatch.setattr(delivery._Table, "fill", fill)
    longest = "SELECT max(rank), (SELECT max(rank) FROM popular_items) FROM recommendations"
    app.execute("SET lock_timeout = 1")  # In milliseconds, so any wait for a lock is an error.
    with psycopg.connect(address) as long_reader, ThreadPoolExecutor(1) as threads:
        long_reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        long_reader.execute(longest)
        update = threads.submit(mfrec.update, top_n=4)
        try:
            assert is_halfway.wait(60) and app.execute(longest).fetchone() == (10, 10)
        finally:
            may_go_on.set()
        update.result()
        assert app.execute(longest).fetchone() == (4, 4) and long_reader.execute(longest).fetchone() == (10, 10)


def test_it_touches_only_its_own_tables_and_the_next_run_makes_a_failure_good(tiny, app, address, webhook):
    tiny.add_settings(f'notify = "{webhook.address}"')
    app.execute("CREATE TABLE popular_items AS SELECT 'theirs' AS owner")
    with pytest.raises(DeliveryError, match=r"mfrec did not make public\.popular_items"):
        mfrec.run()
    assert app.execute("SELECT owner, to_regclass('recommendations') FROM popular_items").fetchone() == ("theirs", None)
    assert tiny.runs()[-1]["undelivered"] and tiny.runs()[-1]["live"]
    app.execute("ALTER TABLE popular_items RENAME TO bestsellers")
    assert mfrec.update()["status"] == "unchanged" and is_delivered(tiny, app)
    assert [notice["type"] for notice in webhook.notices] == ["failure", "success"]
    assert PASSWORD not in str(webhook.notices)

    with pytest.raises(DeliveryError, match="another mfrec workspace"):
        mfrec.run(dir="other", top_n=2)
    app.execute("CREATE SCHEMA staging")
    mfrec.update(dir="other", publish_to=address + "?options=-csearch_path%3Dstaging")
    assert is_delivered(tiny, app) and app.execute("SELECT max(rank) FROM staging.recommendations").fetchone() == (2,)


def test_the_address_lasts_but_its_password_is_never_stored(plain_shop, app, address, monkeypatch):
    shop = plain_shop.make_tiny()
    mfrec.run(publish_to=address)
    for wrong in ("x", "%zz", "@/"):
        with pytest.raises(DeliveryError) as failure:
            mfrec.update(publish_to=address.replace(PASSWORD, PASSWORD + wrong))
        assert PASSWORD not in str(failure.value)
    with pytest.raises(DeliveryError, match=r"not yet from PostgreSQL.*PGPASSWORD"):
        mfrec.forget("person5")
    assert shop.holders("person5") == shop.holders(PASSWORD) == set() and not is_delivered(shop, app)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    mfrec.update()
    assert is_delivered(shop, app)


def test_a_deployment_tries_again_with_postgresql_as_source_too(shop, app, address, prefect_server, monkeypatch):
    from mfrec import flows

    app.execute("CREATE TABLE votes (user_id text, item_id int, rating real)")
    rows = shop.make_tiny().ratings.select("user_id", "item_id", "rating").rows()
    app.cursor().executemany("INSERT INTO votes VALUES (%s, %s, %s)", rows)
    config = shop.folder / "mfrec.toml"
    config.write_text(config.read_text().replace("ratings.csv", address) + f'table = "votes"\npublish_to = "{address}"')
    cuts = ["SELECT pg_terminate_backend(pg_backend_pid())"]  # What a restart does to its clients.

    def fill(table, *arguments, real=delivery._Table.fill):
        real(table, *arguments)
        if cuts:
            table.server.execute(cuts.pop())

    monkeypatch.setattr(delivery._Table, "fill", fill)
    monkeypatch.setattr("mfrec.server.tasks.RETRY_DELAYS", [0.1])
    assert flows.refresh()["status"] == "published" and not cuts and is_delivered(shop, app)

    def shown(kind, **options):
        return str(post(prefect_server, f"/{kind}/filter", **options))

    def latest_logs():
        return shown("logs", sort="TIMESTAMP_DESC")

    until(lambda: f"Delivered to {without_password(address)}" in latest_logs(), 30)  # Logs are sent in batches.
    assert PASSWORD not in latest_logs() + shown("flow_runs") + shown("task_runs") + shown("artifacts")
