import json
import re
import zipfile

import numpy as np
import onnx
import pytest

import symfuse
from helpers import assert_same, ml_model, parse, random
from symfuse import cli
from symfuse.cli.items import parse_shape, parse_value

X, K = random(3, 4), random(3, 1)
HOSTILE = "../[bold]</script><img src=x>\x1b[2J"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse("(float[n, 4] x, float[n, 1] k) => (float[n, 4] y) { s = Add(x, k) r = Relu(s) y = Neg(r) }")
    onnx.save(model, "model.onnx")
    np.save("x.npy", X)
    np.save("k.npy", K)
    return tmp_path


@pytest.fixture
def command(capsys):
    def run(line, status=0):
        try:
            got = cli.main(line.split())
        except SystemExit as exit:
            got = exit.code
        out, err = capsys.readouterr()
        assert got == status, out + err
        return out + err if status else out or err

    return run


def test_maps_are_shown_and_checked_by_key(command):
    onnx.save(ml_model("ZipMap", X, dynamic=False, classlabels_strings=list("abcd")), "maps.onnx")
    assert re.search(r"y0\.d +float64\[3\].*Agrees", command("run maps.onnx --check"), re.S)


def test_demo(command):
    printed = command("demo")
    assert re.search(r"compilations +1 +1\n", printed)
    fused, unfused = map(int, re.search(r"kernels +(\d+) +(\d+)\n", printed).groups())
    assert fused < unfused / 2


