"""Times the rows of vkseq-bench in PyTorch, each in the best of the ways that it can run."""

import argparse
import contextlib
import importlib
import json
import re
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Run = Callable[[], object]

TABLE = Path(__file__).parent.parent / "rows.txt"
SIDE = 8192
IDS, ROWS, WIDTH, BAG = 65_536, 50_257, 768, 32
# As in `src/clocks.rs` and `src/measure.rs`, so that both sides are warmed and timed alike.
LOAD_SIDE, LOAD_SECONDS, WARM_UP_SECONDS, MEASURING_SECONDS = 2048, 0.05, 0.02, 0.1


@dataclass
class Work:
    run: Run
    # Only the rows that memory limits gain from torch.compile; cuDNN is opaque to it.
    compiles: bool = False
    by_wall_clock: bool = False
    # A graph cannot read a count back, or take one from the host.
    fits_a_graph: bool = True
    other_ways: dict[str, Run] = field(default_factory=dict)


class Name:
    """A row's words and lettered sizes."""

    def __init__(self, text: str) -> None:
        self.parts = text.split(".")
        self.dtype = torch.float16 if "f16" in self.parts else torch.float32

    def size(self, prefix: str, default: int | None = None) -> int:
        for part in self.parts:
            if match := re.fullmatch(prefix + r"(\d+)", part):
                return int(match[1])
        if default is None:
            raise SystemExit(f"{'.'.join(self.parts)} needs a size such as {prefix}64")
        return default

    def shape(self) -> list[int]:
        return [int(extent) for extent in self.parts[1].split("x")]

    def random(self, *shape: int) -> Tensor:
        return torch.rand(shape, dtype=self.dtype, device="cuda") * 2 - 1


def sequence(name: Name) -> Work:
    batch, hidden, steps = name.size("b"), name.size("h"), name.size("t")
    inputs = name.size("i", hidden)
    kind = nn.LSTM if name.parts[0] == "lstm" else nn.GRU
    rnn = kind(inputs, hidden, name.size("l", 1)).to("cuda", name.dtype)
    x, d_y = name.random(steps, batch, inputs), name.random(steps, batch, hidden)
    if "fwd" in name.parts:
        rnn.eval().requires_grad_(False)
        return Work(lambda: rnn(x))
    wanted = [x.requires_grad_(), *rnn.parameters()]
    return Work(lambda: torch.autograd.grad(rnn(x)[0], wanted, d_y))


def stream(name: Name) -> Work:
    shape = (name.size("b"), name.size("h"))
    cell = nn.LSTMCell(shape[1], shape[1]).cuda().requires_grad_(False)
    host_x, host_y = torch.rand(shape).pin_memory(), torch.empty(shape).pin_memory()
    hidden, memory = name.random(*shape), name.random(*shape)

    def run() -> None:
        new_hidden, new_memory = cell(host_x.cuda(non_blocking=True), (hidden, memory))
        hidden.copy_(new_hidden)
        memory.copy_(new_memory)
        host_y.copy_(new_hidden, non_blocking=True)

    return Work(run, by_wall_clock=True)


def language_model(name: Name) -> Work:
    hidden, vocabulary = name.size("h"), name.size("v")
    embedding, decoder = nn.Embedding(vocabulary, hidden), nn.Linear(hidden, vocabulary)
    rnn = nn.LSTM(hidden, hidden, name.size("l", 1))
    parameters = list(nn.ModuleList([embedding, rnn, decoder]).cuda().parameters())
    optimiser = torch.optim.SGD(parameters, lr=1.0)
    ids, targets = torch.randint(vocabulary, (2, name.size("t"), name.size("b")), device="cuda")

    def run() -> None:
        optimiser.zero_grad()
        with torch.autocast("cuda", enabled=name.dtype == torch.float16, cache_enabled=False):
            logits = decoder(rnn(embedding(ids))[0])
            loss = functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(parameters, 0.25)
        optimiser.step()

    return Work(run)


