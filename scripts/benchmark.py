#!/usr/bin/env python3
"""Measures perch beside the bare engine and a Python pipeline, in one run on one GPU.

The references are in the folder `references`. This needs g++, the CUDA toolkit, mosquitto and mosquitto_sub, and the
Python packages onnx, onnxruntime, torch, opencv-python-headless and matplotlib.
It prints a Markdown table, and writes every figure to benchmark.json and a plot to benchmark.svg.
"""

import argparse
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
REFERENCES = Path(__file__).resolve().parent / "references"
CUDA = Path("/usr/local/cuda")


def camera_table(name: str, photo: Path, fps: int = 30) -> str:
    keys = f'width = 1920\nheight = 1080\nformat = "yuyv"\nfps = {fps}\nloop = true\n'
    return f"[camera.{name}]\nsource = {json.dumps(str(photo))}\n{keys}"


def output_of(*command: object) -> str:
    return subprocess.run([str(part) for part in command], check=True, text=True, stdout=subprocess.PIPE).stdout


def resolved(text: str) -> Path:
    return Path(text).resolve()


def common_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--perch", type=resolved, default="target/release/perch")
    parser.add_argument("--photo", type=resolved, required=True)
    parser.add_argument("--out", type=resolved, default=".")
    return parser


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


def wait_for(check: Callable[[], object], seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not check():
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing happened for {seconds} s")
        time.sleep(0.05)


def clock_offset() -> float:
    """How far the wall clock, which mosquitto_sub prints, is ahead of CLOCK_MONOTONIC."""
    return max(time.time() - time.monotonic() for _ in range(5))


def percentile(values: list[float], percent: int) -> float:
    return sorted(values)[min(len(values) * percent // 100, len(values) - 1)]


@contextmanager
def running(*command: object, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as file, subprocess.Popen([str(part) for part in command], stdout=file, stderr=file) as child:
        try:
            yield child
        finally:
            child.terminate()


@contextmanager
def broker(folder: Path) -> Iterator[int]:
    """Runs mosquitto on loopback, and yields its port."""
    port = free_port()
    config = folder / "mosquitto.conf"
    config.write_text(f"user root\nset_tcp_nodelay true\nlistener {port} 127.0.0.1\nallow_anonymous true\n")
    with running("mosquitto", "-c", config, log=folder / "mosquitto.log"):
        wait_for(lambda: " running" in (folder / "mosquitto.log").read_text(), 10)
        yield port


def use_tensorrt(tensorrt: Path, folder: Path) -> None:
    libraries = f"{tensorrt}/lib:{CUDA}/lib64:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    os.environ.update(PERCH_CACHE_DIR=f"{folder}/cache", PERCH_STATE_DIR=str(folder), LD_LIBRARY_PATH=libraries)
    os.environ.update(PYTHONPATH=f"{tensorrt}/python", ORT_DISABLE_TELEMETRY="1")


class BareEngine:
    """Compiles and runs references/bare_engine.cpp."""

    def __init__(self, tensorrt: Path, folder: Path) -> None:
        self.program = folder / "bare_engine"
        flags = ["-O2", "-std=c++17", "-w", "-pthread", f"-I{tensorrt}/include", f"-I{CUDA}/include", f"-L{CUDA}/lib64"]
        libraries = ["-lcudart", *tensorrt.glob("lib/*.so.1")]
        output_of("g++", REFERENCES / "bare_engine.cpp", "-o", self.program, *flags, *libraries)

    def build(self, model: Path, batch: int = 1) -> Path:
        """Builds a plan for one batch size. This TensorRT needs FP16 in the graph, so ONNX Runtime converts it."""
        import onnx
        from onnxruntime.transformers.onnx_model import OnnxModel

        graph = onnx.load(model)
        graph.graph.input[0].type.tensor_type.shape.dim[0].dim_value = batch
        converted = OnnxModel(graph)
        converted.convert_float_to_float16(keep_io_types=True, use_symbolic_shape_infer=False)
        half, plan = (self.program.with_name(f"{model.stem}-{batch}.{ending}") for ending in ("onnx", "plan"))
        converted.save_model_to_file(str(half))
        output_of(self.program, "build", half, plan)
        return plan

    def times(self, plan: Path, runs: int = 1000) -> dict[int, Json]:
        return {int(threads): it for threads, it in json.loads(output_of(self.program, "time", plan, runs)).items()}

    def start(self, plan: Path) -> tuple[float, float]:
        """The seconds of a whole process that runs once, and its peak RSS."""
        began = time.monotonic()
        rss = json.loads(output_of(self.program, "once", plan))["rss_mb"]
        return time.monotonic() - began, rss


def references(arguments: argparse.Namespace, folder: Path) -> Json:
    bare = BareEngine(arguments.tensorrt, folder)
    plan = bare.build(arguments.model)
    times = bare.times(plan)
    starts, peaks = zip(*(bare.start(plan) for _ in range(3)), strict=True)
    python = json.loads(output_of(sys.executable, REFERENCES / "python_pipeline.py", plan, arguments.photo))
    return {
        "bare_ms": {threads: it["p50_ms"] for threads, it in times.items()},
        "bare_fps": {threads: it["fps"] for threads, it in times.items()},
        "bare_rss_mb": statistics.median(peaks),
        "bare_start_s": statistics.median(starts),
        "python_ms": min(it["p50_ms"] for it in python.values()),
        "python_one_thread_cpu_ms": python["one_thread"]["cpu_ms"],
    }


@dataclass
class BrokerRuns:
    """Measures runs of perch that publish to a broker on loopback."""

    arguments: argparse.Namespace
    folder: Path
    port: int

    def messages(self) -> list[tuple[float, str, Json]]:
        """Returns the messages that have arrived, each with its arrival time on CLOCK_MONOTONIC."""
        offset = clock_offset()
        lines = (line.split(" ", 2) for line in (self.folder / "received").read_text().split("\n")[:-1])
        return [(float(at) - offset, topic, json.loads(payload)) for at, topic, payload in lines if topic != "probe"]

    @contextmanager
    def perch(self, topic: str, cameras: int, wait: str, realtime: bool, *flags: object) -> Iterator[tuple[int, float]]:
        """Starts perch. Yields its process id and start time once a subscriber has the first message on `topic`."""
        config = f'[device]\nname = "b"\n[mqtt]\nurl = "mqtt://127.0.0.1:{self.port}"\n[model.m]\npreset = "yolox"\n'
        config += f'source = {json.dumps(str(self.arguments.model))}\nbackend = "tensorrt"\nwait = "{wait}"\n'
        for index in range(cameras):
            config += camera_table(f"c{index}", self.arguments.photo)
            config += f"realtime = {json.dumps(realtime)}\n"
        (self.folder / "perch.toml").write_text(config)
        received = self.folder / "received"
        listen = ["-h", "127.0.0.1", "-p", self.port, "-R", "-F", "%U %t %p", "-t", "probe", "-t", f"perch/b/{topic}"]
        with running("mosquitto_sub", *listen, log=received):
            probe = ["mosquitto_pub", "-h", "127.0.0.1", "-p", self.port, "-t", "probe", "-m", "x"]
            wait_for(lambda: output_of(*probe) or received.stat().st_size)
            began = time.monotonic()
            command = [self.arguments.perch, "run", self.folder / "perch.toml", *flags]
            with running(*command, log=self.arguments.out / "perch.log") as child:
                wait_for(lambda: "perch/" in received.read_text(), 60)
                yield child.pid, began
            time.sleep(0.2)

    def start(self) -> Json:
        times, peaks = [], []
        for _ in range(7):
            with self.perch("results/#", 1, "sleep", True) as (pid, began):
                time.sleep(0.3)
                peaks.append(peak_rss_mb(pid))
            times.append(self.messages()[0][0] - began)
        return {"start_s": statistics.median(times), "starts_s": times, "rss_mb": statistics.median(peaks)}

    def to_subscriber(self, wait: str) -> Json:
        trace, offset = self.folder / "trace.json", clock_offset()
        with self.perch("results/#", 1, wait, True, "--trace", trace):
            time.sleep(self.arguments.seconds)
        if abs(step := clock_offset() - offset) > 20e-6:
            raise RuntimeError(f"the wall clock was set by {1000 * step:.2f} ms, which spoils the times; run again")
        events = json.loads(trace.read_text())
        captured = {event["args"]["frame"]: event["ts"] / 1e6 for event in events if event["name"] == "capture"}
        times = [1000 * (at - captured[result["frame"]]) for at, _, result in self.messages()]
        stages = defaultdict(list)
        for event in (event for event in events if event["ph"] == "X"):
            stages[event["name"]].append(event["dur"] / 1000)
        spread = {name: [percentile(values, 50), percentile(values, 99)] for name, values in stages.items()}
        return {"frames": len(times), "p50_ms": percentile(times, 50), "p99_ms": percentile(times, 99), **spread}

    def many_cameras(self) -> Json:
        with self.perch("results/#", 32, "sleep", True):
            time.sleep(self.arguments.seconds)
        frames = defaultdict(set)
        for _, topic, result in self.messages():
            frames[topic].add(result["frame"])
        if len(frames) != 32:
            raise RuntimeError(f"only {len(frames)} cameras gave results")
        expected = sum(max(numbers) + 1 for numbers in frames.values())
        return {"expected": expected, "missing": expected - sum(map(len, frames.values()))}

    def long_run(self) -> Json:
        def reports() -> list[Json]:
            return [health for *_, health in self.messages() if health["engines"]["m"]["frames"] > 1000]

        def frames() -> int:
            counts = [health["engines"]["m"]["frames"] for health in reports()] or [0]
            return int(counts[-1] - counts[0])

        with self.perch("health", 1, "sleep", False):
            wait_for(lambda: frames() >= self.arguments.frames, 3600)
        first, last = reports()[0]["memory"], reports()[-1]["memory"]
        return {
            "frames": frames(),
            "allocations": last["cuda_allocations"] - first["cuda_allocations"],
            "rss_growth_mb": round(last["rss_mb"] - first["rss_mb"], 1),
            "longest_ms": max(health["engines"]["m"]["stages"]["infer"]["max_ms"] for health in reports()),
        }


def peak_rss_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return max(int(kilobytes) for kilobytes in re.findall(r"Vm(?:HWM|RSS):\s+(\d+)", status)) / 1024


def through_broker(arguments: argparse.Namespace, folder: Path) -> Json:
    with broker(folder) as port:
        runs = BrokerRuns(arguments, folder, port)
        figures = {"to_subscriber": {wait: runs.to_subscriber(wait) for wait in ("spin", "sleep")}}
        return {**figures, **runs.start(), "many_cameras": runs.many_cameras(), "long_run": runs.long_run()}


def table(figures: Json) -> str:
    runs = {(run["engines"], run["wait"]): run for run in figures["bench"]["runs"]}
    bare, python, bare_fps = figures["bare_ms"][1], figures["python_ms"], figures["bare_fps"][4]
    cpu, python_cpu = runs[1, "sleep"]["cpu_ms_a_frame"], figures["python_one_thread_cpu_ms"]
    start, bare_start, rss, bare_rss = (figures[key] for key in ("start_s", "bare_start_s", "rss_mb", "bare_rss_mb"))
    many, long, received = figures["many_cameras"], figures["long_run"], figures["to_subscriber"]

    on_device = {(run["engines"], run["wait"]): run for run in figures["on_device"]["runs"]}

    def p50(engines: int, wait: str, runs: dict[tuple[int, str], Json] = runs) -> float:
        return float(runs[engines, wait]["latency"]["p50_ms"])

    def fps(wait: str, runs: dict[tuple[int, str], Json] = runs) -> float:
        return float(runs[4, wait]["frames_a_second"])

    def both(cell: Callable[[str], str]) -> list[str]:
        return [cell("spin"), cell("sleep")]

    rows = [
        ["", "Reference", "perch, spinning", "perch, sleeping"],
        ["---"] * 4,
        [
            "Frame to boxes, p50",
            f"bare engine {bare:.3f} ms",
            *both(lambda wait: f"{p50(1, wait):.3f} ms ({p50(1, wait) / bare:.2f}x)"),
        ],
        ["The same", f"Python {python:.2f} ms", *both(lambda wait: f"{python / p50(1, wait):.1f}x faster")],
        ["CPU time a frame", f"Python, one thread {python_cpu} ms", "", f"{cpu:.3f} ms ({python_cpu / cpu:.0f}x less)"],
        [
            "Frame to subscriber at 30 frames/s, p50 and p99",
            "",
            *both(lambda wait: f"{received[wait]['p50_ms']:.2f} and {received[wait]['p99_ms']:.2f} ms"),
        ],
        [
            "Latency with two engines, over one",
            f"bare engine {figures['bare_ms'][2] / bare:.2f}x",
            *both(lambda wait: f"{p50(2, wait) / p50(1, wait):.2f}x"),
        ],
        [
            "Frames/s of four engines",
            f"bare engine {bare_fps:.0f}",
            *both(lambda wait: f"{fps(wait):.0f} ({fps(wait) / bare_fps:.0%})"),
        ],
        [
            "A frame on the device to boxes, p50",
            f"bare engine {bare:.3f} ms",
            *both(lambda wait: f"{p50(1, wait, on_device):.3f} ms ({p50(1, wait, on_device) / bare:.2f}x)"),
        ],
        [
            "Frames/s of four engines on such frames",
            f"bare engine {bare_fps:.0f}",
            *both(lambda wait: f"{fps(wait, on_device):.0f} ({fps(wait, on_device) / bare_fps:.0%})"),
        ],
        ["Start to first result", f"bare engine {bare_start:.2f} s", "", f"{start:.2f} s ({start / bare_start:.2f}x)"],
        ["Peak RSS", f"bare engine {bare_rss:.0f} MB", "", f"{rss:.0f} MB ({rss - bare_rss:+.0f})"],
        ["32 cameras: results missing", "", "", f"{many['missing']} of {many['expected']}"],
        [
            f"{long['frames']} frames: CUDA allocations; RSS growth; longest inference",
            "",
            "",
            f"{long['allocations']}; {long['rss_growth_mb']} MB; {long['longest_ms']:.1f} ms",
        ],
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(figures: Json, path: Path) -> None:
    from matplotlib.figure import Figure

    runs = {(run["engines"], run["wait"]): run for run in figures["bench"]["runs"]}
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    times = [figures["python_ms"], *(runs[1, wait]["latency"]["p50_ms"] for wait in ("sleep", "spin"))]
    names = ["Python pipeline", "perch, sleeping", "perch, spinning", "Bare engine"]
    bars = left.barh(names, [*times, figures["bare_ms"][1]], color=["#c77", "#7ab", "#268", "#999"])
    left.bar_label(bars, fmt=" %.2f")
    left.set(title="1080p frame to boxes, p50 (ms)", xmargin=0.15)
    counts = [1, 2, 4]
    right.plot(counts, [figures["bare_fps"][count] for count in counts], "o-", color="#999", label="Bare engine")
    for wait, colour, label in [("spin", "#268", "perch, spinning"), ("sleep", "#7ab", "perch, sleeping")]:
        right.plot(counts, [runs[count, wait]["frames_a_second"] for count in counts], "o-", color=colour, label=label)
    right.set(title="Frames a second", xlabel="Engines", xticks=counts, ylim=0)
    right.legend(frameon=False)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main() -> None:
    parser = common_parser(__doc__)
    parser.add_argument("--tensorrt", type=resolved, required=True, help="the folder with lib, include and python")
    parser.add_argument("--model", type=resolved, required=True, help="YOLOX-nano as ONNX")
    parser.add_argument("--seconds", type=float, default=20, help="the length of each run at 30 frames/s")
    parser.add_argument("--frames", type=int, default=200_000, help="the number of frames in the long run")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        use_tensorrt(arguments.tensorrt, Path(folder))
        model = ["--model", arguments.model, "--preset", "yolox", "--backend", "tensorrt"]
        output_of(arguments.perch, "models", "build", *model)
        figures = references(arguments, Path(folder))
        bench = [arguments.perch, "bench", *model, "--picture", arguments.photo, "--engines", 4, "--json"]
        figures |= {"bench": json.loads(output_of(*bench)), "on_device": json.loads(output_of(*bench, "--on-device"))}
        figures |= through_broker(arguments, Path(folder))
    (arguments.out / "benchmark.json").write_text(json.dumps(figures, indent=1))
    print(f"{figures['bench']['gpu']}, TensorRT {figures['bench']['tensorrt']}\n\n{table(figures)}")
    plot(figures, arguments.out / "benchmark.svg")


if __name__ == "__main__":
    main()
