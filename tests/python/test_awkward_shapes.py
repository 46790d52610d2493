"""Schedules for thin products, narrow transposes, pads and very short rows, on each instruction set that runs here."""

import itertools

import numpy as np
import pytest

import symfuse
from helpers import assert_same, check, check_node, check_runs, node_model, open_session, parse, random, run
from symfuse import loop


@pytest.fixture(params=["x86-64", "avx2", "avx512", "neon"])
def options(request):
    chosen = {"instruction_set": request.param}
    try:
        open_session(parse("(float[n] x) => (y) { y = Neg(x) }"), chosen)
    except symfuse.Error:
        pytest.skip(f"this machine cannot run {request.param}")
    return chosen


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layout", ["ik,kj", "ik,jk", "ki,kj"])
def test_every_case_of_a_product_of_activations(options, layout, dtype):
    graph = loop.HintGraph("product")
    axes = {name: graph.create_axis(name, graph.create_size(name.upper())) for name in "ijk"}
    orders = layout.split(",")
    a, b = (graph.load(graph.data(order, dtype), [axes[name] for name in order]) for order in orders)
    graph.output("c", graph.store(graph.contract(a, b, [axes["k"]]), [axes["i"], axes["j"]]))
    kernel = loop.compile(graph, options)
    assert {"scaled_rows", "dots"} & {case.name for case in kernel.cases}
    for shape in (1, 70, 600), (300, 1, 37), (201, 3, 3), (3, 2, 1100), (20, 290, 1), (13, 41, 19), (2, 5, 0):
        sizes = dict(zip("ijk", shape, strict=True))
        x, y = (random(*map(sizes.get, order), dtype=dtype, seed=k) for k, order in enumerate(orders))
        for case in kernel.cases:
            kernel.force_case(case)
            (got,) = kernel(x, y, **{name.upper(): size for name, size in sizes.items()})
            want = np.einsum(layout + "->ij", x, y)
            assert_same(got.reshape(want.shape), want, atol=1e-4 if dtype == "float32" else 1e-12, rtol=0)


def test_a_product_with_one_row_or_column_is_not_blocked():
    session = open_session(parse("(float[m, k] a, float[k, n] b) => (y) { y = MatMul(a, b) }"), threads=1)
    for rows, columns, case in (1, 512, "scaled_rows"), (512, 1, "dots"), (64, 64, "matmul"):
        (step,) = session.profile({"a": random(rows, 512), "b": random(512, columns)})
        assert step.schedule.startswith(case)


@pytest.mark.parametrize("stored", [np.float64, np.int8])
def test_float64_weights_are_packed(options, stored):
    weights, window = random(600, 75, dtype=stored), random(9, 5, 3, 3, dtype=np.float64)
    model = parse(
        """(double[n, 600] x, double[1, 5, h, h] image) => (y, z) {
            wide = Cast<to=11>(w) y = MatMul(x, wide) z = Conv(image, window) }""",
        {"w": weights, "window": window},
    )
    session = open_session(model, options)
    for rows in 1, 2, 23:
        x, image = random(rows, 600, dtype=np.float64), random(1, 5, rows + 2, rows + 2, dtype=np.float64)
        patches = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (2, 3))
        want = [x @ weights, np.einsum("nchwij,fcij->nfhw", patches, window)]
        assert_same(run(session, {"x": x, "image": image}), want, rtol=0, atol=1e-10)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_transposes_of_every_width(options, dtype):
    session = open_session(node_model("Transpose", random(5, 6, dtype=dtype))[0], options)
    for shape in itertools.product([1, 2, 3, 4, 7, 9, 16, 35, 150], repeat=2):
        x = random(*shape, dtype=dtype)
        assert_same(run(session, {"x0": x}), [x.T], rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_with_borders_of_their_own(options, mode):
    for dtype, declared, pads in [
        ("float", "n, h, w", [0, 1, 3, 0, 2, 1]),
        ("uint8", "n, h, w", [0, 0, -1, 0, 0, 2]),
        ("float", "h, w, 3", [1, 2, 0, 0, 3, 0]),
    ]:
        model = parse(f'({dtype}[{declared}] x) => (y) {{ y = Pad<mode="{mode}">(x, pads) }}', {"pads": pads})
        shapes = [(2, 5, 70), (3, 4, 4), (70, 9, 21)] if "n" in declared else [(4, 50, 3), (70, 4, 3)]
        feeds = [{"x": random(*shape, dtype=np.dtype(dtype.replace("float", "float32")))} for shape in shapes]
        check(model, *feeds, options=options, rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_fed_pads_may_leave_no_interior(mode):
    model = parse(f'(uint8[n, w] x, int64[4] pads) => (y) {{ y = Pad<mode="{mode}">(x, pads) }}')
    session, x = open_session(model), random(3, 20, dtype=np.uint8)
    for before, after in (0, 0), (40, 0), (0, 33), (-5, 7), (9, -19), (1, 1):
        kept = x[:, max(-before, 0) : 20 + min(after, 0)]
        want = np.pad(kept, [(0, 0), (max(before, 0), max(after, 0))], mode)
        assert_same(run(session, {"x": x, "pads": np.array([0, before, 0, after])}), [want])


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.bool_, np.float64])
def test_very_short_rows_are_interleaved(options, dtype):
    name = {np.float32: "float", np.float64: "double", np.uint8: "uint8", np.bool_: "bool"}[dtype]
    model = parse(
        f"""({name}[n, 1] a, {name}[n, 2] b, {name}[3, n] c) => (joined, repeated, pixels) {{
            joined = Concat<axis=1>(b, a, b) repeated = Expand(a, seven) pixels = Transpose(c) }}""",
        {"seven": [1, 7]},
    )
    feeds = [
        {"a": random(n, 1, dtype=dtype), "b": random(n, 2, dtype=dtype), "c": random(3, n, dtype=dtype)}
        for n in (2, 16, 37, 5003)
    ]
    check(model, *feeds, options=options, rtol=0, atol=0)