def matmul(name: Name) -> Work:
    n = name.size("n")
    m, k = name.size("m", n), name.size("k", n)
    a = name.random(k, m).T if "at" in name.parts else name.random(m, k)
    b = name.random(n, k).T if "bt" in name.parts else name.random(k, n)
    return Work(lambda: a @ b)


def embedding(name: Name) -> Work:
    ranks = torch.arange(1, ROWS + 1, device="cuda", dtype=torch.float32)
    ids = torch.multinomial(ranks ** (-1 if "zipf" in name.parts else 0), IDS, replacement=True)
    table, d_y = name.random(ROWS, WIDTH), name.random(IDS, WIDTH)
    offsets = torch.arange(0, IDS, BAG, device="cuda")
    runs: dict[str, Run] = {
        "fwd": lambda: functional.embedding(ids, table),
        "bag": lambda: functional.embedding_bag(ids, table, offsets, mode="sum"),
        "bwd": lambda: table.zero_().index_add_(0, ids, d_y),
        "bwd_fixed_order": lambda: torch.ops.aten.embedding_dense_backward(
            d_y, ids, ROWS, -1, False
        ),
    }
    return Work(runs[name.parts[1]], fits_a_graph=name.parts[1] != "bwd_fixed_order")


def copy(name: Name) -> Work:
    x, y = name.random(SIDE * SIDE), name.random(SIDE * SIDE)
    return Work(lambda: y.copy_(x))


def transpose(name: Name) -> Work:
    x = name.random(SIDE, SIDE)
    return Work(lambda: x.T.contiguous(), compiles=True)


def add_gelu(name: Name) -> Work:
    a, b = name.random(SIDE * SIDE), name.random(SIDE * SIDE)
    return Work(lambda: functional.gelu(a + b, approximate="tanh"), compiles=True)


