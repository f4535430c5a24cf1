"""Four correct kernels, with the arithmetic and the interfaces that people give them."""

import torch

from devtest import Checker, Input, Output


class AddRmsNorm(torch.autograd.Function):
    """Stores the sum in the input's dtype, rounds before the weight as Llama does, and saves a float32 rstd."""

    @staticmethod
    def forward(ctx, x, residual, weight, eps):
        total = x + residual
        rstd = (total.float().square().mean(-1, keepdim=True) + eps).rsqrt()
        ctx.save_for_backward(total, weight, rstd)
        return (total.float() * rstd).to(x.dtype) * weight, total

    @staticmethod
    def backward(ctx, grad_normed, grad_total):
        total, weight, rstd = ctx.saved_tensors
        unit, scaled = total.float() * rstd, grad_normed.float() * weight.float()
        grad = (scaled - unit * (scaled * unit).mean(-1, keepdim=True)) * rstd + grad_total.float()
        grad_weight = (grad_normed.float() * unit).sum(0)
        return grad.to(total.dtype), grad.to(total.dtype), grad_weight.to(weight.dtype), None


def check_add_rms_norm(device, dtype, seed=None, rows=9, width=520):
    def reference(x, residual, weight, eps):
        total = x + residual
        return total * (total.square().mean(-1, keepdim=True) + eps).rsqrt() * weight, total

    def op(x, residual, weight, eps):
        return AddRmsNorm.apply(x, residual, weight, eps)

    return Checker(op, reference, device, seed=seed).check(
        x=Input((rows, width), dtype, requires_grad=True),
        residual=Input((rows, width), dtype, requires_grad=True),
        weight=Input((width,), dtype, requires_grad=True),
        eps=1e-6,
    )


def paged_attention(q, keys, values, table, lengths, out, scale):
    """One query a sequence, an online softmax over its blocks, and bfloat16 probabilities in the second product."""
    block_size = keys.shape[1]
    for sequence, (blocks, length) in enumerate(zip(table.tolist(), lengths.tolist(), strict=True)):
        query = q[sequence].float()
        peak = torch.full_like(query[:, :1], -torch.inf)
        total, mixed = torch.zeros_like(peak), torch.zeros_like(query)
        for start, block in zip(range(0, length, block_size), blocks, strict=False):
            key, value = (cache[block, : length - start].float() for cache in (keys, values))
            scores = torch.einsum("hd,thd->ht", query, key) * scale
            higher = peak.maximum(scores.amax(-1, keepdim=True))
            weights, decay, peak = (scores - higher).exp(), (peak - higher).exp(), higher
            total = total * decay + weights.sum(-1, keepdim=True)
            mixed = mixed * decay + torch.einsum("ht,thd->hd", weights.bfloat16().float(), value)
        out[sequence] = mixed / total


def check_paged_attention(device, dtype, seed=None):
    def reference(q, keys, values, table, lengths, scale):
        rows = []
        for query, blocks, length in zip(q, table, lengths, strict=True):
            key, value = (cache[blocks].flatten(0, 1)[:length] for cache in (keys, values))
            weights = (torch.einsum("hd,thd->ht", query, key) * scale).softmax(-1)
            rows.append(torch.einsum("ht,thd->hd", weights, value))
        return torch.stack(rows)

    # In bfloat16 the kernel rounds no more than its dtype says; in any other, the checker must be told.
    inside = None if dtype == torch.bfloat16 else torch.bfloat16
    return Checker(paged_attention, reference, device, seed=seed, compute_dtype=inside).check(
        q=Input((3, 4, 32), dtype),
        keys=Input((9, 16, 4, 32), dtype),
        values=Input((9, 16, 4, 32), dtype),
        table=Input.of(torch.tensor([[7, 2, 5, 0], [3, 0, 0, 0], [8, 1, 4, 0]], dtype=torch.int32)),
        lengths=Input.of(torch.tensor([61, 1, 33], dtype=torch.int32)),
        out=Output((3, 4, 32), dtype),
        scale=32**-0.5,
    )


def int8_matmul(a, b, row_scales, sums, out):
    """Exact int32 sums, tile by tile, and their dequantized values."""
    sums.zero_()
    for start in range(0, a.shape[1], 64):
        sums += (a[:, start : start + 64, None].int() * b[start : start + 64].int()).sum(1, dtype=torch.int32)
    out.copy_(sums.float() * row_scales)


def check_int8_matmul(device, dtype, seed=None):
    return Checker(int8_matmul, lambda a, b, row_scales: (a @ b, (a @ b) * row_scales), device, seed=seed).check(
        a=Input((17, 300), torch.int8),
        b=Input((300, 19), torch.int8),
        row_scales=Input((17, 1), torch.float32, low=1e-4, high=1e-2),
        sums=Output((17, 19), torch.int32),
        out=Output((17, 19), dtype),
    )


def top_k(x, values, indices, k):
    """Of equal values it takes the last, where torch.topk is free to take any."""
    ordered, order = x.flip(1).sort(dim=1, descending=True, stable=True)
    values.copy_(ordered[:, :k])
    indices.copy_(x.shape[1] - 1 - order[:, :k])


def verify_top_k(inputs, outputs):
    indices = outputs["indices"]
    assert torch.equal(inputs["x"].gather(1, indices), outputs["values"]), "an index does not point at its value"
    assert indices.sort().values.diff().all(), "an index is repeated"


def check_top_k(device, dtype, seed=None, op=top_k):
    def with_ties(arguments):
        arguments["x"].round_()

    def reference(x, k):
        return x.topk(k).values, None

    return Checker(op, reference, device, seed=seed, verify=verify_top_k, constraint=with_ties).check(
        x=Input((9, 130), dtype), values=Output((9, 8), dtype), indices=Output((9, 8), torch.int32), k=8
    )


USER_KERNELS = {
    "add_rms_norm": check_add_rms_norm,
    "paged_attention": check_paged_attention,
    "int8_matmul": check_int8_matmul,
    "top_k": check_top_k,
}
