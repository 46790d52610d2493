"""Writes the inputs that a fuzzer starts from: `python fuzz/seeds.py TARGET FOLDER`."""

import random
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]


def onnx_reader() -> Iterator[bytes]:
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper, parser

    header = '<ir_version: 10, opset_import: ["" : 21, "f" : 1], metadata_props: ["k" : "v"]>'
    for text in (
        """g (float[n, 3] x, float[3] w = {1, 2, 3}, seq(float[n]) s, optional(int64) o) => (float[n, 3] y, x) {
             y = Add(t, c)  t = Transpose<perm = [0, 1]>(x)  c = Constant<value_floats = [1.0]>()
             e = Optional<type = seq(float)>()  d = Constant<value_strings = ["a"]>() }""",
        """g (bool b, float x) => (float y) {
             y = If(b) <then_branch = t () => (x) {}, else_branch = e () => (z) <float k = {1}> { z = Mul(u, k) }>
             u = Neg(x) }""",
        """g (bool b, float x) => (float y, float z) { y, z = f.A<a = 2.0, body = t () => (r) { r = Abs(x) }>(b, x) }
           <domain: "f", opset_import: ["" : 20, "f" : 1]>
           A <a, body, c: float = 1.0> (p, q) => (u, q) {
             k = Constant<value_float: float = @c>()  v = f.B<a: float = @a>(k)
             u = If(p) <then_branch: graph = @body, else_branch = e () => (w) { w = f.B(v) }> }
           <domain: "f", opset_import: ["" : 20]>
           B <a> (p) => (u) { u = Elu<alpha: float = @a>(p) }""",
    ):
        yield parser.parse_model(header + text).SerializeToString()

    sys.path[:0] = [str(ROOT / "python"), str(ROOT / "tests" / "python")]
    from fuzz import forests
    from helpers import ml_model

    draw, x = random.Random(0), np.ones((1, 2), np.float32)
    for size in 1, 6:
        trees = [forests.grow(draw, size, 2, [0.0, 1.5], lambda: [(draw.randrange(2), 0.5)]) for _ in range(2)]
        for op_type, attributes in {
            "TreeEnsemble": forests.indexed(trees, np.float32) | {"n_targets": 2},
            "TreeEnsembleRegressor": forests.listed(trees) | {"n_targets": 2},
            "TreeEnsembleClassifier": forests.listed(trees, "class") | {"classlabels_int64s": [0, 1]},
        }.items():
            yield ml_model(op_type, x, dynamic=False, **attributes).SerializeToString()

    def holding(**initializers: object) -> bytes:
        graph = helper.make_graph([], "g", [], [helper.make_empty_tensor_value_info("w")], **initializers)
        return helper.make_model(graph).SerializeToString()

    for element in helper.get_all_tensor_dtypes():
        if element == TensorProto.STRING:
            yield holding(initializer=[helper.make_tensor("w", element, [2], [b"a", b"bc"])])
            continue
        values = np.ones((1, 3), helper.tensor_dtype_to_np_dtype(element))
        yield holding(initializer=[numpy_helper.from_array(values, "w")])
        yield holding(initializer=[helper.make_tensor("w", element, values.shape, values)])
    entries = numpy_helper.from_array(np.ones(2, np.float32), "w")
    for indices in ([1, 4], [[0, 1], [1, 2]]):
        sparse = helper.make_sparse_tensor(entries, numpy_helper.from_array(np.array(indices)), [2, 3])
        yield holding(sparse_initializer=[sparse])
    entries.data_location = TensorProto.EXTERNAL
    for key, value in {"location": "w.bin", "offset": "8", "length": "8"}.items():
        entries.external_data.add(key=key, value=value)
    yield holding(initializer=[entries])


def loop_reader() -> Iterator[bytes]:
    sys.path[:0] = [str(ROOT / "python"), str(ROOT / "tests" / "python")]
    from loop_graphs import RandomGraph
    from test_loop_format import every_kind, untidy_graph

    yield every_kind().serialize()
    for seed in range(30):
        yield RandomGraph(seed, steps=1).graph.serialize()
    for seed in range(10):
        yield untidy_graph(seed).serialize()


def option_parser() -> Iterator[bytes]:
    items = [
        "enable_autofuse=false",
        "experimental_enable_jit_executor_v2=True",
        "autofuse_enable_pass=reduce, concat,matmul",
        "autofuse_disable_pass=gather",
        "max_fusion_size=64",
        "autofuse_enable_pgo=1",
        "ge.inputHintShape=0:[4, 500];1:[];",
        "ge.inputHintValue=2:[-1, 9223372036854775807]",
        "ge.graph_compiler_cache_dir=",
        "dump_dir=dumps",
        "instruction_set=avx2",
        "intra_op_num_threads=2",
        "guard_cache_size=8",
    ]
    for item in items:
        yield item.encode()
        yield f"--{item};--{items[0]}".encode()


def main(target: str, folder: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    seeds = {"onnx_reader": onnx_reader, "loop_reader": loop_reader, "option_parser": option_parser}[target]
    for number, seed in enumerate(seeds()):
        Path(folder, f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