@pytest.mark.parametrize(
    "inputs",
    [
        *("x.npy k.npy", "k.npy x.npy", "K.npy first.npy", "first.npy second.npy", "input_10.npy input_9.npy"),
        *(
            "k=k.npy x.npy",
            "k:second.npy,x:first.npy",
            "k=~/second.npy x.npy",
            "rate=1.npy k.npy",
            "x=rate=1.npy k.npy",
        ),
        *("named.npz", "ordered.npz", "k.pb -i x.npy", "big_endian.npy k.npy"),
    ],
)
def test_run_reads_files(command, inputs, folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    for name in "first", "input_9", "rate=1.npy":
        np.save(name, X)
    for name in "second", "input_10", "K":
        np.save(name, K)
    np.save("big_endian", X.astype(">f4"))
    np.savez("named.npz", k=K, x=X)
    np.savez_compressed("ordered.npz", X, K)
    onnx.save_tensor(onnx.numpy_helper.from_array(K, "k"), "k.pb")
    assert "Agrees" in command(f"run model.onnx -i {inputs} -o out.npz --fetch y s --check")
    assert_same(list(np.load("out.npz").values()), [-np.maximum(X + K, 0), X + K])


@pytest.mark.parametrize("shape", ["-s x=3x4", "--shape n=3", "-s 3,1", "-i x.npy", "--value k=[[1],[2],[3]]"])
def test_a_dimension_reaches_every_input(command, shape):
    assert re.search(r"output +y +float32\[3, 4\]", command(f"run model.onnx {shape}"))


def test_numbered_files_go_in_order_unless_all_are_named(command):
    onnx.save(parse("(float[1] input_1, float[1] input_2) => (float[1] y) { y = Sub(input_1, input_2) }"), "two.onnx")
    for number in range(3):
        np.save(f"input_{number}", np.float32([number**2]))
    for inputs, difference in ("input_0.npy input_1.npy", -1), ("input_2.npy input_1.npy", -3):
        command(f"run two.onnx -i {inputs} -o y.npy")
        assert np.load("y.npy").tolist() == [difference]


@pytest.mark.parametrize(
    "items",
    ["-s a=2,b=8 --value flag=True --threads -1", "-s a:2;b:8 --value flag=[on]", "-s x=2,8 --value flag=TRUE,k=2"],
)
def test_several_items_in_one_argument(command, items):
    onnx.save(parse("(float[a, b] x, bool[1] flag, float k) => (float[a, b] y) { y = Where(flag, x, k) }"), "w.onnx")
    printed = command(f"run w.onnx {items}")
    assert re.search(r"flag +bool\[1\] +True", printed)
    assert re.search(r"y +float32\[2, 8\]", printed)


def test_ways_to_write_a_value():
    for text in "[5,-1]", "5, -1", "(5, -1,)", "[5., -1e0]":
        assert list(parse_value(text, False)) == [5, -1]
    assert parse_value("-inf", False) == -np.inf
    assert [parse_value(text, True) for text in ("yes, 1", "['no']", '"on"')] == ["yes, 1", ["no"], "on"]


def test_ways_to_write_a_shape():
    for text in "in:0=2x3", "in:0:2,3", "in:0 = [2, 3]", "in:0=(2, 3,)", "in:0=2 \N{MULTIPLICATION SIGN} 3", "in:0=2X3":
        assert parse_shape(text) == ("in:0", [2, 3])
    assert parse_shape("scalar=[]") == ("scalar", [])


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run absent.onnx", 2, "absent.onnx"),
        ("run x.npy", 1, "x.npy"),
        ("run model.onnx -i absent.npy", 2, "cannot read 'absent.npy'"),
        ("run model.onnx -i model.onnx", 2, "not a .npy, .npz or .pb file"),
        ("run model.onnx -i cut.npy", 2, "cannot read 'cut.npy'"),
        ("run model.onnx -i cut.pb", 2, "cannot read 'cut.pb'"),
        ("run model.onnx -i x=k.npy", 2, "input 'x' is [n, 4], not [3, 1]"),
        ("run model.onnx -i z=k.npy", 2, "no input 'z'"),
        ("run model.onnx -i old_k.npy", 2, "its name mentions 'k'"),
        ("run model.onnx -i x.pt", 2, "numpy.save"),
        ("run model.onnx --value k=16,000", 2, "NAME=JSON"),
        ("run model.onnx -o out.npy --fetch y,s", 2, "holds one array, but there are 2"),
        ("run model.onnx -o out.npy.gz", 2, "expected a .npz or .npy file"),
        ("run model.onnx -o out.json", 2, "expected a .npz or .npy file"),
        ("explain model.onnx --html ./model.onnx", 2, "write over the model"),
        ("run model.onnx --check --provider TensorrtExecutionProvider", 1, "cannot check TensorrtExecutionProvider"),
        ("run model.onnx -i double.npy", 2, "float64"),
        ("run model.onnx -i x.npy k.npy x.npy", 2, "no input left"),
        ("run model.onnx -i x.npy -s x=3x4", 2, "given twice"),
        ("run model.onnx -s x=3xfour", 2, "--shape 'x=3xfour'"),
        ("run model.onnx -s x=-1x4", 2, "whole numbers"),
        ("run model.onnx -s n=1,024", 2, "whole numbers"),
        ("run model.onnx -s z=3x4", 2, "no input or dimension 'z'"),
        ("run model.onnx -s x=3x4 n=2", 2, "'n' is 3 already"),
        ("run model.onnx -s n=999999999999999", 1, "too large"),
        ("run model.onnx --value k=one", 2, "NAME=JSON"),
        ("run model.onnx --option max_fusion_size=many", 2, "max_fusion_size"),
        ("run model.onnx --threads -2", 2, "at least -1"),
        ("run model.onnx -o absent/out.npz", 2, "cannot write 'absent/out.npz'"),
    ],
)
def test_bad_input_takes_a_line_or_two(command, folder, line, status, message):
    np.save("double.npy", X.astype(np.float64))
    np.save("old_k.npy", X)
    with zipfile.ZipFile("x.pt", "w") as archive:
        archive.writestr("x/data.pkl", "")
    for name in "cut.npy", "cut.pb":
        (folder / name).write_bytes((folder / "x.npy").read_bytes()[:-5])
    printed = command(line, status)
    assert message in printed
    assert len(printed.splitlines()) <= 2


def test_a_failed_write_leaves_the_old_file(command, folder, monkeypatch):
    def fail(file, *arguments, **keywords):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (folder / "out.npz").write_text("old")
    before = set(folder.iterdir())
    monkeypatch.setattr(np, "save", fail)
    assert "No space" in command("run model.onnx -o out.npz", 2)
    assert (set(folder.iterdir()), (folder / "out.npz").read_text()) == (before, "old")


def test_check_names_the_first_value_that_differs(command, folder, monkeypatch):
    wrong = onnx.load("model.onnx")
    wrong.graph.node[1].op_type = "Abs"
    monkeypatch.setattr("symfuse.cli.engines.InferenceSession", lambda *_: session)
    session = symfuse.InferenceSession(wrong.SerializeToString())
    assert "first value that differs is 'r'" in command("run model.onnx -i x.npy k.npy --check", 1)


def test_check_finds_nothing_to_compare_in_nan(command):
    assert "NaN or infinity in 4 of 8 elements" in command("run model.onnx --value k=[[nan],[1]] --check")
    assert "Nothing to compare in 'y'" in command("run model.onnx --value k=[[nan],[nan]] --check", 1)
    assert "only NaN or infinity" in command("run model.onnx --value k=[[inf],[inf]] --check", 1)


