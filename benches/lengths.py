"""Times ONNX Runtime on models whose every call has a new length, and writes those calls for
`vkseq-bench --lengths`."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
from onnx_runtime import open_session, webgpu
from safetensors.numpy import save_file

Arrays = dict[str, Any]
RANDOM = numpy.random.default_rng(1)
# The first half warms up, and the second half is timed. No length comes twice.
CALLS = 40


def lengths(least: int, most: int) -> list[int]:
    spread = numpy.linspace(least, most, CALLS).round().astype(int)
    ends, others = spread[[0, -1]], RANDOM.permutation(spread[1:-1])
    return [int(length) for length in (*ends, *others)]


def ids(length: int, least: int, most: int) -> Any:  # noqa: ANN401
    return RANDOM.integers(least, most, (1, length))


def minilm() -> list[Arrays]:
    return [
        {
            "input_ids": ids(n, 1000, 20000),
            "attention_mask": ids(n, 1, 2),
            "token_type_ids": ids(n, 0, 1),
        }
        for n in lengths(48, 448)
    ]


def ocr() -> list[Arrays]:
    return [{"x": RANDOM.uniform(-1, 1, (1, 3, 48, n)).astype("f")} for n in lengths(160, 960)]


def piper() -> list[Arrays]:
    quiet = numpy.array([0, 1, 0], "f")
    return [
        {"input": ids(n, 14, 60), "input_lengths": numpy.array([n]), "scales": quiet}
        for n in lengths(48, 204)
    ]


def kokoro() -> list[Arrays]:
    voice = {"style": RANDOM.normal(0, 0.1, (1, 256)).astype("f"), "speed": numpy.ones(1, "f")}
    return [{"input_ids": ids(n, 43, 69), **voice} for n in lengths(16, 55)]


def distilgpt2() -> list[Arrays]:
    """A prompt, and then a token at a time."""
    spans = [(0, 80)] + [(80 + at, 1) for at in range(CALLS - 1)]
    return [
        {
            "input_ids": ids(count, 0, 50000),
            "attention_mask": ids(start + count, 1, 2),
            "position_ids": numpy.arange(start, start + count)[None],
        }
        for start, count in spans
    ]


MODELS: dict[str, Callable[[], list[Arrays]]] = {
    make.__name__: make for make in (minilm, ocr, piper, kokoro, distilgpt2)
}


def run(session: Any, calls: list[Arrays]) -> tuple[str, dict[str, str], Arrays]:  # noqa: ANN401
    """The times of the second half, the state, and the outputs of the last call."""
    names = [port.name for port in session.get_outputs()]
    caches = [port for port in session.get_inputs() if port.name not in calls[0]]
    feeds = {port.name: port.name.replace("past_key_values", "present") for port in caches}
    state = {port.name: numpy.zeros((1, port.shape[1], 0, port.shape[3]), "f") for port in caches}
    times = []
    for inputs in calls:
        start = time.perf_counter()
        outputs = dict(zip(names, session.run(None, inputs | state), strict=True))
        times.append(time.perf_counter() - start)
        state = {name: outputs.pop(output) for name, output in feeds.items()}
    micros = 1e6 * numpy.array(times[-CALLS // 2 :])
    return f"{numpy.median(micros):>10.0f} us, mean {micros.mean():.0f}", feeds, outputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder with NAME.onnx for each model")
    parser.add_argument("calls", type=Path, help="the folder to write the calls to")
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(MODELS)}")
    parser.add_argument("--webgpu", action="store_true", help="also times that plug-in")
    arguments = parser.parse_args()
    arguments.calls.mkdir(exist_ok=True)
    plugin = webgpu() if arguments.webgpu else None
    for name in arguments.names or MODELS:
        path, calls = arguments.models / f"{name}.onnx", MODELS[name]()
        # A CPU has nothing to warm up but its memory.
        on_cpu = calls if name == "distilgpt2" else calls[CALLS // 2 - 1 :]
        cpu, state, last = run(open_session(path, None), on_cpu)
        tensors = {f"{at}.{own}": x for at, call in enumerate(calls) for own, x in call.items()}
        tensors |= {f"out.{output}": y for output, y in last.items()}
        # Kokoro's phases hang on rounding, so only its length can be compared.
        facts = {"model": str(path.resolve()), "state": state, "is_chaotic": name == "kokoro"}
        save_file(tensors, arguments.calls / f"{name}.safetensors", {"facts": json.dumps(facts)})
        print(f"{name:<12}cpu   {cpu}", flush=True)
        if plugin:
            print(f"{name:<12}webgpu{run(open_session(path, plugin), calls)[0]}", flush=True)


if __name__ == "__main__":
    main()
