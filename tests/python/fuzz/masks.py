"""Rules that put NaN and infinity where a mask hides them, and that read one float16 value in two ways."""

import numpy as np

from fuzz import bounded
from fuzz.bounded import move, pointwise
from fuzz.graph import FLOAT, HALF, need
from fuzz.rules import apply, cast_to, rule


def _spoiled(g, shape, dtype, hidden):
    """An input with NaNs and infinities wherever the array of its run in `hidden` is true."""
    clean = g.source(shape, dtype, 0)
    arrays = [run.value for run in clean.runs]
    return g.fed([np.where(mask, g.specials(x.shape), x) for x, mask in zip(arrays, hidden, strict=True)], dtype)


@rule(2)
def discarded(g):
    """Where picks from a value that is computed from garbage, but only in its clean places."""
    x = g.pick("f")
    mask = g.source([g.choose(size, size, g.fixed(1)) for size in x.shape], np.dtype(bool), 0.2)
    garbage = _spoiled(g, x.shape, x.dtype, [~run.value for run in mask.runs])
    computed = apply(g, g.choose("Add", "Mul", "Max"), x, garbage)
    return g.add("Where", [mask, computed, g.partner(x.shape, x.dtype)], bounded.where)


def _attend(queries, keys, values, mask, is_causal):
    allowed = mask.value if mask.dtype == bool else mask.value > -np.inf
    allowed = allowed & np.tri(queries.shape[2], keys.shape[2], 0 if is_causal else keys.shape[2], bool)
    is_seen = allowed.any(2)[..., None]
    keys, values = (move(lambda x: np.where(is_seen, x, 0).astype(x.dtype), each) for each in (keys, values))
    scores = bounded.bilinear(np.matmul, queries, move(lambda x: x.swapaxes(2, 3), keys), keys.shape[3])
    scores = pointwise(lambda x: x / 4, scores)
    if mask.dtype != bool:
        scores = pointwise(np.add, scores, mask)
    hidden = bounded.exact(-np.inf, scores.dtype)
    weights = bounded.softmax(bounded.where(bounded.exact(allowed), scores, hidden), 3)
    result = bounded.bilinear(np.matmul, weights, values, keys.shape[2])
    return bounded.where(bounded.exact(allowed.any(3, keepdims=True)), result, bounded.exact(0, result.dtype))


@rule(2)
def masked_attention(g):
    """The operator, over keys and values that hold garbage where no query sees them."""
    queries = next((x for x in reversed(g.values) if x.kind == "f" and x.rank == 4), None)
    queries = queries or g.source([g.size(), g.fixed(g.choose(1, 2, 3)), g.size(), g.fixed_size()], g.float_type, 0)
    batch, heads, count, width = queries.shape
    need(min(heads) > 0)
    length, is_causal = g.size(), g.chance(0.3)
    g.check_size([batch, heads, count, length])
    mask = g.source([batch, g.fixed(1), g.choose(count, g.fixed(1), g.fixed(1)), length], np.dtype(bool), 0.1)
    hidden = [~run.value.any(2)[..., None] for run in mask.runs]
    if g.chance(0.4):
        mask = g.fed([np.where(run.value, 0.5, -np.inf) for run in mask.runs], queries.dtype)
    keys, values = (_spoiled(g, [batch, heads, length, width], queries.dtype, hidden) for _ in range(2))
    operands = [queries, keys, values, mask]
    return g.add("Attention", operands, lambda *run: _attend(*run, is_causal), scale=0.25, is_causal=int(is_causal))


@rule(2)
def reread(g):
    """Error bounds cannot tell whether a float16 was rounded, but rounding it again must change nothing."""
    x = g.pick("f")
    need(x.dtype == HALF and x.node)
    wide = cast_to(g, x, FLOAT)
    again = cast_to(g, cast_to(g, wide, HALF), FLOAT)
    return g.add("Equal", [wide, again], lambda x, _: bounded.rounded(~np.isnan(x.value), np.isinf(x.error), bool))