@pytest.mark.parametrize("transform", ["half_pixel", "align_corners"])
def test_a_picture_that_shrinks_much_is_sampled_in_one_kernel(transform):
    inputs = random(2, 3, 50, 190), None, None, np.array([2, 3, 11, 21])
    description = {"mode": "linear", "coordinate_transformation_mode": transform, "constant": [3]}
    session = check_node("Resize", *inputs, **description, atol=1e-4)
    assert sum(step.script().count("indices=") > 0 for step in session.profile({"x0": inputs[0]})) == 1


def test_an_index_that_is_checked_once_for_many_rows_still_fails():
    session = open_session(parse("(float[n, m] x, int64[k] at) => (y) { y = Gather<axis=1>(x, at) }"))
    x, at = random(40, 30), np.arange(-25, 25)
    assert_same(run(session, {"x": x, "at": at}), [x[:, at]])
    with pytest.raises(symfuse.Error, match="30"):
        run(session, {"x": x, "at": at + 6})


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_keeps_ties_in_order_on_both_sides_of_its_threshold(largest):
    x = random(300, 3, dtype=np.int32)
    runs = [(data, np.array([k])) for data in (x, np.sort(x, 0), x[:, :1].copy()) for k in (1, 5, 32, 33)]
    check_runs("TopK", runs, compilations=2, outputs=2, axis=0, largest=largest)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_orders_float16_as_float32(largest):
    x = np.array([1, -0.0, np.nan, -np.inf, 0, 6e-8, -2, np.inf, -np.nan, -6e-8, 1], np.float16)
    narrow, wide = (
        run(*node_model("TopK", data, np.array([9]), outputs=2, largest=largest)) for data in (x, x.astype(np.float32))
    )
    assert narrow[1].tolist() == wide[1].tolist()


@pytest.mark.parametrize(("depth", "columns"), [(1, 40), (2, 17), (4, 4)])
def test_shallow_products_are_written_out(depth, columns):
    x = random(37, depth)
    session = check_node("MatMul", x, random(depth, columns), constant=[1])
    assert session.profile({"x0": x})[0].schedule.startswith("pointwise")


def test_the_parts_of_a_concat_are_copied_in_long_runs():
    model = parse("(float[b, n, c] x, float[b, m, c] z) => (y) { t = Neg(z) y = Concat<axis=1>(x, t) }")
    feeds = [{"x": random(2, n, c), "z": random(2, 9, c)} for n, c in ((50, 3), (0, 2), (4, 37))]
    (step,) = check(model, *feeds).profile(feeds[0])
    assert "150]" in step.schedule


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_that_the_type_holds_are_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    whole = [(base, power, base**power) for base in range(2, 40) for power in range(1, 53) if base**power < limit]
    roots = [(result, 1 / power, base) for base, power, result in whole if power in (2, 4)]
    x, y, want = np.array([*whole, *roots, (2, -10, 2**-10), (1.5, 5, 1.5**5), (0.25, -1.5, 8)], dtype).T
    np.testing.assert_array_equal(run(*node_model("Pow", x.copy(), y.copy()))[0], want)


def test_constant_powers_of_integers():
    for exponent in -1, 0, 2, 3, 17:
        x = np.array([1, -1, 2, 3, -3])
        want = x**exponent if exponent >= 0 else np.array([1, -1, 0, 0, 0])
        assert_same(run(*node_model("Pow", x, np.array(exponent), constant=[1])), [want])
