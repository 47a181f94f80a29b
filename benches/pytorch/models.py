"""Five architectures that vkseq was not tuned on: writes their cases, and times them in PyTorch."""

import argparse
import copy
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from rows import as_graph, median_microseconds
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional


class Skip(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def separable(width: int, taps: int) -> list[nn.Module]:
    depthwise = nn.Conv1d(width, width, taps, padding="same", groups=width, bias=False)
    return [depthwise, nn.Conv1d(width, width, 1, bias=False), nn.BatchNorm1d(width), nn.ReLU()]


def quartznet(width: int = 256) -> nn.Module:
    """Letters from speech, by separable convolutions."""
    blocks = [
        Skip(*(layer for _ in range(3) for layer in separable(width, taps)))
        for taps in (33, 39, 51, 63, 75)
    ]
    head = [nn.Conv1d(width, 1024, 1), nn.ReLU(), nn.Conv1d(1024, 29, 1), nn.LogSoftmax(1)]
    return nn.Sequential(nn.Conv1d(64, width, 33, 2, 16), nn.ReLU(), *blocks, *head)


class TasNet(nn.Module):
    """Masks a learned spectrum, as Conv-TasNet does."""

    def __init__(self, filters: int = 512, width: int = 128, hidden: int = 512) -> None:
        super().__init__()
        blocks = [
            Skip(
                *(nn.Conv1d(width, hidden, 1), nn.PReLU(), nn.GroupNorm(1, hidden)),
                nn.Conv1d(hidden, hidden, 3, padding=dilation, dilation=dilation, groups=hidden),
                *(nn.PReLU(), nn.GroupNorm(1, hidden), nn.Conv1d(hidden, width, 1)),
            )
            for dilation in 2 * [2**power for power in range(7)]
        ]
        narrow, widen = nn.Conv1d(filters, width, 1), nn.Conv1d(width, filters, 1)
        self.mask = nn.Sequential(nn.GroupNorm(1, filters), narrow, *blocks, widen, nn.Sigmoid())
        self.encoder = nn.Conv1d(1, filters, 16, 8)
        self.decoder = nn.ConvTranspose1d(filters, 1, 16, 8)

    def forward(self, sound: Tensor) -> Tensor:
        spectrum = self.encoder(sound).relu()
        return self.decoder(spectrum * self.mask(spectrum))


class Transducer(nn.Module):
    """A step of the predictor and the joiner of an RNN-T, for each hypothesis of a beam."""

    def __init__(self, hidden: int = 640, tokens: int = 1024) -> None:
        super().__init__()
        self.predictor = nn.LSTM(hidden, hidden, 2)
        self.of_text, self.of_sound = nn.Linear(hidden, hidden), nn.Linear(512, hidden)
        self.joiner = nn.Linear(hidden, tokens)

    def forward(self, text: Tensor, sound: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
        predicted, (h, c) = self.predictor(text, (h, c))
        joined = (self.of_text(predicted) + self.of_sound(sound)).tanh()
        return self.joiner(joined).log_softmax(-1), h, c


class Classifier(nn.Module):
    """Pools the words of each text by attention over a bidirectional GRU."""

    def __init__(self, hidden: int = 192) -> None:
        super().__init__()
        self.gru = nn.GRU(300, hidden, 2, batch_first=True, bidirectional=True)
        self.score = nn.Sequential(nn.Linear(2 * hidden, 100), nn.Tanh(), nn.Linear(100, 1))
        self.head = nn.Linear(2 * hidden, 14)

    def forward(self, words: Tensor) -> Tensor:
        states = self.gru(words)[0]
        return self.head((self.score(states).softmax(1) * states).sum(1))


class WindowLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norms = heads, nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, x: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        parts = self.project(self.norms[0](x)).chunk(3, -1)
        q, k, v = (own.reshape(1, x.shape[1], self.heads, -1).transpose(1, 2) for own in parts)
        keys, values = torch.cat([keys, k], 2), torch.cat([values, v], 2)
        attended = functional.scaled_dot_product_attention(q, keys, values)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        normal = self.norms[1](x)
        x = x + self.down(functional.silu(self.gate(normal)) * self.up(normal))
        return x, keys[:, :, x.shape[1] :], values[:, :, x.shape[1] :]


class Window(nn.ModuleList):
    """A streaming transformer, whose frames attend to a sliding window."""

    def __init__(self, width: int = 512, heads: int = 8, layers: int = 8) -> None:
        super().__init__(WindowLayer(width, heads) for _ in range(layers))

    def forward(self, x: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        kept = []
        for layer, keys, values in zip(self, past[::2], past[1::2], strict=True):
            x, *window = layer(x, keys, values)
            kept += window
        return x, *kept


@dataclass
class Row:
    """The module takes the inputs and then the state. It gives one output and the next state."""

    module: Callable[[], nn.Module]
    inputs: list[list[int]]
    state: list[list[int]] = field(default_factory=list)

    def build(self) -> tuple[nn.Module, list[Tensor]]:
        torch.manual_seed(1)
        module = self.module().eval().requires_grad_(False)
        # The exporter keeps one copy of equal weights.
        for weight in module.parameters():
            weight *= 1 + torch.randn_like(weight) / 100
        return module, [torch.randn(shape) for shape in self.inputs + self.state]


ROWS = {
    "model.quartznet": Row(quartznet, [[1, 64, 1000]]),
    "model.tasnet": Row(TasNet, [[1, 1, 16_000]]),
    "model.transducer_step": Row(Transducer, [[1, 12, 640], [1, 1, 512]], 2 * [[2, 12, 640]]),
    "model.classifier": Row(Classifier, [[24, 90, 300]]),
    "model.window": Row(Window, [[1, 8, 512]], 16 * [[1, 8, 120, 64]]),
}


def write_case(row: Row, path: Path) -> None:
    module, given = row.build()
    state = {f"past_{number}": f"next_{number}" for number in range(len(row.state))}
    inputs = [f"x_{number}" for number in range(len(row.inputs))] + list(state)
    outputs, model = ["y", *state.values()], path.with_suffix(".onnx")
    torch.onnx.export(
        module, tuple(given), model, input_names=inputs, output_names=outputs, dynamo=False
    )
    exact = copy.deepcopy(module).double()(*(own.double() for own in given))
    names = [f"in.{name}" for name in inputs] + [f"out.{name}" for name in outputs]
    arrays = (own.float().contiguous() for own in [*given, *(exact if state else [exact])])
    attributes = json.dumps({"model": model.name, "state": state})
    metadata = {"op": "onnx", "attrs": attributes, "rtol": "1e-3", "atol": "1e-3"}
    save_file(dict(zip(names, arrays, strict=True)), path, metadata)


def microseconds(row: Row, dtype: torch.dtype) -> float:
    """Of a CUDA graph, from floats on the host to floats on the host."""
    module, given = row.build()
    inputs = [own.pin_memory() for own in given[: len(row.inputs)]]
    state = [own.to("cuda", dtype) for own in given[len(row.inputs) :]]
    first = module(*given)
    output = (first[0] if state else first).contiguous().pin_memory()
    module.to("cuda", dtype)

    def frame() -> None:
        results = module(*(own.cuda(non_blocking=True).to(dtype) for own in inputs), *state)
        if state:
            torch._foreach_copy_(state, results[1:])
        output.copy_((results[0] if state else results).float(), non_blocking=True)

    return median_microseconds(as_graph(frame), by_wall_clock=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the folder to write the cases to")
    folder = parser.parse_args().cases
    folder.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    for name, row in ROWS.items():
        write_case(row, folder / f"{name}.safetensors")
        if torch.cuda.is_available():
            f32, f16 = (microseconds(row, dtype) for dtype in (torch.float, torch.half))
            print(f"{name:<32}{f32:>10.1f} us in f32{f16:>10.1f} us in f16", flush=True)


if __name__ == "__main__":
    main()
