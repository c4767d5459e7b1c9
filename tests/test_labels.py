from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anomalib_transanomaly.data import labels
from anomalib_transanomaly.data.labels import Interval, assign, frame_labels, read_label_csv, read_ucsd_labels
from anomalib_transanomaly.errors import UsageError

HEADER = "video,start_frame,end_frame\n"
spans = st.tuples(st.integers(0, 500), st.integers(0, 500)).map(lambda pair: (pair[0], sum(pair)))


def read(text, reader=read_label_csv):
    path = Path("labels.txt")
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return reader(path)


@given(
    rows=st.lists(st.tuples(st.sampled_from(["a.mp4", "día 1.avi", "x;y,z.mov", "007"]), spans), max_size=5),
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    header=st.permutations(["Video", " START FRAME", "end_frame ", "notes"]),
    above=st.sampled_from([[], ["Yard video labels", ""], ["sep=;"]]),
    bom=st.sampled_from(["", "\ufeff"]),
)
def test_a_spreadsheets_file_reads_as_a_clean_one(rows, delimiter, newline, header, above, bom):
    lines = [*above, delimiter.join(header)]
    for video, (start, end) in rows:
        cells = {"Video": f'"{video}"', " START FRAME": f" {start}", "end_frame ": f"{end}.0", "notes": "seen"}
        lines += [delimiter.join(cells[name] for name in header), "", delimiter * 3]
    assert [(row.video, (row.start, row.end)) for row in read(bom + newline.join(lines))] == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4,1,2", "no row is the header"),
        (HEADER + "a.mp4,9,2", "row 2: a.mp4 starts at frame 9, after its end at 2"),
        (HEADER + "\na.mp4,0:05,2", "row 3: start_frame of a.mp4 is '0:05'"),
        (HEADER + "a.mp4,1,1.000", "end_frame of a.mp4 is '1.000'"),
        (HEADER + "a.mp4,-1,2", "is '-1'"),
        (HEADER + "a.mp4,1", "end_frame of a.mp4 is ''"),
        (HEADER + "a.mp4,1,200,1,300", "has 5 cells under a header of 3"),
        (HEADER + ",1,2", "names no video"),
        (HEADER.encode("utf-16"), "is not UTF-8"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_an_oversized_file_is_refused_unread():
    with Path("huge.csv").open("wb") as file:
        file.truncate(labels.MAX_LABEL_BYTES + 1)
    with pytest.raises(UsageError, match="past the limit"):
        read_label_csv(Path("huge.csv"))


@given(st.lists(st.lists(spans, max_size=3), max_size=4), st.sampled_from([", ", " ", ","]))
def test_ucsd_ranges_are_one_based_and_inclusive(clips, separator):
    lines = ["TestVideoFile = {};", "% TestVideoFile{end+1}.gt_frame = [1:2];"]
    for clip in clips:
        lines.append(f"TestVideoFile{{end+1}}.gt_frame = [{separator.join(f'{a + 1}:{b + 1}' for a, b in clip)}];")
    found = read("\r\n".join(lines), read_ucsd_labels)
    assert list(found) == [f"Test{at + 1:03d}" for at in range(len(clips))]
    assert [[(each.start, each.end) for each in clip] for clip in found.values()] == clips


def test_labels_mark_exactly_their_frames():
    marked = frame_labels([Interval("a", 2, 4, ""), Interval("a", 9, 9, "")], 10)
    assert marked.nonzero()[0].tolist() == [2, 3, 4, 9]
    with pytest.raises(UsageError, match="row 7: frames 5 to 10 are past the end of a, which has 10 frames"):
        frame_labels([Interval("a", 5, 10, "row 7")], 10)


VIDEOS = [
    "test/a.mp4",
    "test/day2/a.mp4",
    "test/day2/b.mp4",
    "test/day3/b.mp4",
    "test/Gate.1",
    "test/c.mp4",
    "test/c.avi",
]


@pytest.mark.parametrize(
    ("name", "video"),
    [("a.mp4", 0), ("A", 0), ("./test/a.mp4", 0), ("day2\\a.mp4", 1), ("day3/B.MP4", 3), ("gate.1/", 4), ("c.avi", 6)],
)
def test_a_video_may_be_named_as_people_name_it(name, video):
    assigned = assign([Interval(name, 0, 1, "")], VIDEOS)
    assert [key for key, intervals in assigned.items() if intervals] == [VIDEOS[video]]


@pytest.mark.parametrize(("name", "message"), [("b.mp4", "could be any"), ("c", "could be any"), ("z", "is not among")])
def test_an_unknown_or_ambiguous_video_is_refused(name, message):
    with pytest.raises(UsageError, match=rf"row 2: {name} \(frames 3 to 8\) {message}"):
        assign([Interval(name, 3, 8, "row 2")], VIDEOS)