def test_numbered_files_are_not_given_to_other_inputs_than_they_name(command):
    onnx.save(parse("(float[1] x2, float[1] x1, float[1] x3) => (y) { y = Sub(x1, x2) }"), "three.onnx")
    for number in range(5):
        np.save(f"x{number}", np.float32([number]))
    assert "its name mentions 'x1'" in command("run three.onnx -i x1.npy x2.npy x4.npy", 2)
    assert "its name mentions 'x2'" in command("run three.onnx -i x0.npy x1.npy x2.npy", 2)


def test_check_needs_the_real_onnxruntime(command, monkeypatch):
    monkeypatch.setattr("onnxruntime.InferenceSession", symfuse.InferenceSession)
    assert "replaced ONNX Runtime" in command("run model.onnx --check", 1)


def test_compile_fills_the_cache_and_clear_empties_it(command, folder):
    assert "1 kernel built, 0 already" in command("compile model.onnx -s n=8 --cache-dir cache")
    assert "0 kernels built, 1 already" in command("compile model.onnx -i x.npy k.npy --cache-dir cache")
    (folder / "cache/notes.txt").write_text("mine")
    assert "cache: 1 item" in command("cache info --cache-dir cache")
    assert "removed 1 item" in command("cache clear --cache-dir cache")
    assert "cache: 0 items" in command("cache info --cache-dir cache")
    assert (folder / "cache/notes.txt").exists()
    assert "could not be written" in command("compile model.onnx --cache-dir x.npy/cache", 2)


def test_cache_info_warns_of_a_cache_that_cannot_be_used(capsys):
    cli.main(["cache", "info", "--cache-dir", "x.npy"])
    assert "cannot use the cache x.npy/kernels" in capsys.readouterr().err


def test_bench(command, folder):
    figures = json.loads(command("bench model.onnx -s n=8 --seconds 0 --json --trace trace.json"))
    assert list(figures["engines"]) == ["symfuse", "onnxruntime"]
    assert [kernel["operators"] for kernel in figures["kernels"]] == ["Add, Relu, Neg"]
    assert len(json.loads((folder / "trace.json").read_text())) == 10
    assert "p99" in command("bench model.onnx --seconds 0")


def report_in(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page)[1])


def test_explain(command, folder):
    assert "3 operators became 1 kernel" in command("explain model.onnx")
    command("explain model.onnx --option enable_autofuse=false --html page.html")
    report = report_in((folder / "page.html").read_text())
    assert [kernel["sources"] for kernel in report["kernels"]] == [[], [0], [1]]
    assert report["outputs"][0]["shape"] == ["n", "4"]
    assert all("HintGraph" in report["texts"][kernel["script"]] for kernel in report["kernels"])
    assert all(report["texts"][kernel["code"]] for kernel in report["kernels"])


def test_explain_says_which_products_run_on_integers(command):
    assert "Products" not in command("explain model.onnx")
    text = """(uint8[n, 8] x) => (float[n, 8] y) {
        a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) first = MatMul(a, b) y = MatMul(first, b)
    }"""
    onnx.save(parse(text, {"s": np.float32(0.5), "w": random(8, 8, dtype=np.int8)}), "bytes.onnx")
    shown = " ".join(command("explain bytes.onnx").split())
    assert re.search(r"'first'.* multiplies integers.*'y'.* multiplies float32: only one operand is quantized", shown)


def test_explain_defines_its_symbols_and_sums_equal_kernels(command, folder):
    text = "(float[n] x, float[m] k) => (float[n] y) { a = Add(x, k) b = Sin(a) c = Cos(b) y = Sin(c) }"
    onnx.save(parse(text), "model.onnx")
    assert "not given, and so are 1: n, m." in command("explain model.onnx")
    command("explain model.onnx -s n=5,m=5 --option enable_autofuse=off --html page.html")
    report = report_in((folder / "page.html").read_text())
    assert report["summary"]["symbols"] == ["n = 5, dimension 0 of 'x'", "m = 5, dimension 0 of 'k'"]
    assert (report["note"], sorted(total["steps"] for total in report["totals"])) == ("", [[0], [1, 3], [2]])


def test_names_stay_text(command, folder):
    model = onnx.load("model.onnx")
    model.graph.node[2].name = model.graph.node[2].output[0] = model.graph.output[0].name = HOSTILE
    onnx.save(model, "model.onnx")
    for line in "run model.onnx -o out.npz", "explain model.onnx":
        assert HOSTILE.replace("\x1b", "\\x1b") in command(line)
    assert "/" not in np.load("out.npz").files[0]
    command("explain model.onnx --html page.html")
    page = (folder / "page.html").read_text()
    assert "<img" not in page
    assert HOSTILE in report_in(page)["kernels"][0]["nodes"]
