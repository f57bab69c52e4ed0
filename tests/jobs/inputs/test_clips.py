import os

import pytest

from cluster.errors import StartupError
from cluster.output.validation import mark_name_collisions
from cluster.storage import parse_location
from jobs.inputs.clips import list_clips
from tests.cluster.text_job import write_files

FRAMES = [f"{number}.png" for number in (8, 9, 10, 11)]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def create_files(tmp_path):
    return lambda *paths: write_files(tmp_path, dict.fromkeys(paths, "x"))


def list_clips_by_key(source, output="out"):
    return {clip.key: clip for clip in mark_name_collisions(list_clips(str(source), parse_location(output)))}


def list_keys(source, output="out"):
    return sorted(list_clips_by_key(source, output))


def test_ignores_non_media_and_keeps_names_distinct(create_files):
    names = ["-dash.mp4", "100%d.MOV", "a b/é.MTS", "a.avi", "a.mp4", "http:x.webm"]
    ignored_names = [
        ".DS_Store",
        "._a.mp4",
        "Thumbs.db",
        "notes.txt",
        "a.jpg",
        ".git/b.mp4",
        "@eaDir/a.mp4/c.mp4",
    ]
    create_files(
        *(f"in/{name}" for name in names + ignored_names), "in/thumbs/thumb1.jpg", "in/thumbs/thumb2.jpg"
    )
    clips = list_clips_by_key("in")
    assert sorted(clips) == names
    assert not any(clip.problem for clip in clips.values())
    assert (clips["a.avi"].outputs[0], clips["a.mp4"].outputs) == ("a.avi.mp4", ("a.mp4",))


def test_named_file_is_one_clip(create_files):
    create_files("in/take [1].insv", "in/take 1.insv")
    assert list_keys("in/take [1].insv") == ["take [1].insv"]


def test_numbered_image_directories_are_clips(create_files):
    root = create_files(*(f"in/cat/img/{name}" for name in FRAMES), "in/cat/img/notes.txt")
    assert list_clips_by_key("in")["cat/img"].outputs == ("cat/img.mp4",)
    assert list_keys("in/cat/img") == list_keys("in/cat/img/*.png") == ["img"]
    original_fingerprint = list_clips_by_key("in")["cat/img"].fingerprint
    (root / "in/cat/img/notes.txt").write_text("changed")
    assert list_clips_by_key("in")["cat/img"].fingerprint == original_fingerprint
    (root / "in/cat/img/9.png").write_text("changed")
    assert list_clips_by_key("in")["cat/img"].fingerprint != original_fingerprint


def test_photo_directory_is_clip_only_if_named(create_files):
    create_files("in/a.mp4", *(f"in/lapse/IMG_000{number}.JPG" for number in range(4)))
    assert (list_keys("in"), list_keys("in/lapse")) == (["a.mp4"], ["lapse"])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.mp4", ["a.mp4"]),
        ("**/*.mp4", ["a.mp4", "cam1/b.mp4", "cam1/deep/c.mp4"]),
        ("cam?", ["cam1/b.mp4", "cam1/deep/c.mp4", "cam2/d.avi"]),
        ("*/[bd].*", ["cam1/b.mp4", "cam2/d.avi"]),
    ],
)
def test_glob_patterns_match_clips(create_files, pattern, expected):
    create_files(*(f"trip [24]/{name}" for name in ("a.mp4", "cam1/b.mp4", "cam1/deep/c.mp4", "cam2/d.avi")))
    assert list_keys(f"trip [24]/{pattern}") == expected


@pytest.mark.parametrize("source", ["in", "in/**/*.mp4"])
def test_nested_outputs_are_excluded(create_files, source):
    root = create_files(
        "in/a.mp4", "in/out/videos/a.mp4", "in/old/videos/a.mp4", "in/old/_steadytrack/settings.json"
    )
    (root / "in/alias").symlink_to(root / "in/out")
    (root / "link").symlink_to(root / "in/out")
    assert list_keys(source, "in/out") == list_keys(source, "link") == ["a.mp4"]
    assert list_keys("in/old") == ["videos/a.mp4"]


def test_input_may_equal_output(create_files):
    create_files(
        "in/a.mp4", "in/videos/a.mp4", "in/superseded/1/videos/b.mp4", "in/_steadytrack/settings.json"
    )
    assert list_keys("in", "in") == ["a.mp4"]


@pytest.mark.parametrize(
    ("paths", "failed_key"),
    [
        (["a.avi", "a.avi.mp4"], "a.avi"),
        (["a.avi", "a.avi.mkv"], "a.avi"),
        (["a.mp4", *(f"a/{name}" for name in FRAMES)], "a"),
        (["a.avi", "a.avi.mp4/b.mp4"], "a.avi"),
    ],
)
def test_name_collision_fails_renamed_clip(create_files, paths, failed_key):
    create_files(*(f"in/{path}" for path in paths))
    clips = list_clips_by_key("in")
    assert len(clips) == 2
    assert [key for key, clip in clips.items() if clip.problem] == [failed_key]
    assert "rename one" in clips[failed_key].problem