def layer_norm_gelu(name: Name) -> Work:
    width = name.size("d")
    x, weight, bias = (
        name.random(SIDE * SIDE // width, width),
        name.random(width),
        name.random(width),
    )

    def run() -> Tensor:
        return functional.gelu(functional.layer_norm(x, [width], weight, bias), approximate="tanh")

    return Work(run, compiles=True)


def cumsum(name: Name) -> Work:
    x, axis = name.random(*name.shape()), name.size("axis", 0)
    return Work(lambda: x.cumsum(axis), compiles=True)


def conv(name: Name) -> Work:
    axes, channels, taps = int(name.parts[0][4]), name.size("c"), name.size("k")
    stride = name.size("s", 0)
    kind = getattr(nn, f"Conv{'Transpose' if 'transposed' in name.parts else ''}{axes}d")
    outputs, padding = name.size("o", channels), 0 if stride else taps // 2
    layer = kind(channels, outputs, taps, stride or 1, padding, groups=name.size("g", 1))
    layer = layer.to("cuda", name.dtype)
    x = name.random(name.size("b"), channels, *[name.size("t")] * axes)
    if "last" in name.parts:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    if "fwd" in name.parts:
        layer.requires_grad_(False)
        return Work(lambda: layer(x).relu_())
    with torch.no_grad():
        d_y = torch.rand_like(layer(x))
    wanted = [x.requires_grad_(), *layer.parameters()]
    return Work(lambda: torch.autograd.grad(layer(x).relu_(), wanted, d_y))


def linear(name: Name) -> Work:
    outputs, inputs = name.size("h"), name.size("i", name.size("h"))
    x, weight = name.random(name.size("b"), inputs), name.random(outputs, inputs)
    bias = name.random(outputs)
    return Work(lambda: functional.linear(x, weight, bias).relu(), compiles=True)


def chain(name: Name) -> Work:
    a, b = name.random(SIDE * SIDE), name.random(SIDE * SIDE)
    return Work(lambda: torch.log(torch.sqrt(a * a + b * b) + 1e-6), compiles=True)


def total(name: Name) -> Work:
    x, axis = name.random(*name.shape()), name.size("axis", 0)
    return Work(lambda: x.sum(axis), compiles=True)


def linear_recurrence(name: Name) -> Work:
    """PyTorch has none. A product moves the same bytes."""
    a, b = name.random(*name.shape()), name.random(*name.shape())
    return Work(lambda: a * b)


def ctc(name: Name) -> Work:
    batch, steps, classes = name.size("b"), name.size("t"), name.size("v")
    logits = name.random(steps, batch, classes).requires_grad_()
    targets = torch.randint(1, classes, (batch, steps // 5))
    lengths = [torch.full([batch], length, dtype=torch.int32) for length in (steps, steps // 5)]

    def run_with(labels: Tensor) -> Run:
        def run() -> object:
            logs = logits.log_softmax(2)
            loss = functional.ctc_loss(logs, labels, lengths[0], lengths[1], reduction="sum")
            return torch.autograd.grad(loss, logits)

        return run

    # The type and the place of the targets choose the implementation.
    others = {"cudnn": run_with(targets.flatten().int())}
    return Work(run_with(targets.cuda()), fits_a_graph=False, other_ways=others)


def attention(name: Name) -> Work:
    batch, heads, queries, width = (name.size(letter) for letter in "bntd")
    keys = name.size("k", queries)
    q, k, v = (name.random(batch, heads, rows, width) for rows in (queries, keys, keys))

    def run_on(backend: SDPBackend) -> Run:
        def run() -> object:
            with sdpa_kernel(backend):
                return functional.scaled_dot_product_attention(
                    q, k, v, is_causal="causal" in name.parts
                )

        return run

    ways = {}
    for way in "math", "efficient_attention", "flash_attention", "cudnn_attention":
        # Each kernel takes only some types and widths.
        with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
            ways[way] = as_graph(run_on(getattr(SDPBackend, way.upper())))
    return Work(run_on(SDPBackend.MATH), fits_a_graph=False, other_ways=ways)


# The names of these recurrences in the package `fla-core`.
MATRIX_STATES = {
    "delta": "gated_delta_rule",
    "kda": "kda",
    "ssd": "simple_gla",
    "gla": "gla",
    "rwkv7": "rwkv7",
}


def matrix_state(name: Name) -> Work:
    """PyTorch has none. The kernels of `fla-core` are written for bf16, and tune when first run."""
    kind, trains, value = name.parts[0], "train" in name.parts, name.size("d")
    batch, steps, heads, key = name.size("b"), name.size("t"), name.size("n"), name.size("k", value)
    dtype = torch.bfloat16 if name.dtype == torch.float16 else name.dtype

    def random(bound: float, *width: int) -> Tensor:
        return (name.random(batch, steps, heads, *width) * bound).to(dtype)

    q, k, v = random(key**-0.5, key), random(key**-0.5, key), random(1, value)
    decay = -(random(0.2) if kind in ("delta", "ssd") else random(0.2, key)).abs()
    inputs, named = [q, k, v, decay], {}
    if kind in ("delta", "kda"):
        named["beta"] = random(1).abs()
    if kind == "rwkv7":
        inputs = [q, decay, k, v, random(key**-0.5 / 2, key), random(key**-0.5 / 2, key)]
    named["initial_state"] = name.random(batch, heads, key, value).float()
    wanted = [tensor.requires_grad_(trains) for tensor in [*inputs, *named.values()]]
    d_y, module = random(1, value), importlib.import_module(f"fla.ops.{MATRIX_STATES[kind]}")

    def run_on(way: str) -> Run:
        kernel = getattr(module, f"{way}_{MATRIX_STATES[kind]}")

        def run() -> object:
            y, last = kernel(*inputs, **named, scale=1.0, output_final_state=True)
            return torch.autograd.grad(y, wanted, d_y) if trains else last

        return run

    ways = {"chunk": as_graph(run_on("chunk"))}
    if not trains:
        ways["fused_recurrent"] = as_graph(run_on("fused_recurrent"))
    return Work(run_on("chunk"), fits_a_graph=False, other_ways=ways)


KINDS: dict[str, Callable[[Name], Work]] = {
    "lstm": sequence,
    "gru": sequence,
    "lm": language_model,
    "conv1d": conv,
    "conv2d": conv,
    "sum": total,
    **dict.fromkeys(MATRIX_STATES, matrix_state),
    **{kind.__name__: kind for kind in (linear, chain, linear_recurrence, ctc, attention)},
    **{
        kind.__name__: kind
        for kind in (stream, matmul, embedding, copy, transpose, add_gelu, layer_norm_gelu, cumsum)
    },
}


def as_graph(run: Run) -> Run:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        run()
        run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        run()
    replay: Run = graph.replay
    return replay


def repeat(run: Run, seconds: float) -> list[float]:
    """Gives the microseconds of each run, by the wall clock."""
    ends = [time.perf_counter()]
    while ends[-1] - ends[0] < seconds:
        run()
        torch.cuda.synchronize()
        ends.append(time.perf_counter())
    return [1e6 * (b - a) for a, b in pairwise(ends)]


def median_microseconds(run: Run, by_wall_clock: bool) -> float:
    """On the GPU's clock, runs are queued back to back, so that launching them costs nothing."""
    run()
    square = torch.zeros(LOAD_SIDE, LOAD_SIDE, device="cuda")
    repeat(lambda: square @ square, LOAD_SECONDS)
    warm_up = repeat(run, WARM_UP_SECONDS)
    if by_wall_clock:
        return statistics.median(repeat(run, MEASURING_SECONDS))
    count = max(12, round(1e6 * MEASURING_SECONDS / statistics.median(warm_up)))
    events = [torch.Event("cuda", enable_timing=True) for _ in range(count)]
    for event in events:
        run()
        event.record()
    torch.cuda.synchronize()
    return float(statistics.median(a.elapsed_time(b) * 1e3 for a, b in pairwise(events[4:])))


def best_way(row: str) -> tuple[float, str]:
    name = Name(row)
    # Vulkan has no TF32. The language model's peer runs as it comes, with TF32 in cuDNN.
    torch.backends.cudnn.allow_tf32 = name.parts[0] == "lm" or "tf32" in name.parts
    torch.backends.cudnn.benchmark = name.parts[0].startswith("conv")
    work = KINDS[name.parts[0]](name)
    ways = {"eager": work.run, **work.other_ways}
    if work.fits_a_graph:
        ways["graph"] = as_graph(work.run)
    if work.compiles:
        torch.compiler.reset()
        ways["compile"] = as_graph(torch.compile(work.run, dynamic=False))
    return min((median_microseconds(run, work.by_wall_clock), way) for way, run in ways.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "filter", nargs="*", help="the rows of rows.txt whose names hold any of these"
    )
    parser.add_argument(
        "--rows",
        nargs="+",
        default=[],
        help="these instead; `tf32` in a name allows cuDNN that type",
    )
    parser.add_argument("--json", type=Path, help="also writes the times to this file")
    arguments = parser.parse_args()
    table = TABLE.read_text(encoding="utf-8").split()
    rows = [row for row in table if any(part in row for part in arguments.filter or [""])]
    times, ways = {}, {}
    for row in arguments.rows or rows:
        microseconds, ways[row] = best_way(row)
        times[row] = round(microseconds, 1)
        print(f"{row:<40}{microseconds:>10.1f} us   {ways[row]}", flush=True)
    if arguments.json:
        versions = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
        report = {
            "device": torch.cuda.get_device_name(),
            "versions": versions,
            "us": times,
            "way": ways,
        }
        arguments.json.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
