"""Arrays of structured dtypes."""

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_kernel

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture(params=[False, True], ids=["packed", "aligned"])
def records(request):
    inner = np.dtype([("tag", "i1"), ("weight", "f8")], align=request.param)
    fields = [
        ("alive", "?"),
        ("position", "f4", 3),
        ("count", "u2"),
        ("inner", inner),
        ("half", "f2"),
        ("matrix", "i4", (2, 2)),
        ("phase", "c8"),
        ("children", inner, 2),
    ]
    array = np.zeros(37, np.dtype(fields, align=request.param))
    rng = np.random.default_rng(5)
    for part in (array, array["inner"], array["children"]):
        for name in part.dtype.names:
            if part[name].dtype.names is None:
                part[name] = rng.integers(0, 4, part[name].shape)
    return array


def test_fields_are_read_and_written(records):
    def update(records):
        i = lw.index()
        records[i]["count"] += 300
        records["half"][i] = records[i]["inner"]["weight"] / 4
        if records[i]["alive"]:
            records[i]["position"][i % 3] = -records[i]["matrix"][1, i % 2]
            records["inner"]["tag"][i] -= 7
        records[i]["phase"] *= 1j
        records[i]["children"][i % 2]["weight"] = records["position"][i, 0]
        records[i]["alive"] = not records[i]["alive"]

    check_kernel(update, len(records), records)


def test_a_record_is_a_view(records):
    def grow(record, by):
        record["inner"]["weight"] += by
        record["position"][:] = record["count"]

    def update(records, out):
        i = lw.index()
        record = records[i]
        records[i]["count"] = i
        grow(record, record["count"])
        out[i] = records[i]["inner"]["weight"] + sum(record["position"])

    check_kernel(update, len(records), records, np.zeros(len(records)))


def test_whole_records_are_copied(records):
    def reverse(records, out):
        i = lw.index()
        out[i] = records[-1 - i]
        out[i]["inner"] = records[i]["children"][1]
        out[i]["children"][0] = i, 0.5

    check_kernel(reverse, len(records), records, np.zeros_like(records))


def test_a_record_or_a_field_as_an_argument(records):
    def scale(record, weights, out):
        i = lw.index()
        out[i] = weights[i] * record["count"] + record["position"][i % 3] + record["inner"]["tag"]

    records[3]["count"] = 9
    check_kernel(scale, 19, records[3], records["inner"]["weight"][::2], np.zeros(19))


def test_records_in_private_and_shared_memory(records):
    @lw.kernel
    def rotate(records):
        i = lw.local_id()
        everyone, mine = lw.shared(37, records.dtype), lw.private(1, records.dtype)
        everyone[i] = records[i]
        lw.barrier()
        mine[0] = everyone[i - 1]
        mine[0]["count"] += 1
        records[i] = mine[0]

    expected = np.roll(records, 1)
    expected["count"] += 1
    rotate[1, 37](records)
    np.testing.assert_array_equal(records, expected)


def test_fields_as_attributes(records):
    def update(records):
        record = records[lw.index()]
        record.count += 1
        record.half = record.position[1]

    check_kernel(update, len(records), records.view(np.recarray))
