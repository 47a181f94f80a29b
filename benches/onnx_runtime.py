"""Times ONNX Runtime on models and layers, and writes their cases for `vkseq-bench --models`."""

import argparse
import json
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from safetensors.numpy import save_file


@dataclass
class Row:
    model: str
    shapes: dict[str, list[int]] = field(default_factory=dict)
    state: dict[str, str] = field(default_factory=dict)
    fixed: dict[str, int] = field(default_factory=dict)
    # Whether vkseq's time includes reading the outputs back.
    reads_back: bool = True


def silero_vad(streams: int) -> Row:
    shapes = {"input": [streams, 576], "state": [2, streams, 128]}
    return Row("silero_vad", shapes, {"state": "stateN"}, {"sr": 16000})


CACHES = "conv_cache", "tra_cache", "inter_cache"
ROWS = {
    "model.silero_vad.b1": silero_vad(1),
    "model.silero_vad.b256": silero_vad(256),
    "model.dtln_1": Row("dtln_1", state={"input_3": "tf_op_layer_stack_2"}),
    "model.dtln_2": Row("dtln_2", state={"input_5": "tf_op_layer_stack_5"}),
    "model.gtcrn": Row("gtcrn", state={name: f"{name}_out" for name in CACHES}),
    "model.deepfilter_enc.t1000": Row(
        "deepfilter_enc",
        {"feat_erb": [1, 1, 1000, 32], "feat_spec": [1, 2, 1000, 96]},
        reads_back=False,
    ),
}
# The cell, the batch, the hidden size and the steps.
LAYERS = (
    ("lstm", 1, 64, 1000),
    ("lstm", 1, 128, 100),
    ("gru", 1, 256, 100),
    ("lstm", 1, 512, 100),
    ("lstm", 64, 512, 100),
)


def write_layer(folder: Path, cell: str, batch: int, hidden: int, steps: int) -> Path:
    """As PyTorch exports one, with random weights."""
    gates, options = (4, {}) if cell == "lstm" else (3, {"linear_before_reset": 1})
    random, rows = numpy.random.default_rng(1), gates * hidden
    shapes = {"w": (1, rows, hidden), "r": (1, rows, hidden), "b": (1, 2 * rows)}
    weights = [
        numpy_helper.from_array((random.uniform(-1, 1, shape) / hidden**0.5).astype("f"), name)
        for name, shape in shapes.items()
    ]
    node = helper.make_node(cell.upper(), ["x", *shapes], ["y"], hidden_size=hidden, **options)
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [steps, batch, hidden])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [steps, 1, batch, hidden])
    graph = helper.make_graph([node], cell, [x], [y], weights)
    path = folder / f"{cell}.b{batch}.h{hidden}.t{steps}.onnx"
    onnx.save(
        helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), path
    )
    return path


def open_session(path: Path, device: object | None) -> Any:  # noqa: ANN401
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if device is None:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    options.add_provider_for_devices([device], {})
    return onnxruntime.InferenceSession(path, options)


def webgpu() -> object:
    import onnxruntime_ep_webgpu as plugin

    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    return next(own for own in onnxruntime.get_ep_devices() if own.ep_name == plugin.get_ep_name())


def median_microseconds(session: Any, inputs: dict[str, Any]) -> float:  # noqa: ANN401
    for period in (0.1, 0.4):
        samples: list[float] = []
        while sum(samples) < period or len(samples) < 3:
            start = time.perf_counter()
            session.run(None, inputs)
            samples.append(time.perf_counter() - start)
    return round(1e6 * statistics.median(samples), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder with the .onnx files")
    parser.add_argument("cases", type=Path, help="the folder to write the cases to")
    parser.add_argument("--webgpu", action="store_true", help="also times that plug-in")
    arguments = parser.parse_args()
    arguments.cases.mkdir(exist_ok=True)
    devices = {"cpu": None} | ({"webgpu": webgpu()} if arguments.webgpu else {})
    random = numpy.random.default_rng(1)
    models = [(name, arguments.models / f"{row.model}.onnx", row) for name, row in ROWS.items()]
    layers = [write_layer(arguments.cases, *layer) for layer in LAYERS]
    for name, path, row in models + [(path.stem, path, Row(path.stem)) for path in layers]:
        sessions = {way: open_session(path, device) for way, device in devices.items()}
        inputs = {own: numpy.array(value) for own, value in row.fixed.items()}
        for port in sessions["cpu"].get_inputs():
            if port.name not in inputs:
                shape = row.shapes.get(port.name, port.shape)
                inputs[port.name] = random.uniform(-0.5, 0.5, shape).astype(numpy.float32)
        ports, outputs = sessions["cpu"].get_outputs(), sessions["cpu"].run(None, inputs)
        tensors = {f"in.{own}": value for own, value in inputs.items()}
        tensors |= {f"out.{port.name}": value for port, value in zip(ports, outputs, strict=True)}
        attributes = json.dumps({"model": str(path.resolve()), "state": row.state})
        metadata = {"op": "onnx", "attrs": attributes, "rtol": "1e-3", "atol": "1e-3"}
        metadata["reads_back"] = json.dumps(row.reads_back)
        save_file(tensors, arguments.cases / f"{name}.safetensors", metadata)
        times = (
            f"{median_microseconds(own, inputs):>12} us {way}" for way, own in sessions.items()
        )
        print(f"{name:<32}", *times, flush=True)


if __name__ == "__main__":
    main()
