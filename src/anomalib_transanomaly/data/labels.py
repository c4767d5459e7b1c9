"""Which frames of a test video are anomalous."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from anomalib_transanomaly.errors import UsageError
from anomalib_transanomaly.video import Video, shown_name

COLUMNS = ("video", "start_frame", "end_frame")
MAX_LABEL_BYTES = 16 * 2**20
_DELIMITERS = ",;\t|"

FrameLabels = NDArray[np.bool_]


@dataclass(frozen=True)
class Interval:
    """Anomalous frames ``start`` to ``end`` (0-based, inclusive) of ``video``, as written at ``place``."""

    video: str
    start: int
    end: int
    place: str


def _read_lines(path: Path) -> list[str]:
    if not path.is_file():
        raise UsageError(f"{shown_name(path)}: no such label file")
    if path.stat().st_size > MAX_LABEL_BYTES:
        raise UsageError(f"{path}: is past the limit of {MAX_LABEL_BYTES // 2**20} MB for a label file")
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise UsageError(f'{path}: is not UTF-8 text; save it as "CSV UTF-8"') from None


def read_label_csv(path: Path) -> list[Interval]:
    """Read ``video,start_frame,end_frame`` rows, as typed by hand or saved by a spreadsheet."""
    lines = _read_lines(path)
    try:
        header_line, delimiter, header = _find_header(path, lines)
        rows = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True)
        intervals = []
        for row in rows:
            cells = [row[at].strip() if at < len(row) else "" for at in map(header.index, COLUMNS)]
            is_comment = cells[0].startswith("#") and not any(cells[1:])
            if any(cells) and not is_comment and _column_names(row) != header:
                place = f"{path}, row {header_line + rows.line_num}"
                if any(cell.strip()[:1].isdigit() for cell in row[len(header) :]):  # "1,200", or a second interval
                    raise UsageError(f"{place}: has {len(row)} cells under a header of {len(header)}")
                intervals.append(_interval(cells, place))
    except csv.Error as error:
        raise UsageError(f"{path}: is not CSV ({error})") from None
    return intervals


def _column_names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in cells]


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the header's line number, the delimiter that splits it into our columns, and its names."""
    for number, line in enumerate(lines, start=1):
        for delimiter in _DELIMITERS if COLUMNS[0] in line.lower() else "":
            names = _column_names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
            if set(COLUMNS) <= set(names):
                if twice := [column for column in COLUMNS if names.count(column) > 1]:
                    raise UsageError(f"{path}, row {number}: the column {twice[0]} stands twice")
                return number, delimiter, names
    raise UsageError(f"{path}: no row is the header {','.join(COLUMNS)}; the first is {lines[0][:60]!r}")


def _interval(cells: list[str], place: str) -> Interval:
    video, *bounds = cells
    if not video:
        raise UsageError(f"{place}: names no video")
    numbers = []
    for column, text in zip(COLUMNS[1:], bounds, strict=True):
        # "12.0" is 12, but "1.000" may be a thousand.
        if not (match := re.fullmatch(r"\+?(\d{1,12})([.,]0{1,2})?", text)):
            raise UsageError(f"{place}: {column} of {video} is {text!r}; write a frame number in plain digits")
        numbers.append(int(match[1]))
    if numbers[0] > numbers[1]:
        raise UsageError(f"{place}: {video} starts at frame {numbers[0]}, after its end at {numbers[1]}")
    return Interval(video, numbers[0], numbers[1], place)


def read_ucsd_labels(path: Path) -> dict[str, list[Interval]]:
    """Read UCSD's MATLAB file, whose n-th assignment lists the 1-based anomalous frames of the n-th test clip."""
    clips: dict[str, list[Interval]] = {}
    for number, line in enumerate(_read_lines(path), start=1):
        if not (assignment := re.match(r"\s*=\s*\[([^\]]*)\]", line.partition("%")[0].partition("gt_frame")[2])):
            continue
        clip, place = f"Test{len(clips) + 1:03d}", f"{path}, line {number}"
        clips[clip] = []
        for span in re.findall(r"[^\s,]+", ":".join(map(str.strip, assignment[1].split(":")))):
            if not (ends := re.fullmatch(r"([1-9]\d{0,11})(?::([1-9]\d{0,11}))?", span)):
                raise UsageError(f"{place}: {span!r} is not a range of frames such as 61:180")
            clips[clip].append(_interval([clip, str(int(ends[1]) - 1), str(int(ends[2] or ends[1]) - 1)], place))
    return clips


def frame_labels(intervals: Sequence[Interval], length: int) -> FrameLabels:
    """Return one label for each frame of a video."""
    labels = np.zeros(length, dtype=bool)
    for interval in intervals:
        if interval.end >= length:
            raise UsageError(
                f"{interval.place}: frames {interval.start} to {interval.end} are past the end of {interval.video}, "
                f"which has {length} frames (0 to {length - 1})"
            )
        labels[interval.start : interval.end + 1] = True
    return labels


def assign(intervals: Sequence[Interval], videos: Sequence[str]) -> dict[str, list[Interval]]:
    """Group intervals by the video that they name: by its path or any tail of it, with or without the extension."""
    spellings: list[dict[str, list[str]]] = [{}, {}, {}]  # exact; any letter case; no extension either
    for video in videos:
        path = PurePosixPath(Path(video).absolute().as_posix())
        for tail in (PurePosixPath(*path.parts[at:]) for at in range(len(path.parts) - 1, -1, -1)):
            bare = tail.with_suffix("")
            for table, key in zip(spellings, (str(tail), str(tail).casefold(), str(bare).casefold()), strict=True):
                table.setdefault(key, []).append(video)
    assigned: dict[str, list[Interval]] = {video: [] for video in videos}
    for interval in intervals:
        name = str(PurePosixPath(interval.video.replace("\\", "/")))
        matches = spellings[0].get(name) or spellings[1].get(name.casefold()) or spellings[2].get(name.casefold(), [])
        if len(matches) > 1:  # "a.mp4" is the one at the top, if there is one, not "day2/a.mp4"
            top = min(len(Path(video).parts) for video in videos)
            matches = [match for match in matches if len(Path(match).parts) == top + name.count("/")] or matches
        if len(matches) != 1:
            problem = f"could be any of {', '.join(matches)}" if matches else "is not among the test videos"
            examples = "" if matches else f" ({', '.join(Path(video).name for video in videos[:5])})"
            raise UsageError(
                f"{interval.place}: {interval.video} (frames {interval.start} to {interval.end}) {problem}{examples}"
            )
        assigned[matches[0]].append(interval)
    return assigned


@dataclass(frozen=True)
class LabelledVideo:
    """A test video with what is known of it.

    Attributes:
        video: The video.
        labels: One for each frame, if it is labelled.
        masks: A folder of images, or a file, with one mask for each frame, if there is one.
    """

    video: Video
    labels: FrameLabels | None = None
    masks: Path | None = None
