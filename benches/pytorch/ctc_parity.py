"""Repeats the steps that the `ctc` example recorded, and fails if PyTorch's losses differ."""

import argparse
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

STEPS = 20
TOLERANCE = 1e-3


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv1d(8, 32, 3, padding=1)
        self.gru = nn.GRU(32, 32, bidirectional=True)
        self.head = nn.Linear(64, 11)

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        heard = self.conv(frames.permute(1, 2, 0)).relu().permute(2, 0, 1)
        packed, _ = self.gru(pack_padded_sequence(heard, lengths.long(), enforce_sorted=False))
        logits: Tensor = self.head(pad_packed_sequence(packed)[0])
        return logits.log_softmax(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path)
    record, model = load_file(parser.parse_args().record), Model()
    model.load_state_dict({k: v for k, v in record.items() if not k.startswith("step.")})
    optimizer, gaps = torch.optim.AdamW(model.parameters(), 0.01), []
    for step in range(1, STEPS + 1):
        names = "frames", "lengths", "labels", "counts", "loss"
        frames, lengths, labels, counts, ours = (record[f"step.{step}.{name}"] for name in names)
        logs = model(frames, lengths)
        loss = functional.ctc_loss(logs, labels, lengths, counts, reduction="none").mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        gaps.append(abs(loss.item() - ours.item()))
    print(f"{STEPS} losses differ by {max(gaps):.1e} at most")
    if not all(gap <= TOLERANCE for gap in gaps):
        sys.exit("error: vkseq and PyTorch disagree")


if __name__ == "__main__":
    main()
