"""Checks that ONNX Runtime gives vkseq's outputs from the model that the example `fine_tune` wrote,
and others from the original.

fine_tuned.py ORIGINAL.onnx TUNED.onnx
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from safetensors.numpy import load_file


def largest_difference(model: Path, frame: Path) -> float:
    ours = load_file(frame)
    inputs = {
        "input": ours["frame.input"],
        "state": np.zeros_like(ours["frame.stateN"]),
        "sr": np.array(16_000),
    }
    names = ["output", "stateN"]
    theirs = onnxruntime.InferenceSession(model).run(names, inputs)
    differences = [ours[f"frame.{name}"] - given for name, given in zip(names, theirs, strict=True)]
    return float(np.max([np.abs(difference).max() for difference in differences]))


if __name__ == "__main__":
    original, tuned = map(Path, sys.argv[1:])
    before, after = (
        largest_difference(model, tuned.with_suffix(".safetensors")) for model in (original, tuned)
    )
    print(f"ONNX Runtime is within {after:.1e} of the tuned file, and {before:.1e} of the original")
    sys.exit(not (after < 1e-4 < 0.1 < before))
