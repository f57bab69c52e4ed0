import os
from collections import Counter
from pathlib import Path

import pytest

from cluster.storage import parse_location
from jobs.inputs.clips import find_clips, list_clips
from jobs.inputs.datasets import list_dataset_items
from jobs.inputs.filesystem import CachedFileSystem, InputFileSystem
from jobs.stabilize.dataset.listing import list_dataset
from jobs.stabilize.input_detection import is_dataset
from tests import labelled
from tests.cluster.fake_store import locate_in_fake_store
from tests.cluster.text_job import write_files
from trackclean.datasets.filesystem import LOCAL_FILE_SYSTEM, walk_directories

OUTPUT = parse_location("/nowhere")


def test_walk_matches_on_disk_and_store(tmp_path):
    write_files(tmp_path, {"z": "1", "a/b/c/d": "22", "a/e": "333", "f/g": "", ".hidden/h": "", "f/.i": ""})
    expected = [("", ["z"]), ("/a", ["e"]), ("/a/b", []), ("/a/b/c", ["d"]), ("/f", ["g"])]
    for root in (parse_location(str(tmp_path)), locate_in_fake_store(tmp_path)):
        for file_system in (InputFileSystem(root), CachedFileSystem(root, OUTPUT)):
            walked = walk_directories(file_system, root.path)
            assert [(path.removeprefix(root.path), entries.files) for path, entries in walked] == expected
            (file,) = file_system.stat_files(f"{root.path}/a", ["e"])
            assert (file.size_bytes, file.modified_ns) == (3, (tmp_path / "a/e").stat().st_mtime_ns)


def test_walk_handles_links_cycles_and_pipes(tmp_path):
    write_files(tmp_path, {"in/a.mp4": "1", "in/empty.mp4": "", "elsewhere/b.mp4": "2"})
    for name, target in {"linked": "elsewhere", "loop": "in", "broken.mp4": "nothing"}.items():
        (tmp_path / "in" / name).symlink_to(tmp_path / target)
    os.mkfifo(tmp_path / "in/pipe.mp4")
    assert {clip.key: clip.problem for clip in list_clips(str(tmp_path / "in"), OUTPUT)} == {
        "a.mp4": None,
        "empty.mp4": None,
        "linked/b.mp4": None,
        "broken.mp4": f"{tmp_path}/in/broken.mp4: broken symbolic link",
    }


def test_parent_link_adds_no_files_to_video(tmp_path):
    files = {"a/groundtruth.txt": "1,2,3,4\n", "a/img/00000001.jpg": "x", "a/img/masks/1.png": "x"}
    write_files(tmp_path, files)
    (tmp_path / "a/img/up").symlink_to(tmp_path)
    (item,) = list_dataset_items(parse_location(str(tmp_path)), OUTPUT)
    assert item.nested_files == (f"{tmp_path}/a/img/masks/1.png",)


def test_unreadable_subdirectory_is_skipped(tmp_path, monkeypatch, caplog):
    write_files(tmp_path, {"a.mp4": "1", "private/b.mp4": "2"})
    list_directory = os.scandir

    def deny_private_directory(path):
        if Path(path).name == "private":
            raise PermissionError(path)
        return list_directory(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", deny_private_directory)
        assert [clip.key for clip in list_clips(str(tmp_path), OUTPUT)] == ["a.mp4"]
        with pytest.raises(PermissionError):
            list(walk_directories(LOCAL_FILE_SYSTEM, str(tmp_path)))
    assert "private: permission denied" in caplog.text


@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize("is_remote", [False, True])
def test_detection_and_listing_share_one_walk(tmp_path, monkeypatch, has_labels, is_remote):
    labelled.write_files(
        tmp_path, labelled.build_lasot("kite-1") if has_labels else {"a.mp4": "1", "b/c/d.mp4": "2"}
    )
    listing_counts, list_directory = Counter(), os.scandir
    root = locate_in_fake_store(tmp_path) if is_remote else parse_location(str(tmp_path))
    get_file_info = root.filesystem.get_file_info

    def count_request(target):
        if not isinstance(target, str):
            listing_counts[target.base_dir] += 1
        return get_file_info(target)

    def count_scan(path):
        listing_counts[path] += 1
        return list_directory(path)

    if is_remote:
        root.filesystem.get_file_info = count_request
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", count_scan)
        file_system = CachedFileSystem(root, OUTPUT)
        assert is_dataset("auto", file_system, OUTPUT) == has_labels
        assert list_dataset(file_system, has_warp_output=False) if has_labels else find_clips(file_system)
    directories = [tmp_path] if is_remote else [path for path, _, _ in tmp_path.walk()]
    assert listing_counts == dict.fromkeys(map(str, directories), 1)
