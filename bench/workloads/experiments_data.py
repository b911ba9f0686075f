"""An A/B platform's tables and queries: who saw which experiment, and what they did each day."""

from pathlib import Path

import duckdb

from harness.cache import cached
from harness.server import quote

DAYS = [f"DATE '2026-01-0{day}'" for day in range(1, 8)]

# Every value is a hash of what it depends on, so the data needs no stored seed. Each day and each
# of a user's four experiments lists the users in an order of its own.
_TABLES = {
    "hits": """
        SELECT day, uin(u) AS uin,
            CAST((hash(u, 1) % 50 + 13 * slot) % 50 AS int) AS experiment_id,
            CAST(hash(u, slot, 2) % 2 AS int) AS group_id
        FROM (SELECT day, slot, shuffled(i % {users}, day, slot) AS u
              FROM (SELECT {first} + CAST(i // (4 * {users}) AS int) AS day,
                           i // {users} % 4 AS slot, i
                    FROM range({days} * 4 * {users}) r(i)))
        WHERE uniform(hash(u, day, slot)) < 0.75""",
    "metrics": """
        SELECT day, uin(u) AS uin,
            CAST(heavy(hash(u, day, 5), 0.02) AS bigint) AS clicks,
            round(30 * heavy(hash(u, day, 6), 0.05), 1) AS seconds,
            CAST(heavy(hash(u, day, 7), 0.6) AS decimal(12,2)) AS spend
        FROM (SELECT day, shuffled(i % {users}, day, 4) AS u
              FROM (SELECT {first} + CAST(i // {users} AS int) AS day, i
                    FROM range({days} * {users}) r(i)))
        WHERE uniform(hash(u, day, 4)) < 0.7""",
}
_MACROS = """
    CREATE MACRO uin(u) AS CAST(CAST(hash(u) AS hugeint) - 9223372036854775808 AS bigint);
    CREATE MACRO uniform(bits) AS (bits % 1000003 + 1) / 1000004;
    -- Pareto, or NULL for a share of the rows.
    CREATE MACRO heavy(bits, nulls) AS
        CASE WHEN uniform(hash(bits)) >= nulls THEN pow(uniform(bits), -0.6) END;
    -- A permutation of the users: the factor is a prime larger than their number.
    CREATE MACRO shuffled(i, day, salt) AS
        (i * ([1000000007, 1000100009, 2147483647, 1000000933, 1500000001])[salt + 1]
            + CAST(hash(day, salt) % {users} AS bigint)) % {users};
"""

_PER_GROUP = """
SELECT h.experiment_id, h.group_id, count(*) AS n, sum(m.clicks) AS clicks,
  var_samp(m.clicks) AS clicks_variance, sum(m.seconds) AS seconds,
  var_samp(m.seconds) AS seconds_variance"""


def _one_day(number: int) -> str:
    return f"(SELECT uin, clicks AS c{number} FROM metrics WHERE day = {DAYS[number]}) m{number}"


QUERIES = {
    1: f"""{_PER_GROUP}
FROM hits h LEFT JOIN metrics m ON h.uin = m.uin AND m.day = {DAYS[0]}
WHERE h.day = {DAYS[0]}
GROUP BY h.experiment_id, h.group_id""",
    2: f"""{_PER_GROUP}
FROM hits h LEFT JOIN metrics m ON h.day = m.day AND h.uin = m.uin
GROUP BY h.experiment_id, h.group_id""",
    3: f"""
SELECT count(*) AS users, count(c0 + c6) AS retained,
  sum({" + ".join(f"coalesce(c{day}, 0)" for day in range(7))}) AS clicks
FROM {_one_day(0)} {" ".join(f"FULL JOIN {_one_day(day)} USING (uin)" for day in range(1, 7))}""",
    4: f"""{_PER_GROUP}, min(h.first_day) AS first_day
FROM (SELECT uin, experiment_id, group_id, min(day) AS first_day
      FROM hits GROUP BY uin, experiment_id, group_id) h
LEFT JOIN (SELECT uin, sum(clicks) AS clicks, sum(seconds) AS seconds
           FROM metrics GROUP BY uin) m ON h.uin = m.uin
GROUP BY h.experiment_id, h.group_id""",
}


def with_hash_join_hint(sql: str) -> str:
    """Spark sorts both sides of a large join unless told otherwise, which takes it longer."""
    builds = "m1, m2, m3, m4, m5, m6" if "FULL JOIN" in sql else "m"
    return sql.replace("SELECT", f"SELECT /*+ SHUFFLE_HASH({builds}) */", 1)


def source_files(users: int) -> dict[str, Path]:
    def generate(draft: Path) -> None:
        sizes = {"users": users, "days": len(DAYS), "first": DAYS[0]}
        with duckdb.connect() as connection:
            connection.execute("SET enable_progress_bar = false;" + _MACROS.format_map(sizes))
            for table, query in _TABLES.items():
                file = quote(draft / f"{table}.parquet")
                connection.execute(f"COPY ({query.format_map(sizes)}) TO {file}")

    folder = cached(f"data/experiments-{users}", generate)
    return {table: folder / f"{table}.parquet" for table in _TABLES}
