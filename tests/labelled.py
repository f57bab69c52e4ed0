"""Tiny data sets in each layout. Their images are all one small JPEG."""

import cv2
import numpy as np

JPEG = cv2.imencode(".jpg", np.full((48, 64), 128, np.uint8))[1].tobytes()
ROWS = "10,20,30,20\n11,21,30,20\n12,22,30,20\n13,23,30,20\n"
BOXES = np.array([[10 + step, 20 + step, 30, 20] for step in range(4)], float)


def write_files(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def read_files(root):
    """Return the content of every file under `root`, by relative path. Symlinks are resolved."""
    files = {}
    for path in root.iterdir():
        if path.is_dir():
            files.update({f"{path.name}/{name}": content for name, content in read_files(path).items()})
        else:
            files[path.name] = path.read_bytes()
    return files


def build_image_files(directory, numbers=range(1, 5), digits=8):
    return {f"{directory}/{number:0{digits}d}.jpg": JPEG for number in numbers}


def build_lasot(name="kite-21", rows=ROWS, occluded="0,0,0,0", out_of_view="0,0,0,0"):
    directory = f"{name.rpartition('-')[0]}/{name}"
    return {
        f"{directory}/groundtruth.txt": rows,
        f"{directory}/full_occlusion.txt": occluded,
        f"{directory}/out_of_view.txt": out_of_view,
        f"{directory}/nlp.txt": "a kite",
        **build_image_files(f"{directory}/img"),
    }


def build_got10k(split="train", numbers=(1,), absence="0\n0\n0\n0\n", cover="8\n8\n8\n8\n"):
    names = [f"GOT-10k_{split.title()}_{number:06d}" for number in numbers]
    rows = [",".join(f"{value:.4f}" for value in box) + "\n" for box in BOXES]
    files = {f"{split}/list.txt": "".join(f"{name}\n" for name in names)}
    for directory in (f"{split}/{name}" for name in names):
        files |= {
            **build_image_files(directory),
            f"{directory}/groundtruth.txt": "".join(rows[: 1 if split == "test" else 4]),
        }
        if split != "test":
            files |= {
                f"{directory}/absence.label": absence,
                f"{directory}/cover.label": cover,
                f"{directory}/cut_by_image.label": "0\n0\n0\n0\n",
                f"{directory}/meta_info.ini": (
                    "[METAINFO]\nurl: https://example.com/a\nbegin: 00:00:00\nend: 00:00:10\nanno_fps: 10Hz\n"
                    "object_class: box kite\nmotion_class: flying\nmajor_class: kite\nroot_class: object\n"
                    "motion_adverb: slowly\nresolution: (64, 48)\n"
                ),
            }
    return files


def build_otb(name="Kite", rows=ROWS, numbers=range(1, 5)):
    return {f"{name}/groundtruth_rect.txt": rows, **build_image_files(f"{name}/img", numbers, 4)}


def build_vot(rows=None, frame_directory="kite"):
    diamonds = [(x + 15, y, x + 30, y + 10, x + 15, y + 20, x, y + 10) for x, y, _, _ in BOXES]
    rows = rows or "".join(",".join(f"{value:.2f}" for value in corners) + "\n" for corners in diamonds)
    return {"list.txt": "kite\n", "kite/groundtruth.txt": rows, **build_image_files(frame_directory)}


def build_trackingnet(chunk="TRAIN_0", rows=ROWS, frame_count=4):
    return {
        f"{chunk}/anno/-kite_0.txt": rows,
        **build_image_files(f"{chunk}/frames/-kite_0", range(frame_count), 1),
    }


def build_uav123(name="kite1", rows=ROWS):
    return {f"anno/UAV123/{name}.txt": rows, **build_image_files(f"data_seq/UAV123/{name}", digits=6)}


def build_mot(rows=None):
    rows = rows or "".join(
        f"{frame},{track},{10 * track + frame},20,30,20,1,1,0.86667\n"
        for frame in range(1, 5)
        for track in (1, 2)
    )
    return {
        "train/street/gt/gt.txt": rows,
        "train/street/det/det.txt": "1,-1,1,1,5,5,0.9\n",
        "train/street/seqinfo.ini": "[Sequence]\nimDir=img1\nseqLength=4\nimWidth=64\nimHeight=48\n",
        **build_image_files("train/street/img1", digits=6),
    }


def build_plain(rows=ROWS):
    return {"kite/groundtruth.txt": rows, **build_image_files("kite/frames")}


LAYOUT_BUILDERS = {
    "lasot": build_lasot,
    "got10k": build_got10k,
    "otb": build_otb,
    "vot": build_vot,
    "trackingnet": build_trackingnet,
    "uav123": build_uav123,
    "mot": build_mot,
    "plain": build_plain,
}
