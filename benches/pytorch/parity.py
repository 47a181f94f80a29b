"""Checks `vkseq train` against PyTorch, with no dropout, and fails if they differ.

From the same first weights and batches, each of the first losses must match. Then PyTorch loads
the checkpoint and must get the same validation loss.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

from language_model import (
    Corpus,
    Model,
    allow_tf32,
    make_optimizer,
    make_parser,
    score,
    train_epoch,
)
from safetensors.torch import load_file
from torch import Tensor

STEPS = 20
LOSS_TOLERANCE = 1e-3
VALIDATION_TOLERANCE = 1e-4


def train_vkseq(options: argparse.Namespace, steps: int) -> tuple[dict[str, Tensor], float]:
    """The checkpoint and the validation loss after so many steps."""
    command = [options.vkseq, "train", options.text, "--json", f"--max-steps={steps}"]
    for name, value in vars(options).items():
        flag = "--" + name.replace("_", "-")
        if name not in ("vkseq", "text", "device") and value is not None and value is not False:
            command.append(flag if value is True else f"{flag}={value}")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "model.safetensors")
        run = subprocess.run([*command, "--out", out], capture_output=True, text=True)
        if run.returncode != 0:
            sys.exit(run.stderr)
        tensors = {name: tensor.clone() for name, tensor in load_file(out).items()}
    return tensors, json.loads(run.stdout)["valid_loss"]


def load(model: Model, tensors: dict[str, Tensor]) -> None:
    model.load_state_dict({k: v for k, v in tensors.items() if not k.startswith("resume.")})


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--vkseq", type=Path, default=Path("target/release/vkseq"))
    parser.set_defaults(dropout=0.0)
    options = parser.parse_args()
    allow_tf32(False)
    corpus = Corpus(options)
    model = Model(len(corpus.vocabulary), options).to(options.device)

    load(model, train_vkseq(options, 0)[0])
    steps = train_epoch(model, make_optimizer(model, options), corpus.train, options)
    theirs = [float(loss) for loss in islice(steps, STEPS)]
    checkpoint, our_valid = train_vkseq(options, len(theirs))
    ours = checkpoint["resume.losses"].tolist()
    gaps = [abs(our - their) for our, their in zip(ours, theirs, strict=True)]
    print(
        f"{len(ours)} losses from {ours[0]:.4f} to {ours[-1]:.4f} differ by {max(gaps):.1e} at most"
    )

    load(model, checkpoint)
    their_valid = score(model, corpus.valid)
    print(f"validation loss: vkseq {our_valid:.6f}, PyTorch {their_valid:.6f}")
    losses_agree = all(gap <= LOSS_TOLERANCE for gap in gaps)
    if not (losses_agree and abs(our_valid - their_valid) <= VALIDATION_TOLERANCE):
        sys.exit("error: vkseq and PyTorch disagree")


if __name__ == "__main__":
    main()
