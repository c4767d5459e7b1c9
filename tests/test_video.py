from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import PIL.Image
import pytest

from anomalib_transanomaly.video import (
    VideoError,
    VideoWriter,
    clocked_frames,
    find_videos,
    open_video,
)
from support import decode, scene, write_frames, write_video

FRAMES = scene(24, step=4)


def assert_shows(frames, expected, tolerance=4):
    images = np.stack([frame.image for frame in frames])
    assert images.shape == expected.shape
    assert np.abs(images.astype(int) - expected).mean(axis=(1, 2, 3)).max() < tolerance


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("a.MOV", "libx265", "yuv420p10le"),
        ("a.mkv", "libx264", "yuvj444p"),
        ("a.avi", "libx264", "yuv420p"),
        ("a.avi", "mpeg4", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.ts", "libx264", "yuv420p"),
        ("a.mpg", "mpeg2video", "yuv420p"),
        ("a.flv", "libx264", "yuv420p"),
        ("a.wmv", "wmv2", "yuv420p"),
        ("a.h264", "libx264", "yuv420p"),
        ("cam 12:30.mp4", "libx264", "yuv420p"),
    ],
)
def test_containers_and_codecs_give_the_pictures_and_times(name, codec, pix_fmt):
    rate = Fraction(30000, 1001)
    write_video(name, FRAMES, rate, codec, pix_fmt, prepare=lambda stream: setattr(stream.codec_context, "gop_size", 7))
    assert find_videos(".") == [f"./{name}"]
    video = open_video(name)
    frames = list(video.frames())
    assert_shows(frames, FRAMES)
    assert [frame.index for frame in frames] == list(range(24))
    np.testing.assert_allclose([frame.time_s for frame in frames], np.arange(24) / float(rate), atol=2e-3)
    assert video.rate == pytest.approx(29.97, abs=0.1)
    assert video.count_frames() == 24
    parts = [frame.image for start in (0, 8, 16) for frame in video.frames(start, start + 8)]
    np.testing.assert_array_equal(parts, [frame.image for frame in frames])


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phones_rotation_is_applied(degrees, mirrored):
    write_video("a.mp4", FRAMES, prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored))
    upright = np.rot90(FRAMES, degrees // 90, axes=(1, 2))
    assert_shows(open_video("a.mp4").frames(), upright[:, :, ::-1] if mirrored else upright, tolerance=2)


def test_tags_that_are_not_utf8_do_no_harm():
    path = write_video("a.mkv", FRAMES, prepare=lambda stream: stream.metadata.update(title="Entrance"))
    path.write_bytes(path.read_bytes().replace(b"Entrance", "Entrée à".encode("latin-1")).replace(b"Lavf", b"L\xe4vf"))
    assert_shows(open_video(path).frames(), FRAMES)


def test_non_square_pixels_are_stretched():
    write_video(
        "a.mp4", FRAMES, prepare=lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", Fraction(2))
    )
    assert_shows(open_video("a.mp4").frames(), FRAMES.repeat(2, axis=2))


@pytest.mark.parametrize(("colorspace", "color_range", "expected"), [(1, 1, (227, 67, 39)), (5, 2, (201, 58, 50))])
def test_colour_tags_are_followed(colorspace, color_range, expected):
    planes = np.broadcast_to(np.array([100, 100, 200], np.uint8)[:, None, None], (3, 32, 32)).copy()
    with av.open("a.mkv", "w") as container:
        stream = container.add_stream("libx264", 10, {"qp": "0"}, width=32, height=32, pix_fmt="yuv444p")
        stream.codec_context.colorspace, stream.codec_context.color_range = colorspace, color_range
        frame = av.VideoFrame.from_ndarray(planes, format="yuv444p")
        container.mux(stream.encode(frame) + stream.encode())
    np.testing.assert_allclose(next(open_video("a.mkv").frames()).image[5, 5], expected, atol=2)


def test_hdr_is_mapped_to_the_displays_range():
    def tag(stream):
        stream.codec_context.color_trc, stream.codec_context.color_primaries = 16, 9  # PQ, BT.2020

    paper_white = np.full((2, 32, 32, 3), 148, np.uint8)  # 203 nits is 58% in PQ
    write_video("a.mp4", paper_white, pix_fmt="yuv420p10le", prepare=tag)
    assert next(open_video("a.mp4").frames()).image.mean() > 175


def test_a_variable_frame_rate_keeps_its_times_and_a_pause_is_a_gap():
    times = [0, 0.1, 0.25, 0.3, 0.7, 0.8, 60, 60.1] + [60.2 + at / 10 for at in range(16)]
    video = open_video(write_video("a.mkv", FRAMES, times=times))
    frames = list(clocked_frames(video, 10))
    assert [frame.time_s for frame in frames] == pytest.approx(times)
    assert [frame.index for frame in frames if frame.after_gap] == [6]
    assert open_video(write_video("a.mp4", FRAMES, times=times)).rate == pytest.approx(10, rel=0.2)


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {}), ("a.mp4", {})]
)
def test_a_truncated_file_is_named(name, options):
    path = write_video(name, scene(100), options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(VideoError, match=rf"^{name}: .*truncated"):
        list(open_video(name).frames())


def test_files_without_video_are_named():
    Path("text.mp4").write_text("not a video\n" * 500)
    Path("notes.txt").write_text("not a video\n" * 500)
    Path("empty.mp4").touch()
    with av.open("sound.mp4", "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        sound.sample_rate = 8000
        container.mux(stream.encode(sound) + stream.encode())
    for name, cause in [
        ("text.mp4", "cannot be opened"),
        ("empty.mp4", "cannot be opened"),
        ("sound.mp4", "holds no video"),
        ("notes.txt", "holds no video"),
    ]:
        with pytest.raises(VideoError, match=f"^{name}: {cause}"):
            open_video(name)


def test_frames_are_read_in_natural_order_and_nothing_else_is():
    Path("f").mkdir()
    for level, name in enumerate(["2.jpg", "10.jpg", "frame 1.PNG", "Frame 2.bmp", "frame 11.webp", "g.gif"]):
        PIL.Image.new("L", (8, 8), 40 * level).save(f"f/{name}")
    for name in ("._2.jpg", ".DS_Store", "notes.txt", "10.jpg~"):
        Path("f", name).write_text("x")
    assert [round(frame.image.mean() / 40) for frame in open_video("f").frames()] == [0, 1, 2, 3, 4, 5]


def test_images_are_read_as_a_viewer_shows_them():
    Path("f").mkdir()
    colour = PIL.Image.fromarray(FRAMES[0])
    turned = PIL.Image.Exif()
    turned[0x0112] = 6
    colour.rotate(90, expand=True).save("f/1.jpg", exif=turned, quality=98)
    colour.convert("CMYK").save("f/2.tif")
    colour.convert("RGBA").save("f/3.png")
    colour.quantize().save("f/4.png")
    PIL.Image.fromarray(FRAMES[0, ..., 1].astype(np.uint16) * 257).save("f/5.png")
    assert_shows(open_video("f").frames(), np.stack([FRAMES[0]] * 4 + [FRAMES[0][..., [1, 1, 1]]]))


def test_videos_are_found_below_a_folder_and_spelled_as_given():
    write_video("cam/b10.mp4", FRAMES)
    write_video("cam/b9.mp4", FRAMES)
    write_frames("cam/day/frames", FRAMES[:2])
    write_frames("cam", FRAMES[:1], "thumbnail{}.jpg")
    Path("cam/day/loop").symlink_to("..")
    assert find_videos("./cam/") == ["./cam/b9.mp4", "./cam/b10.mp4", "./cam/day/frames"]


@pytest.mark.parametrize("size", [(64, 96), (63, 95)])
def test_written_video_keeps_size_count_and_rate(size):
    frames = FRAMES[:, : size[0], : size[1]]
    with VideoWriter(Path("a.mp4"), 30000 / 1001) as writer:
        for frame in frames:
            writer.write(np.ascontiguousarray(frame))
    assert decode("a.mp4").shape == frames.shape
    with av.open("a.mp4") as container:
        assert container.streams.video[0].average_rate == Fraction(30000, 1001)


def test_a_change_of_frame_size_within_a_recording_is_followed():
    parts = (write_video("a.ts", FRAMES), write_video("b.ts", FRAMES[:, :32, :48]))
    Path("joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames = list(open_video("joined.ts").frames())
    assert [frame.image.shape[:2] for frame in frames] == [(64, 96)] * 24 + [(32, 48)] * 24
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(48) / 10)  # its clock starts again


def test_a_corrupt_packet_is_a_damaged_frame_and_shifts_nothing():
    path = write_video("a.avi", FRAMES, codec="mjpeg", pix_fmt="yuvj420p")
    with av.open(path) as container:
        packet = bytes(list(container.demux(video=0))[9])
    path.write_bytes(path.read_bytes().replace(packet, b"\xff\xd8" + bytes(len(packet) - 2)))
    frames = list(open_video(path).frames())
    assert [frame.index for frame in frames if frame.damage] == [9]
    assert_shows(frames[10:], FRAMES[10:], tolerance=2)
    assert frames[-1].time_s == pytest.approx(2.3)


def test_sound_that_outlasts_the_picture_is_not_truncation():
    with av.open("a.mkv", "w") as container:
        video = container.add_stream("libx264", 10, width=96, height=64)
        audio = container.add_stream("aac", 8000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 40_000), np.float32), "fltp", "mono")
        sound.sample_rate, sound.pts = 8000, 0
        for pixels in FRAMES:
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(video.encode() + audio.encode(sound) + audio.encode())
    assert len(list(open_video("a.mkv").frames())) == 24


def test_writing_the_same_frames_gives_the_same_video():
    for name in "abc":
        with VideoWriter(Path(f"{name}.mp4"), 10) as writer:
            for frame in scene(80):
                writer.write(frame)
    assert len({decode(f"{name}.mp4").tobytes() for name in "abc"}) == 1
