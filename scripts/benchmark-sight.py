#!/usr/bin/env python3
"""Prints the timings of docs/tiles.md and docs/tracking.md: scripts/benchmark-sight.py [tiles] [appearance]

It needs a GPU, the test data, Pillow, and what benchmark.py needs for the bare engine. PERCH_TEST_EXE names the perch
to measure; the default is a release build. PERCH_TEST_TENSORRT names TensorRT's folder; the default is .tensorrt.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmark import BareEngine, free_port, percentile, use_tensorrt
from PIL import Image

PROJECT = Path(__file__).resolve().parent.parent
PERCH = os.environ.get("PERCH_TEST_EXE", str(PROJECT / "target/release/perch"))
DATA = Path(os.environ["PERCH_TEST_DATA"])
WEIGHTS = Path(os.environ.get("PERCH_TEST_MODEL", DATA / "models/yolox_nano.onnx"))
TENSORRT = Path(os.environ.get("PERCH_TEST_TENSORRT", PROJECT / ".tensorrt"))
SECONDS = float(os.environ.get("PERCH_TEST_SECONDS", "10"))
# Engines for batches are built in the background, in about 10 s each, and `health` does not show that they are coming.
BATCHED_SECONDS = max(SECONDS, 30)
# The passes that `auto` makes over a 4K frame, and the bare engine's batches, which nearly divide that.
PASSES = 110
BARE_BATCHES = (28, 55, 110)
# The camera keys for a frame that lies in the GPU's memory, as a network camera's does, and for one in the host's.
SOURCES = {"device": "source = 'frame.jpg'\ndecoder = 'gpu'", "host": "source = 'frame.jpg'\ndecoder = 'cpu'"}


def collage(folder: Path, width: int, height: int, side: int) -> None:
    photos = sorted((DATA / "coco/images").iterdir())
    frame = Image.new("RGB", (width, height))
    places = [(x, y) for y in range(0, height, side) for x in range(0, width, side)]
    for number, place in enumerate(places):
        frame.paste(Image.open(photos[number % len(photos)]).convert("RGB").resize((side, side)), place)
    frame.save(folder / "frame.jpg")


def with_open_batch(folder: Path) -> Path:
    """YOLOX is published with a batch size of 1, which its input, its output and the shapes of its Reshapes hold."""
    import onnx

    model = onnx.load(WEIGHTS)
    shapes = {node.input[1] for node in model.graph.node if node.op_type == "Reshape"}
    for constant in (it for it in model.graph.initializer if it.name in shapes):
        shape = onnx.numpy_helper.to_array(constant).copy()
        shape[0] = 0
        constant.CopyFrom(onnx.numpy_helper.from_array(shape, constant.name))
    for tensor in (model.graph.input[0], model.graph.output[0]):
        tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
    del model.graph.value_info[:]
    onnx.save(model, folder / "open.onnx")
    return folder / "open.onnx"


def stages_since(trace: Path, since: float) -> dict[str, float]:
    """The p50 in ms of each stage, and of a frame's time from `wait` to `decode` as `frame`."""
    frames: dict[int, dict[str, float]] = defaultdict(dict)
    for event in json.loads(trace.read_text()):
        if event["ph"] == "X" and event["ts"] / 1e6 > since:
            frames[event["args"]["frame"]][event["name"]] = event["dur"] / 1000
    whole = [it for it in frames.values() if "wait" in it]
    for it in whole:
        it["frame"] = sum(it[name] for name in ("wait", "prepare", "infer", "decode"))
    names = ("frame", "wait", "prepare", "infer", "decode", "publish")
    return {name: round(percentile([it[name] for it in whole], 50), 3) for name in names}


def measure(folder: Path, model: Path, model_keys: str, camera_keys: str, seconds: float = SECONDS) -> dict[str, float]:
    """Plays a picture as a camera. Only the seconds after the engine's last change of instances or batch count."""
    port = free_port()
    config = f"[mqtt]\nlisten = '127.0.0.1:{free_port()}'\n[web]\nlisten = '127.0.0.1:{port}'\n"
    config += f"[model.m]\nsource = '{model}'\npreset = 'yolox'\n{model_keys}\n"
    (folder / "perch.toml").write_text(f"{config}[camera.c]\nloop = true\nrealtime = true\n{camera_keys}\n")
    variables = {**os.environ, "PERCH_STATE_DIR": str(folder), "PERCH_LOG": "error"}
    command = [PERCH, "run", f"{folder}/perch.toml", "--trace", f"{folder}/trace.json"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL) as perch:
        try:
            shape, since = None, time.monotonic()
            while perch.poll() is None:
                time.sleep(0.25)
                try:
                    health: dict[str, Any] = json.load(urllib.request.urlopen(f"http://127.0.0.1:{port}/healthz"))
                except urllib.error.HTTPError as not_ready:
                    health = json.load(not_ready)
                except OSError:
                    continue
                engine = health["engines"]["m"]
                if not engine["frames"] or shape != (engine["instances"], engine.get("batch")):
                    shape, since = (engine["instances"], engine.get("batch")), time.monotonic()
                elif time.monotonic() - since >= seconds:
                    break
            else:
                sys.exit(f"perch ended with the code {perch.returncode}")
        finally:
            perch.terminate()
    return {"instances": engine["instances"], "batch": engine["batch"], **stages_since(folder / "trace.json", since)}


def tiles(folder: Path) -> None:
    collage(folder, 3840, 2160, 416)
    batched, bare = with_open_batch(folder), BareEngine(TENSORRT, folder)
    for model, batch in [(WEIGHTS, 1), *((batched, batch) for batch in BARE_BATCHES)]:
        times, runs = bare.times(bare.build(model, batch), 40), -(-PASSES // batch)
        one, four = runs * times[1]["p50_ms"], 1000 * runs / times[4]["fps"]
        print(f"The bare engine at a batch of {batch}: {one:.2f} ms on one thread, and {four:.2f} ms on four")
    for model, place in ((batched, "device"), (batched, "host"), (WEIGHTS, "device")):
        seconds = BATCHED_SECONDS if model == batched else SECONDS
        figures = measure(folder, model, "tiles = 'auto'", f"{SOURCES[place]}\nfps = 30", seconds)
        print(f"4K on the {place}: {figures}")


def appearance(folder: Path) -> None:
    """The stage `publish` has the histograms, the tracker and the events, so its growth is their cost."""
    collage(folder, 1920, 1080, 540)
    for place, source in SOURCES.items():
        for keys in ("track = false", "appearance = false", "appearance = true"):
            camera = f"{source}\nfps = 60\npublish = 'never'\n{keys}"
            figures = measure(folder, WEIGHTS, "min_score = 0.001\ntop_k = 20", camera)
            print(f"20 objects on the {place}, {keys}: {figures['publish']} ms")


BENCHMARKS = {"tiles": tiles, "appearance": appearance}
if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"there is no benchmark {unknown.pop()}; there are: {', '.join(BENCHMARKS)}")
    for name in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as scratch:
            use_tensorrt(TENSORRT, Path(scratch))
            BENCHMARKS[name](Path(scratch))
