"""Reading model files: untidy ones run, and bad ones are refused with their cause."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import symfuse
from helpers import assert_same, check, open_session, parse, random, run

X = random(2, 3)
FUNCTION = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'


def with_functions(text, *functions):
    header = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]> test '
    return onnx.parser.parse_model(header + text + "".join(f" {FUNCTION} {each}" for each in functions))


def giving(tensor):
    """A model whose output is this initializer, named w."""
    model = parse("() => (w) {}")
    if isinstance(tensor, TensorProto):
        model.graph.initializer.append(tensor)
    else:
        model.graph.sparse_initializer.append(tensor)
    return model


def refused(model, cause, code="INVALID_GRAPH"):
    with pytest.raises(symfuse.Error, match=cause) as caught:
        symfuse.InferenceSession(model) if isinstance(model, bytes) else open_session(model)
    assert caught.value.code == code


@pytest.mark.parametrize("element", sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING}))
def test_each_type_in_raw_and_typed_fields(element):
    dtype = helper.tensor_dtype_to_np_dtype(element)
    values = np.array([1, -2, 0, 1, -1, 0.5, 3]).astype(np.int8 if "int" in dtype.name else np.float32).astype(dtype)
    for tensor in (numpy_helper.from_array(values, "w"), helper.make_tensor("w", element, [7], values)):
        (got,) = run(giving(tensor), {})
        assert (got.dtype, got.tobytes()) == (dtype, numpy_helper.to_array(tensor).tobytes())


def test_strings_empty_tensors_and_loose_bools():
    words = np.array([["a", ""], ["ünï", "b\0c"]], object)
    assert_same(run(giving(numpy_helper.from_array(words, "w")), {}), [words])
    assert_same(run(giving(TensorProto(name="w", data_type=1, dims=[0, 3])), {}), [np.zeros((0, 3), np.float32)])
    (flags,) = run(giving(TensorProto(name="w", data_type=TensorProto.BOOL, dims=[3], raw_data=b"\0\2\xff")), {})
    assert flags.tobytes() == b"\0\1\1"


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    values = numpy_helper.from_array(np.float32([7, 8]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    assert_same(run(giving(sparse), {}), [np.float32([[0, 7, 0], [0, 0, 8]])])
    sparse.dims[0] = 1
    refused(giving(sparse), "'w'.* out of range")
    sparse.dims[0] = 2**40
    refused(giving(sparse), "'w'.* limit", "UNSUPPORTED")


def test_each_form_of_constant():
    text = """() => (a, b, c, d, e, f) {
        a = Constant<value_int = 3>()  b = Constant<value_ints = [1, 2]>()  c = Constant<value_float = 0.1>()
        d = Constant<value_floats = [0.5]>()  e = Constant<value_string = "s">()
        f = Constant<value_strings = ["t"]>() }"""
    assert_same(run(parse(text), {}), [3, np.array([1, 2]), np.float32(0.1), np.float32([0.5]), "s", np.array(["t"])])
    refused(parse("() => (a) { a = Constant() }"), "node 'a' .* needs one value")


def test_weights_at_every_alignment():
    weights = random(40, 40)
    for padding in range(4):
        model = parse("(float[n, 40] x) => (y) { p = MatMul(x, w)  y = Add(p, w) }", {"w": weights})
        model.producer_name = "p" * (padding + 1)
        check(model, {"x": random(40, 40)})


def test_an_untidy_model():
    model = parse("""(float[n, 3] x, float[3] w = {1, 2, 3}) => (float[9] y, y, x, w) {
        y = Add(b, w)  b = Mul(a, a)  a = Neg(x) }""")
    for node, name in zip(model.graph.node, ["same", "same", ""], strict=True):
        node.name, node.domain = name, "ai.onnx"
    model.opset_import[0].domain = "ai.onnx"
    model.opset_import.add(domain="never.used", version=99)
    helper.set_model_props(model, {"key": "value"})
    session = open_session(model)
    for feed in ({"x": X}, {"x": X, "w": X[0]}):
        w = feed.get("w", np.float32([1, 2, 3]))
        assert_same(run(session, feed), [X * X + w, X * X + w, X, w])
    assert session.get_modelmeta().custom_metadata_map == {"key": "value"}


def test_before_ir_version_4_initializers_are_no_inputs():
    model = parse("(float[n, 3] x, float[3] w = {1, 2, 3}) => (y) { y = Add(x, w) }", opset=8)
    model.ir_version = 3
    session = check(model, {"x": X})
    assert ([each.name for each in session.get_inputs()], session.get_overridable_initializers()) == (["x"], [])


def test_the_last_of_two_initializers_is_used():
    model = giving(numpy_helper.from_array(X, "w"))
    model.graph.initializer.append(numpy_helper.from_array(-X, "w"))
    with pytest.warns(Warning, match="'w' is defined twice"):
        assert_same(run(model, {}), [-X])


def test_subgraphs_read_values_that_come_later_in_the_file():
    model = parse("""(bool c, float[n, 3] x, float[1] w = {2}) => (y) {
        y = If(c) <then_branch = a () => (late) {}, else_branch = b () => (z) {
            z = If(c) <then_branch = d () => (x) {}, else_branch = e () => (u) { u = Mul(late, w) }> }>
        late = Neg(x) }""")
    session = open_session(model)
    assert_same(run(session, {"c": np.array(True), "x": X}), [-X])
    assert_same(run(session, {"c": np.array(False), "x": X}), [-2 * X])
    assert_same(run(session, {"c": np.array(False), "x": X, "w": np.float32([5])}), [-5 * X])


def test_functions_with_references_defaults_and_omitted_inputs():
    model = with_functions(
        "(float[n, 3] x) => (a, b, c) { a = local.Outer<k = 3.0>(x)  b = local.Outer(x)  c = local.Inner(x) }",
        """Outer <k: float = 0.5> (x, low) => (y) {
             t = local.Inner<alpha: float = @k>(x)  s = Constant<value_float: float = @k>()
             u = Mul(t, s)  y = Clip(u, low) }""",
        "Inner <alpha> (t) => (x) { x = LeakyRelu<alpha: float = @alpha>(t) }",
    )
    leaky = [np.where(X < 0, np.float32(alpha) * X, X) for alpha in (3, 0.5, 0.01)]
    assert_same(run(model, {"x": X}), [3 * leaky[0], leaky[1] / 2, leaky[2]])


def test_function_results_keep_the_callers_names():
    model = with_functions(
        "(float[n, 3] x) => (a, b, c) { a, b, c = local.Three(x) }", "Three (p) => (p, q, q) { q = Neg(p) }"
    )
    assert [output.name for output in open_session(model).get_outputs()] == ["a", "b", "c"]
    assert_same(run(model, {"x": X}), [X, -X, -X])


def test_function_overloads_and_opsets():
    model = with_functions(
        "(float[n, 3] x) => (a, b) { a = local.F(x)  b = local.F(x) }",
        "F (x) => (y) { y = Neg(x) }",
        "F (x) => (y) { y = ReduceSum<axes = [1]>(x) }",
    )
    model.graph.node[1].overload = model.functions[1].overload = "old"
    model.functions[1].opset_import[0].version = 11
    assert_same(run(model, {"x": X}), [-X, X.sum(1, keepdims=True)])


def test_a_graph_passed_to_a_function_reads_the_callers_names():
    model = with_functions(
        "(bool c, float[n, 3] x) => (y) { t = Abs(x)  y = local.Choose<body = g () => (r) { r = Neg(x) }>(c, t) }",
        "Choose <body> (c, x) => (y) { y = If(c) <then_branch: graph = @body, else_branch = e () => (x) {}> }",
    )
    session = open_session(model)
    assert_same(run(session, {"c": np.array(True), "x": X}), [-X])
    assert_same(run(session, {"c": np.array(False), "x": X}), [abs(X)])


def external(folder, location, dims=(2, 3), element=TensorProto.FLOAT, **entries):
    tensor = TensorProto(name="w", data_type=element, dims=dims, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(giving(tensor).SerializeToString())
    return folder / "model.onnx"


def test_external_data(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "w.bin").write_bytes(b"abc" + X.tobytes() + b"rest")
    assert_same(run(external(tmp_path, "./data/w.bin", offset=3, length=24), {}), [X])
    external(tmp_path, "data/w.bin", offset=3)
    monkeypatch.chdir(tmp_path)
    assert_same(run("model.onnx", {}), [X])


def test_external_data_over_two_gigabytes(tmp_path):
    size = 2**31 + 16
    with open(tmp_path / "w.bin", "wb") as file:  # The holes in it take no space.
        file.seek(2**32 + size - 1)
        file.write(b"\x07")
    model = parse("(int64[2] k) => (y) { y = Gather(w, k) }")
    path = external(tmp_path, "w.bin", [size], TensorProto.UINT8, offset=2**32, length=size)
    model.graph.initializer.extend(onnx.load(path, load_external_data=False).graph.initializer)
    path.write_bytes(model.SerializeToString())
    assert_same(run(path, {"k": np.array([5, size - 1])}), [np.uint8([0, 7])])


def test_the_links_of_the_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "revision"
    external(blobs, "model.onnx_data").rename(blobs / "1a")
    (blobs / "2b").write_bytes(X.tobytes())
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1a")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/2b")
    assert_same(run(snapshot / "model.onnx", {}), [X])


def test_external_data_stays_in_the_models_folder(tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "model2" / "w.bin"
    outside.parent.mkdir()
    outside.write_bytes(X.tobytes())
    folder.mkdir()
    (folder / "link.bin").symlink_to(outside)
    (folder / "linked").symlink_to(outside.parent)
    for location in (outside, "../model2/w.bin", "a/../../model2/w.bin", "link.bin", "linked/w.bin"):
        refused(external(folder, location), "'w'.* outside the model's folder")


def test_bad_external_data(tmp_path):
    (tmp_path / "w.bin").write_bytes(X.tobytes())
    (tmp_path / "lfs.bin").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 24\n")
    os.mkfifo(tmp_path / "pipe")
    refused(external(tmp_path, "gone.bin"), "'w'.*'gone.bin' is missing", "NOT_FOUND")
    refused(external(tmp_path, ""), "no valid location")
    refused(external(tmp_path, "pipe"), "not a regular file", "INVALID_ARGUMENT")
    refused(external(tmp_path, "lfs.bin"), "Git LFS pointer")
    refused(external(tmp_path, "w.bin", offset=1), "truncated")
    refused(external(tmp_path, "w.bin", offset=2**64 - 1), "truncated")
    refused(external(tmp_path, "w.bin", offset=-1), "offset .* no count of bytes")
    refused(external(tmp_path, "w.bin", length=20), "wrong length")
    refused(external(tmp_path, "w.bin").read_bytes(), "given as bytes", "INVALID_ARGUMENT")


def test_a_small_file_may_be_overwritten_while_its_session_lives(tmp_path):
    path, weights = tmp_path / "model.onnx", random(64, 64)
    onnx.save(giving(numpy_helper.from_array(weights, "w")), path)
    session = open_session(path)
    path.write_bytes(b"")
    assert_same(run(session, {}), [weights])


def test_what_is_no_model(tmp_path):
    refused(tmp_path / "absent.onnx", "absent.onnx", "NOT_FOUND")
    refused(tmp_path, "is a folder", "INVALID_ARGUMENT")
    refused(b"", "empty")
    refused(b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer")
    refused(b"PK\x03\x04 and so on", "zip archive")
    refused(b"<!DOCTYPE html>", "web page")
    refused(b"just some text", "not an ONNX model")


def test_every_truncation_is_refused():
    data = parse("(float[n, 3] x) => (y) { y = Add(x, w) }", {"w": X}).SerializeToString()
    for length in range(1, len(data)):
        refused(data[:length], "truncated")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(x, b)  b = Neg(a)  y = Neg(b)", "cycle through node 'a'"),
        ("y = If(x) <then_branch = t () => (y) {}, else_branch = e () => (x) {}>", "cycle through node 'y'"),
        ("y = Add(x, ghost)", "node 'y' .* undefined value 'ghost'"),
        ("a = Neg(x)", "output 'y' .* undefined"),
        ("y = Neg(x)  y = Abs(x)", "'y' is defined twice"),
        ("x = Constant<value_int = 1>()  y = Abs(x)", "'x' is defined twice"),
        ("y = Elu<alpha = 1.0, alpha = 2.0>(x)", "'alpha' twice"),
        ("y = Elu<alpha: float = @a>(x)", "outside any function"),
    ],
)
def test_a_bad_graph(body, cause):
    refused(parse(f"(float[3] x) => (y) {{ {body} }}"), cause)


@pytest.mark.parametrize(
    ("fields", "cause", "code"),
    [
        ({"dims": [3], "raw_data": b"12345678"}, "wrong length: 8 bytes, .* needs 12", "INVALID_GRAPH"),
        ({"dims": [1], "float_data": [1, 2]}, "wrong length", "INVALID_GRAPH"),
        ({"dims": [2**40], "data_type": 7, "int64_data": [1]}, "wrong length: 1 entries", "INVALID_GRAPH"),
        ({"dims": [2**40], "data_type": 8}, "wrong length: 0 entries", "INVALID_GRAPH"),
        ({"dims": [-1]}, "negative size", "INVALID_GRAPH"),
        ({"dims": [2**40, 2**40]}, "overflows", "OUT_OF_MEMORY"),
        ({"dims": [1] * 65, "float_data": [1]}, "rank is 65", "UNSUPPORTED"),
        ({"data_type": 99}, "element type 99", "UNSUPPORTED"),
    ],
)
def test_bad_weights(fields, cause, code):
    refused(giving(TensorProto(**{"name": "w", "data_type": 1, **fields})), f"'w'.*{cause}", code)


def test_bad_and_boundless_functions():
    main = "(float x) => (y) { y = local.F0(x) }"

    def chain(length, body):
        links = [f"F{k} (x) => (y) {{ {body.replace('NEXT', f'local.F{k + 1}')} }}" for k in range(length)]
        return with_functions(main, *links, f"F{length} (x) => (y) {{ y = Neg(x) }}")

    refused(with_functions(main, "F0 (x) => (y) { y = local.F0(x) }"), "'F0' calls itself")
    refused(with_functions(main, "F0 () => (y) { y = Constant<value_int = 1>() }"), "has 1 inputs")
    assert_same(run(chain(60, "y = NEXT(x)"), {"x": np.float32(2)}), [np.float32(-2)])
    refused(chain(70, "y = NEXT(x)"), "nested past the limit of 64", "UNSUPPORTED")
    refused(chain(40, "t = NEXT(x)  y = NEXT(t)"), "limit of 1000000 nodes", "UNSUPPORTED")


def test_subgraphs_nested_without_end():
    def field(number, payload):
        """Encoded here, since the protobuf library has a limit of its own."""
        length, prefix = len(payload), bytearray([number << 3 | 2])
        while length > 127:
            prefix.append(length & 127 | 128)
            length >>= 7
        return bytes([*prefix, length]) + payload

    graph = b""
    for _ in range(3000):
        graph = field(1, field(5, field(6, graph)))
    refused(field(7, graph), "nested past the limit of 64", "UNSUPPORTED")


def test_a_long_chain_in_reverse_order():
    nodes = [helper.make_node("Identity", [f"v{k}"], [f"v{k + 1}"]) for k in reversed(range(20_000))]
    model = parse("(float[n, 3] v0) => (v20000) {}")
    model.graph.node.extend(nodes)
    assert_same(run(model, {"v0": X}), [X])
