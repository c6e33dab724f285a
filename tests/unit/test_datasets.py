import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandfarm import InvalidRequest
from sandfarm.datasets import read_problems, read_samples, require_every_task, require_known_tasks

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from(["\u2028", "\x85", "\r\n", "\ufeff"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)
ROWS = st.lists(st.fixed_dictionaries({"task_id": st.integers() | st.text(), "extra": VALUES}), min_size=1, max_size=5)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
GOOD = b'{"task_id": 1}'


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")

    def save(data, name="rows"):
        (folder / name).write_bytes(data)
        return folder / name

    return save


def complaints(work, *arguments):
    with pytest.raises(InvalidRequest) as raised:
        work(*arguments)
    return str(raised.value).split("\n")


@given(
    rows=ROWS,
    layout=st.sampled_from(["lines", "array", "indented array", "indented objects"]),
    blank_lines=st.integers(0, 2),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=ENCODINGS,
    is_gzipped=st.booleans(),
)
def test_every_way_of_saving_gives_the_same_upload_and_the_right_lines(
    saved, rows, layout, blank_lines, newline, encoding, is_gzipped
):
    text, lines = "[" if "array" in layout else "", []
    for index, row in enumerate(rows):
        text += " \n" * blank_lines
        lines.append(text.count("\n") + 1)
        text += json.dumps(row, ensure_ascii=False, indent=2 if "indented" in layout else None)
        text += "\n" if "array" not in layout else "]" if index == len(rows) - 1 else ","
    data = text.replace("\n", newline).encode(encoding)

    dataset = read_samples(saved(gzip.compress(data) if is_gzipped else data))

    assert [json.loads(line) for line in dataset.content.splitlines()] == rows
    assert dataset.content == read_samples(rows).content
    assert dataset.places == lines


@given(rows=ROWS, data=st.data())
def test_a_row_that_was_cut_short_is_reported_with_its_line(saved, rows, data):
    lines = [json.dumps(row) for row in rows]
    index = data.draw(st.integers(0, len(rows) - 1))
    lines[index] = lines[index][: data.draw(st.integers(2, len(lines[index]) - 1))]
    path = saved("\n".join(lines).encode())

    (complaint,) = complaints(read_samples, path)

    assert complaint.startswith(f"{path}:{index + 1}: not valid JSON")


@given(st.lists(st.sampled_from([b"[", b"]", b"{", b",", b"\n", b"\x1f\x8b", b"\xff\xfe", b"\0"]) | st.binary()))
def test_noise_is_refused_by_the_files_name(saved, pieces):
    path = saved(b"".join(pieces))

    assert complaints(read_samples, path)[0].startswith(f"{path}:")


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (GOOD + b"\n\n7", ":3: a row must be a JSON object"),
        (GOOD + b'\n{"completion": ""}', ":2: the row has no task_id"),
        (b'{"task_id": true}', ":1: a task id must be a string or a number"),
        (GOOD + GOOD, ":1: not valid JSON: Extra data at column 15"),
        (GOOD + b'\n{"task_id": "\xe9"}', ":2: not valid UTF-8"),
        (GOOD + b'\n{"a": ' + b"[" * 100_000, ":2: the row is nested too deeply"),
        (b"\n" + b"[" * 100_000, ":2: the row is nested too deeply"),
        (b"[" + GOOD + b"\n" + GOOD + b"]", ":2: not valid JSON: expected ','"),
        (b"[" + GOOD + b",\n]", ":2: not valid JSON"),
        (b"[" + GOOD, ":1: not valid JSON: expected ',' or the array's closing"),
        (b"[" + GOOD + b"]\n[" + GOOD + b"]", ":2: there is more after the array's end"),
        (gzip.compress(GOOD, mtime=0)[:-5], ": the gzip data is damaged"),
        (b" \n", ": there are no samples"),
        (b"[]", ": there are no samples"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_place(saved, data, complaint):
    path = saved(data)

    assert complaints(read_samples, path)[0].startswith(f"{path}{complaint}")


def test_many_faults_are_counted(saved):
    path = saved(b"oops\n" * 50)

    assert complaints(read_samples, path)[20:] == [f"{path}: and 30 more"]


def test_joined_files_may_each_have_a_byte_order_mark(saved):
    assert read_samples(saved((b"\xef\xbb\xbf" + GOOD + b"\n") * 2)).task_ids == ["1", "1"]


def test_a_problems_id_falls_back_to_other_keys_and_then_its_position():
    rows = [{"task_id": "a", "id": 9}, {"problem_id": 11.0, "id": 9}, {"id": 0}, {}]

    assert read_problems(rows).task_ids == ["a", "11", "0", "3"]


def test_ids_that_are_the_same_as_text_are_duplicates(saved):
    path = saved(b'{"task_id": 11}\n\n{"task_id": "11"}')

    assert complaints(read_problems, path) == [f"{path}:3: task '11' is already defined at line 1"]


def test_unmatched_tasks_are_named_in_the_file_that_has_them(saved):
    left, right = saved(GOOD + b'\n{"task_id": 2}', "problems"), saved(b'{"task_id": 3}\n{"task_id": 1.0}', "samples")
    both = read_problems(left), read_samples(right)

    assert complaints(require_known_tasks, *both) == [f"{right}:1: task '3' is not in {left}"]
    assert complaints(require_every_task, *both) == [f"{left}:2: task '2' has no sample in {right}"]


def test_rows_in_memory_are_named_by_index():
    assert complaints(read_samples, [{"task_id": 1}, {"task_id": 1, "a": b""}])[0].startswith("samples[1]: ")
    assert "list of dicts" in complaints(read_problems, {"a": {"task_id": "a"}})[0]


def test_the_farms_complaints_get_their_lines(saved):
    path = saved(GOOD + b"\n\n" + GOOD)
    error = InvalidRequest("bad rows", details={"rows": [{"index": 1, "problem": "no code"}], "count": 3})

    assert str(read_samples(path).locate(error)) == f"{path}:3: no code\n{path}: and 2 more"
