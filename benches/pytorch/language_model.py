"""The model, batches and training of `vkseq train` in PyTorch, to time an epoch beside it.

It takes the same options. TF32 is off unless asked for, since vkseq's f32 is true f32.
"""

import argparse
import copy
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import torch
from gated_delta import NORM_EPS, Block
from torch import Tensor, nn

SCORED_COLUMNS = 10
SCORED_STEPS = 64
SHORTEST_COLUMN = 32

# What each layer, or the whole recurrent stack, carries from batch to batch.
States: TypeAlias = dict[int, tuple[Tensor, ...]]


class Model(nn.Module):
    """Its `state_dict` has the names of a vkseq checkpoint."""

    def __init__(self, vocabulary: int, options: argparse.Namespace) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, options.embedding)
        self.cell = options.cell
        if self.cell == "gated-delta":
            self.layers = nn.ModuleList(Block(options.hidden) for _ in range(options.layers))
            self.norm_f = nn.RMSNorm(options.hidden, NORM_EPS)
        else:
            stack = {"lstm": nn.LSTM, "gru": nn.GRU}[self.cell]
            between = options.dropout if options.layers > 1 else 0.0
            self.rnn = stack(options.embedding, options.hidden, options.layers, dropout=between)
        self.decoder = nn.Linear(options.hidden, vocabulary)
        self.drop = nn.Dropout(options.dropout)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        nn.init.uniform_(self.decoder.weight, -0.1, 0.1)
        nn.init.zeros_(self.decoder.bias)
        if options.tied:
            self.decoder.weight = self.embedding.weight

    def stack(self, x: Tensor, states: States) -> Tensor:
        """Moves the states on through `x` of `[steps, batch, width]`."""
        if self.cell == "gru":
            hidden, last = self.rnn(x, *states.get(0, ()))
            states[0] = (last,)
            return hidden
        if self.cell == "lstm":
            hidden, states[0] = self.rnn(x, states.get(0))
            return hidden
        x = x.transpose(0, 1)
        for layer, block in enumerate(self.layers):
            mixed, states[layer] = block.mixer(block.norm(x), states.get(layer))
            x = x + self.drop(mixed)
        return self.norm_f(x).transpose(0, 1)

    def losses(self, columns: Tensor, steps: int) -> Iterator[tuple[Tensor, int]]:
        """The mean loss and the number of targets of each batch, with the state carried over."""
        states: States = {}
        for start in range(0, len(columns) - 1, steps):
            window = columns[start : start + steps + 1]
            hidden = self.stack(self.drop(self.embedding(window[:-1])), states)
            states = {at: tuple(part.detach() for part in own) for at, own in states.items()}
            logits, targets = self.decoder(self.drop(hidden)).flatten(0, 1), window[1:].flatten()
            yield nn.functional.cross_entropy(logits, targets), len(targets)


class Corpus:
    """The texts as ids on the device."""

    def __init__(self, options: argparse.Namespace) -> None:
        paths = [options.text, options.valid, options.test]
        texts = [read_tokens(path, options.tokens) if path else [] for path in paths]
        self.vocabulary = sorted({token for text in texts for token in text})
        ids = {token: index for index, token in enumerate(self.vocabulary)}
        self.train, self.valid, self.test = (
            torch.tensor([ids[token] for token in text], device=options.device) for text in texts
        )
        if not options.valid:
            cut = len(self.train) - len(self.train) // 20
            self.train, self.valid = self.train[:cut], self.train[cut:]


def read_tokens(path: Path, kind: str) -> list[str]:
    lines = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    if kind == "word":
        return [word for line in lines for word in [*line.split(), "<eos>"]]
    return [character for line in lines for character in line + "\n"]


def in_columns(ids: Tensor, columns: int) -> Tensor:
    return ids[: len(ids) // columns * columns].view(columns, -1).t().contiguous()


def make_optimizer(model: Model, options: argparse.Namespace) -> torch.optim.Optimizer:
    if options.optimizer == "sgd":
        return torch.optim.SGD(model.parameters(), options.lr)
    return torch.optim.AdamW(model.parameters(), options.lr, fused=options.device == "cuda")


def train_epoch(
    model: Model, optimizer: torch.optim.Optimizer, ids: Tensor, options: argparse.Namespace
) -> Iterator[Tensor]:
    """Takes a step for each loss that it yields, and never waits for the device."""
    model.train()
    for loss, _ in model.losses(in_columns(ids, options.batch), options.seq_len):
        optimizer.zero_grad()
        loss.backward()
        if options.clip > 0:
            nn.utils.clip_grad_norm_(model.parameters(), options.clip)
        optimizer.step()
        yield loss.detach()


def score(model: Model, ids: Tensor) -> float:
    """The mean loss in nats a token."""
    model.eval()
    columns = in_columns(ids, min(max(len(ids) // SHORTEST_COLUMN, 1), SCORED_COLUMNS))
    with torch.no_grad():
        sums = [loss.double() * targets for loss, targets in model.losses(columns, SCORED_STEPS)]
    return float(torch.stack(sums).sum() / columns[1:].numel())


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """The options that `vkseq train` has too, with its defaults."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("text", type=Path)
    parser.add_argument("--valid", type=Path)
    parser.add_argument("--test", type=Path)
    parser.add_argument("--tokens", choices=["char", "word"], default="char")
    parser.add_argument("--cell", choices=["lstm", "gru", "gated-delta"], default="lstm")
    parser.add_argument("--optimizer", choices=["sgd", "adamw"], default="adamw")
    parser.add_argument("--tied", action="store_true")
    sizes = {"layers": 2, "hidden": 256, "embedding": 128, "batch": 64, "seq-len": 64, "seed": 0}
    for name, default in {**sizes, "lr": 0.003, "clip": 1.0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.set_defaults(device="cuda" if torch.cuda.is_available() else "cpu")
    return parser


def allow_tf32(allowed: bool) -> None:
    torch.backends.cudnn.allow_tf32 = allowed
    torch.backends.cuda.matmul.allow_tf32 = allowed


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--dropout", type=float, default=0.2)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--anneal", type=float, default=1.0)
    parser.add_argument("--tf32", action="store_true")
    options = parser.parse_args()
    allow_tf32(options.tf32)
    torch.manual_seed(options.seed)

    corpus = Corpus(options)
    model = Model(len(corpus.vocabulary), options).to(options.device)
    optimizer = make_optimizer(model, options)
    best_loss, best_weights = math.inf, model.state_dict()
    for epoch in range(1, options.epochs + 1):
        started = time.perf_counter()
        losses = list(train_epoch(model, optimizer, corpus.train, options))
        train = float(torch.stack(losses[-50:]).mean())
        seconds = time.perf_counter() - started
        valid = score(model, corpus.valid)
        print(f"epoch {epoch}: train {train:.4f}, valid {valid:.4f}, {seconds:.2f} s", flush=True)
        if valid < best_loss:
            best_loss, best_weights = valid, copy.deepcopy(model.state_dict())
        else:
            optimizer.param_groups[0]["lr"] /= options.anneal
    if options.test:
        model.load_state_dict(best_weights)
        loss = score(model, corpus.test)
        print(f"test loss {loss:.4f} (perplexity {math.exp(loss):.2f})")


if __name__ == "__main__":
    main()
