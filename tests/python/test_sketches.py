"""The distinct counts that linn stores are Apache DataSketches' own theta sketches, in Puffin."""

import json
import struct
from pathlib import Path

import pytest
import zstandard
from datasketches import compact_theta_sketch, theta_intersection, update_theta_sketch

THETA = "apache-datasketches-theta-v1"


def sketches(table):
    """Reads the current snapshot's Puffin file by the format's specification."""
    snapshot = table.current_snapshot().snapshot_id
    (file,) = (file for file in table.metadata.statistics if file.snapshot_id == snapshot)
    content = Path(file.statistics_path.removeprefix("file://")).read_bytes()
    length, flags, magic = struct.unpack("<iI4s", content[-12:])
    assert (content[:4], flags, magic) == (b"PFA1", 0, b"PFA1")
    assert (file.file_size_in_bytes, file.file_footer_size_in_bytes) == (len(content), length + 16)

    found = {}
    for blob in json.loads(content[-12 - length : -12])["blobs"]:
        if blob["type"] == THETA:
            data = content[blob["offset"] :][: blob["length"]]
            if blob.get("compression-codec") == "zstd":
                data = zstandard.decompress(data)
            sketch = compact_theta_sketch.deserialize(data)
            stated = int(blob["properties"]["ndv"])
            assert sketch.get_lower_bound(2) <= stated <= sketch.get_upper_bound(2)
            (field,) = blob["fields"]
            found[table.schema().find_column_name(field)] = sketch
    return found


def shared_with(sketch, values):
    """How many of the values DataSketches itself finds in the sketch."""
    theirs = update_theta_sketch()
    for value in values:
        theirs.update(value)
    both = theta_intersection()
    both.update(sketch)
    both.update(theirs)
    return both.get_result().get_estimate()


@pytest.mark.parametrize("analyze", [False, True], ids=["written", "analyzed"])
def test_datasketches_reads_the_distinct_counts(linn, catalog, namespace, analyze):
    linn.run("CREATE TABLE t (id bigint, few bigint, word string) PARTITIONED BY (bucket(4, id))")
    for first, last in ((1, 20_000), (20_001, 50_000)):
        linn.run(
            "INSERT INTO t SELECT i, nullif(i % 101, 0), 'w' || CAST(i / 1000 AS string) "
            f"FROM generate_series({first}, {last}) AS s(i)"
        )
    if analyze:
        linn.run("ANALYZE TABLE t")

    found = sketches(catalog.load_table((namespace, "t")))
    assert found["id"].get_estimate() == pytest.approx(50_000, rel=0.1)
    # Equal hashes show that another engine could merge these sketches with its own.
    assert found["few"].get_estimate() == shared_with(found["few"], range(1, 101)) == 100
    words = [f"w{number}" for number in range(51)]
    assert found["word"].get_estimate() == shared_with(found["word"], words) == 51