def test_broken_links_and_undecodable_names_fail_individually(create_files):
    root = create_files("in/a.mp4")
    (root / "in/broken.mp4").symlink_to(root / "nothing")
    try:
        (root / "in" / os.fsdecode(b"caf\xe9.mp4")).touch()
    except OSError:
        pytest.skip("this filesystem accepts only UTF-8 names")
    problems = {
        key: clip.problem and clip.problem.rpartition(": ")[2]
        for key, clip in list_clips_by_key("in").items()
    }
    assert problems == {
        "a.mp4": None,
        "broken.mp4": "broken symbolic link",
        "caf\\udce9.mp4": "its name is not valid UTF-8; rename it",
    }


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "a, b.mp4\nsub/c.mp4"),
        ("list.TXT", '\ufeff# clips\r\n"a, b.mp4" \r\n\r\n.\\sub\\c.mp4\r\nsub/c.mp4\r\n\x1a'),
        ("list.txt", "a, b.mp4\rsub\r"),
        ("list.csv", '"a, b.mp4"\nsub/c.mp4\n'),
        ("list.csv", '# export\n#,clip,path\n1,x,"a, b.mp4"\n,\n#2,y, sub/c.mp4\n'),
        ("list.csv", "sep=;\nMy clips;\n\nLabel;File Name\nx;a, b.mp4\ny;sub/c.mp4\n"),
        ("list.csv", '"a, b.mp4",video,3\nsub/c.mp4,walk,4\n'),
        ("list.csv", "sep=;\n1;a, b.mp4;\n2;sub;\n"),
        ("list.csv", 'Cut from day1.mp4\npath\n"a, b.mp4"\nsub/c.mp4\n'),
        ("list.tsv", "video_path\tlabel\na, b.mp4\tx\nsub/c.mp4\n"),
    ],
)
def test_manifest_dialects_are_parsed(create_files, name, text):
    root = create_files("in/a, b.mp4", "in/sub/c.mp4", "in/unlisted.mp4")
    (root / "in" / name).write_bytes(text.encode())
    assert {key: clip.problem for key, clip in list_clips_by_key(f"in/{name}").items()} == {
        "a, b.mp4": None,
        "sub/c.mp4": None,
    }


def test_header_like_directory_hides_no_entry(create_files):
    (create_files("a.mp4", "video/b.mp4") / "list.csv").write_text("a.mp4\nvideo\n")
    assert list_keys("list.csv") == ["a.mp4", "video/b.mp4"]


def test_external_manifest_entries_map_inside_output(create_files):
    root = create_files("in/a.mp4", "up/b.mp4", "external/c.mp4", "in/up/b.mp4")
    entries = [
        root / "in/a.mp4",
        "../up/b.mp4",
        (root / "external/c.mp4").as_uri(),
        "missing.mp4",
        "up/b.mp4",
    ]
    (root / "in/list.txt").write_text("\n".join(map(str, entries)))
    clips = list_clips_by_key("in/list.txt")
    assert {key for key, clip in clips.items() if not clip.problem} == {
        "a.mp4",
        "up/b.mp4",
        f"{root}/external/c.mp4"[1:],
    }
    assert clips["missing.mp4"].problem == f"{root}/in/missing.mp4: no such file"
    assert "rename one" in clips[f"{root}/in/up/b.mp4"].problem


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("list.txt", "a.mp4".encode("utf-16"), "save it as UTF-8"),
        ("list.txt", "a.mp4".encode("utf-16-le"), "save it as UTF-8"),
        ("list.txt", b"", "no video files"),
        ("list.txt", b"b.mp4", "relative to the manifest's directory"),
        ("list.csv", b"a.mp4,b.mp4", "give it the header `path`"),
        ("list.csv", b"the_source,label\na.mp4,1", "give it the header `path`"),
        ("list.xlsx", b"PK", "or as .csv"),
    ],
)
def test_invalid_manifest_error_names_file_and_cause(create_files, name, content, cause):
    (create_files("a.mp4") / name).write_bytes(content)
    with pytest.raises(StartupError, match=f"{name}: .*{cause}"):
        list_keys(name)


@pytest.mark.parametrize(
    ("job", "expected"), [("stabilize", ["a.mp4", "labels/b.mp4"]), ("clean", ["a.mp4"])]
)
def test_labels_directory_is_excluded_only_in_clean_output(tmp_path, job, expected):
    write_files(
        tmp_path, {"a.mp4": "x", "labels/b.mp4": "x", "_steadytrack/settings.json": f'{{"job": "{job}"}}'}
    )
    assert sorted(clip.key for clip in list_clips(str(tmp_path), parse_location(str(tmp_path)))) == expected
