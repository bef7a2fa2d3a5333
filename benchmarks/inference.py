"""Time inference at 224 pixels beside ONNX Runtime, OpenVINO and MNN in float32, which must be installed.

    python benchmarks/inference.py [--rounds N]

All run the same weights on the same number of threads, and must agree. They take turns, each for
several calls in a row, after a pause in which the threads of the one before stop spinning.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from timing import heading, row, taking_turns

import resnetkit as rk

CASES = [(name, batch) for name in ("resnet18", "resnet50") for batch in (1, 16)]


def mnn(path, array, threads):
    import MNN

    # The library's own converter, without its command, which sends a report.
    converted = path + ".mnn"
    arguments = ["mnnconvert", "-f", "ONNX", "--modelFile", path, "--MNNModel", converted]
    convert = f"import _tools; _tools.mnnconvert({arguments!r})"
    subprocess.run([sys.executable, "-c", convert], check=True, capture_output=True)
    settings = {"backend": 0, "numThread": threads, "precision": "normal"}
    runtime = MNN.nn.create_runtime_manager((settings,))
    module = MNN.nn.load_module_from_file(converted, ["x"], ["y"], runtime_manager=runtime)

    def call():
        result = module.forward([MNN.expr.const(array, list(array.shape), MNN.expr.NCHW)])[0]
        return MNN.expr.convert(result, MNN.expr.NCHW).read().copy()

    return call


def peers(model, images):
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # or importing it sends a report
    import onnxruntime
    import openvino

    onnxruntime.disable_telemetry_events()
    threads, array = torch.get_num_threads(), images.numpy()
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.onnx"))
        torch.onnx.export(
            model, (images,), path, input_names=["x"], output_names=["y"], external_data=False, verbose=False
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options)
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        on_mnn = mnn(path, array, threads)
    return {
        "ONNX Runtime": lambda: session.run(None, {"x": array})[0],
        "OpenVINO": lambda: request.infer(array)[0],
        "MNN": on_mnn,
    }


@torch.no_grad()
def measure(name, batch, rounds):
    model, images = rk.create(name).eval(), torch.randn(batch, 3, 224, 224)
    frozen, fast = rk.freeze(model), rk.accelerate(model)
    in_int16 = rk.freeze(model, precision="int16")
    calls, expected = (
        {"frozen": lambda: frozen(images), "accelerated": lambda: fast(images), **peers(model, images)},
        model(images),
    )
    for call in calls.values():
        assert (torch.as_tensor(call()) - expected).norm() < 1e-4 * expected.norm()
    assert (in_int16(images) - expected).norm() < 1e-2 * expected.norm()
    calls = {"int16": lambda: in_int16(images), **calls}
    times = {side: [] for side in calls}
    for _ in range(rounds):
        for side, call in calls.items():
            time.sleep(0.2)
            times[side].append(taking_turns({side: call}, max(10 // batch, 1), warm_up=1)[side])
    return {side: statistics.median(seconds) for side, seconds in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    ours = "`freeze` in int16, images/s", "`freeze` in float32", "`accelerate` in float32"
    heading("Network", "Batch", *ours, "ONNX Runtime", "OpenVINO", "MNN", "Ratio, int16", "Ratio, float32")
    for name, batch in CASES:
        seconds = list(measure(name, batch, rounds).values())
        ratios = (f"{min(seconds[3:]) / each:.2f}x" for each in seconds[:2])
        row(name, batch, *(f"{batch / each:.1f}" for each in seconds), *ratios)


if __name__ == "__main__":
    main()
