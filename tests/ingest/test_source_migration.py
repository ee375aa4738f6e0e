"""Events that format 1 stored are read by today's rules."""

from mfcore.sql import connect
from mfcore.warehouse.workspace import MIGRATIONS

FORMAT_1 = """
CREATE TABLE format AS SELECT 1 AS version;
INSERT INTO sources VALUES
    (1, 'a', NULL, NULL, NULL, NULL, '', '{"implicit":true}', 3, false, true, ''),
    (2, 'b', NULL, NULL, NULL, NULL, '', '{"implicit":true}', 3, false, true, '');
INSERT INTO user_keys VALUES (0, '7'), (1, '7.0'), (2, '8.0'), (3, 'GUEST');
INSERT INTO item_keys VALUES (0, 'tea');
INSERT INTO forgotten SELECT sha256(salt || id) FROM salt, (VALUES ('8'), ('9.0')) AS typed(id);
INSERT INTO keyed_events VALUES
    (1, 0, 0, 1, 1000), (1, 0, 0, 1, 2000), (2, 1, 0, 1, 2000), (2, 2, 0, 1, 2000), (2, 3, 0, 1, 99999999999999);
"""


def test_ids_merge_repeats_count_once_and_the_forgotten_stay_out(site):
    site.workspace.create()
    with connect(site.workspace.warehouse) as warehouse:
        for step in sorted(MIGRATIONS.glob("001-*.sql")):
            warehouse.execute(step.read_text())
        warehouse.execute(FORMAT_1)
    expected = [("7", 2, 2), ("GUEST", 1, None)]
    assert site.sql("SELECT user_id, rating, epoch(rated_at) FROM ratings ORDER BY ALL") == expected
    site.load(site.write("user,item\n" + "".join(f"{user},jam\n" for user in range(20))))
    assert site.sql("SELECT user_id FROM ratings WHERE user_id IN ('8', '9')") == []
