"""The residual blocks of `vkseq train --cell gated-delta` in plain PyTorch, a step at a time."""

import math
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

TAPS, NORM_EPS, EPS = 4, 1e-5, 1e-6

# The latest inputs of the convolution, and the matrix of each head.
State: TypeAlias = tuple[Tensor, Tensor]


class GatedDeltaNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.head, self.key_heads = min(width, 64), math.ceil(width / 64)
        heads, self.keys = 2 * self.key_heads, self.key_heads * self.head
        channels, inner = 4 * self.keys, 2 * self.keys
        self.in_proj_qkv, self.in_proj_z, self.in_proj_b, self.in_proj_a = (
            nn.Linear(width, outputs, bias=False) for outputs in (channels, inner, heads, heads)
        )
        self.conv1d = nn.Conv1d(channels, channels, TAPS, groups=channels, bias=False)
        self.dt_bias = nn.Parameter((1e-3 * 100 ** torch.rand(heads)).expm1().log())
        self.A_log = nn.Parameter((1 + 15 * torch.rand(heads)).log())
        self.norm = nn.RMSNorm(self.head, EPS)
        self.out_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor, state: State | None) -> tuple[Tensor, State]:
        """For `x` of `[batch, steps, width]`."""
        past, matrix = state or (
            x.new_zeros(len(x), TAPS - 1, 4 * self.keys),
            x.new_zeros(len(x), 2 * self.key_heads, self.head, self.head),
        )
        seen = torch.cat([past, self.in_proj_qkv(x)], 1)
        convolved = functional.silu(self.conv1d(seen.mT).mT).unflatten(2, (-1, self.head))
        q, k, v = convolved.split([self.key_heads, self.key_heads, 2 * self.key_heads], 2)
        q, k = (
            (keys * (keys.square().sum(3, True) + EPS).rsqrt()).repeat_interleave(2, 2)
            for keys in (q, k)
        )
        decay = (-self.A_log.exp() * functional.softplus(self.in_proj_a(x) + self.dt_bias)).exp()
        beta, rows = self.in_proj_b(x).sigmoid(), []
        steps = (part.unsqueeze(3).unbind(1) for part in (q, k, v, decay, beta))
        for query, key, value, kept, share in zip(*steps, strict=True):
            matrix = matrix * kept.unsqueeze(3)
            matrix = matrix + key.mT * (share.unsqueeze(3) * (value - key @ matrix))
            rows.append((query @ matrix).squeeze(2))
        y = self.norm(torch.stack(rows, 1) / math.sqrt(self.head)).flatten(2)
        return self.out_proj(y * functional.silu(self.in_proj_z(x))), (seen[:, 1 - TAPS :], matrix)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.mixer = nn.RMSNorm(width, NORM_EPS), GatedDeltaNet(width)
