"""Options, AUTOFUSE_FLAGS and hints: their syntax, their precedence and what they change."""

import platform
import re

import numpy as np
import pytest

import symfuse
from helpers import assert_same, check, open_session, parse, random, run_python

CHAIN = parse("""(float[n, 8] x) => (float[n, 1] y) <int64[1] last = {-1}> {
    a = Abs(x)  b = Sqrt(a)  c = Neg(b)  y = ReduceSum(c, last) }""")
INPUTS = parse("""(float[n, 4] x, int64[2] target, uint32[k] counts, int32 scalar, float[1] scale) => (float[?, ?] y) {
    y = Reshape(x, target) }""")


def summary_of(model=CHAIN, session_options=None, graph_options=None, compiled=False):
    session = symfuse.Session(session_options)
    session.add_graph(1, model.SerializeToString(), graph_options)
    if compiled:
        session.compile_graph(1)
    return session.summary(1)


def test_graph_beats_session_beats_environment(monkeypatch):
    key = "experimental_enable_jit_executor_v2"
    assert summary_of()["mode"] == "sliced"
    monkeypatch.setenv("AUTOFUSE_FLAGS", f" --max_fusion_size=9 ; --{key}=false;")
    assert summary_of()["mode"] == "whole"
    assert summary_of(CHAIN, {key: "true"})["mode"] == "sliced"
    assert summary_of(CHAIN, {key: "true"}, {key: "false"})["mode"] == "whole"


def test_flags_may_hold_hints_of_several_entries(monkeypatch):
    monkeypatch.setenv("AUTOFUSE_FLAGS", "--ge.inputHintShape=2:[3];0:[5, 4];--ge.inputHintValue=1:[2, 10]")
    assert summary_of(INPUTS, compiled=True)["output_shape_hints"] == [[2, 10]]


@pytest.mark.parametrize(
    "flags",
    [
        "--dump_dir=my dumps;--max_fusion_size=0",
        "--dump_dir=my dumps --max_fusion_size=0",
        "--dump_dir=my dumps, --max_fusion_size = 0\r\n",
        "--dump_dir=my dumps\n--max_fusion_size=0",
        "--dump_dir=my dumps \\\n  --max_fusion_size=0",
        "--dump_dir='my dumps' --max_fusion_size='0'",
        '"--max_fusion_size=0;--dump_dir=my dumps"',
        '"--dump_dir=my dumps" "--max_fusion_size=0"',
        "--dump_dir=\N{LEFT DOUBLE QUOTATION MARK}my dumps\N{RIGHT DOUBLE QUOTATION MARK};--max_fusion_size=0",
        "--ge.inputHintShape=x:[3, 8]; --dump_dir=~/my dumps --enable_autofuse=OFF",
        "--autofuse_disable_pass=reduce, concat --dump_dir=${HOME}/my dumps --max_fusion_size=0",
    ],
)
def test_ways_to_write_flags(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AUTOFUSE_FLAGS", flags)
    assert summary_of(compiled=True)["kernels"] == 4
    assert [path.name for path in tmp_path.iterdir()] == ["my dumps"]


@pytest.mark.parametrize("variable", ["SYMFUSE_CACHE_DIR", "SYMFUSE_DUMP_DIR"])
@pytest.mark.parametrize(("text", "made"), [("~/a", ["a"]), ('"$HOME/a"\r', ["a"]), ("None", []), ("off", [])])
def test_ways_to_write_a_folder(variable, text, made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(variable, text)
    summary_of(compiled=True)
    assert [path.name for path in tmp_path.iterdir()] == made


@pytest.mark.parametrize(
    "flags", ["enable_autofuse=true", "--enable_autofuse", "--=1", "--max_fusion_size 3", '"--a=1']
)
def test_malformed_flags(flags, monkeypatch):
    monkeypatch.setenv("AUTOFUSE_FLAGS", flags)
    with pytest.raises(ValueError, match=f"AUTOFUSE_FLAGS.*'{flags}'"):
        summary_of()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("enable_autofuse", "maybe"),
        ("experimental_enable_jit_executor_v2", ""),
        ("autofuse_enable_pass", "reduce,bogus"),
        ("autofuse_disable_pass", "all,reduce"),
        ("dump_dir", "true"),
        ("dump_dir", "dumps # for now"),
        ("dump_dir", 'dumps"'),
        ("dump_dir", "$NO_SUCH_VARIABLE/dumps"),
        ("dump_dir", "dumps max_fusion_size=3"),
        ("max_fusion_size", "-1"),
        ("max_fusion_size", "2.5"),
        ("autofuse_enable_pgo", "2"),
        ("instruction_set", "z80"),
        ("intra_op_num_threads", "100000"),
        ("guard_cache_size", "0"),
    ],
)
def test_malformed_value_names_the_option(key, value):
    with pytest.raises(ValueError, match=f"the option '{key}'"):
        summary_of(CHAIN, {key: value})


def test_instruction_set_of_another_machine_is_refused():
    with pytest.raises(symfuse.Error, match="cannot run") as caught:
        summary_of(CHAIN, {"instruction_set": "neon" if platform.machine() == "x86_64" else "avx2"})
    assert caught.value.code == "UNSUPPORTED"


def test_ways_to_write_an_instruction_set():
    for name in "Native", " 'X86_64' " if platform.machine() == "x86_64" else "NEON":
        assert summary_of(CHAIN, {"instruction_set": name}, compiled=True)["kernels"] == 1


def test_unknown_key_warns_with_the_nearest():
    with pytest.warns(UserWarning, match="'ge.inputHintValues'.*nearest.*'ge.inputHintValue'"):
        summary_of(CHAIN, {"ge.inputHintValues": "?"})


@pytest.mark.parametrize(
    ("options", "mode", "groups"),
    [
        ({}, "sliced", [["a", "b", "c", "y"]]),
        ({"enable_autofuse": "false"}, "whole", [["a"], ["b"], ["c"], ["y"]]),
        ({"experimental_enable_jit_executor_v2": "false"}, "whole", [["a", "b", "c", "y"]]),
        ({"max_fusion_size": "0"}, "sliced", [["a"], ["b"], ["c"], ["y"]]),
        ({"autofuse_enable_pass": "concat, reduce"}, "sliced", [["a", "b", "c", "y"]]),
        ({"autofuse_enable_pass": "all", "autofuse_disable_pass": "none"}, "sliced", [["a", "b", "c", "y"]]),
        ({"autofuse_enable_pass": "None", "enable_autofuse": "on"}, "sliced", [["a", "b", "c"], ["y"]]),
        ({"autofuse_disable_pass": "ALL"}, "sliced", [["a", "b", "c"], ["y"]]),
        ({"autofuse_disable_pass": "Concat Reduce"}, "sliced", [["a", "b", "c"], ["y"]]),
        ({"autofuse_enable_pass": "concat"}, "sliced", [["a", "b", "c"], ["y"]]),
        ({"autofuse_enable_pass": "reduce", "autofuse_disable_pass": "reduce"}, "sliced", [["a", "b", "c"], ["y"]]),
    ],
)
def test_fusion_options(options, mode, groups):
    session = open_session(CHAIN, options)
    x = random(5, 8)
    assert_same(session.run(None, {"x": x}), [-np.sqrt(abs(x)).sum(1, keepdims=True)])
    assert (session.summary()["mode"], session.summary()["fused_groups"]) == (mode, groups)


def test_max_fusion_size_bounds_each_kernel():
    groups = summary_of(CHAIN, {"max_fusion_size": "2"}, compiled=True)["fused_groups"]
    assert max(map(len, groups)) == 2


@pytest.mark.parametrize(
    "text",
    ["1:[2,10]", " 3 : [ 7 ] ; 1 : [ 2 , 10 ] ; ", "2:[];1:[-1, 10]", "target:[2,10]", "'scalar=[7], target=[2, 10]'"],
)
def test_hint_syntax(text):
    options = {"ge.inputHintShape": "3:[];0:[5,4];", "ge.inputHintValue": text}
    assert summary_of(INPUTS, options, compiled=True)["output_shape_hints"] == [[2, 10]]


BAD_IN_BOTH = ["-1:[2]", "9:[2]", ":[2]", "[2]", "2:2", "2:[2", "2:[x]", "2:[1.5]", "2:[1,,2]", "z:[2]", f"2:[{2**63}]"]
BAD_SHAPES = ["0:[-1, 4]", "0:[4]", "0:[3, 5]", f"0:[{2**62}, 4]"]
BAD_VALUES = ["1:[1, 2, 3]", "3:[]", "2:[-1]", f"3:[{2**31}]", "4:[1]"]


@pytest.mark.parametrize(
    ("key", "entry"),
    [("ge.inputHintShape", entry) for entry in BAD_IN_BOTH + BAD_SHAPES]
    + [("ge.inputHintValue", entry) for entry in BAD_IN_BOTH + BAD_VALUES],
)
def test_bad_hint_is_refused_when_the_graph_is_added(key, entry):
    session = symfuse.Session()
    with pytest.raises(ValueError, match=re.escape(f"'{key}': the entry '{entry}'")):
        session.add_graph(1, INPUTS.SerializeToString(), {key: entry})
    session.add_graph(1, INPUTS.SerializeToString())


def test_hints_that_contradict_each_other():
    with pytest.raises(ValueError, match=re.escape("'2:[4]': input 2 is repeated")):
        summary_of(INPUTS, {"ge.inputHintShape": "2:[3];2:[4]"})
    with pytest.raises(ValueError, match=re.escape("'counts:[4]': input 2 is repeated")):
        summary_of(INPUTS, {"ge.inputHintShape": "2:[3];counts:[4]"})
    with pytest.raises(ValueError, match=re.escape("'2:[1, 2]': it has 2 elements, but the shape hint is '2:[3]'")):
        summary_of(INPUTS, {"ge.inputHintShape": "2:[3]", "ge.inputHintValue": "2:[1, 2]"})


@pytest.mark.parametrize(("autofuse", "prefix"), [("true", "SlicedGraph_"), ("false", "WholeGraph_")])
def test_dumps(autofuse, prefix, tmp_path, monkeypatch):
    monkeypatch.setenv("SYMFUSE_DUMP_DIR", str(tmp_path / "from_environment"))
    summary_of(CHAIN, {"enable_autofuse": autofuse}, compiled=True)
    summary_of(CHAIN, {"enable_autofuse": autofuse, "dump_dir": str(tmp_path / "from_option")}, compiled=True)
    for folder in ("from_environment", "from_option"):
        names = [path.name for path in (tmp_path / folder).iterdir()]
        assert len(names) > 2
        assert all(name.startswith(prefix) for name in names)


def test_where_the_cache_goes(tmp_path, monkeypatch):
    def folders_after(options):
        summary_of(CHAIN, options, compiled=True)
        return sorted(path.name for path in tmp_path.iterdir())

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("SYMFUSE_CACHE_DIR", str(tmp_path / "environment"))
    assert folders_after({"ge.graph_compiler_cache_dir": ""}) == []
    assert folders_after({"ge.graph_compiler_cache_dir": str(tmp_path / "option")}) == ["option"]
    assert folders_after({}) == ["environment", "option"]
    monkeypatch.delenv("SYMFUSE_CACHE_DIR")
    assert folders_after({}) == ["environment", "option", "symfuse"]


def layer(seed):
    weights = {"w": random(8, 24, seed=seed), "b": random(24, seed=seed), "s": random(seed=seed)}
    text = "(float[n, 8] x) => (float[n, 24] y) { p = MatMul(x, w) q = Add(p, b) r = Mul(q, s) y = Softmax(r) }"
    return parse(text, weights)


def test_second_process_builds_no_kernel_even_for_other_weights(tmp_path):
    options = {"ge.graph_compiler_cache_dir": str(tmp_path / "cache")}
    first = check(layer(0), {"x": random(5, 8)}, options=options).summary()
    assert first["kernels_built"] > 0
    assert first["kernels_from_cache"] == 0
    script = f"""
import test_options as t
for seed in (0, 1):
    summary = t.check(t.layer(seed), {{"x": t.random(5, 8)}}, options={options}).summary()
    print(summary["kernels_built"], summary["kernels_from_cache"], summary["compilations"])
"""
    assert run_python("-c", script).splitlines() == [f"0 {first['kernels_built']} 1"] * 2


def test_a_corrupt_or_unwritable_cache_costs_only_a_compile(tmp_path):
    def kernels_built(folder):
        options = {"ge.graph_compiler_cache_dir": str(folder)}
        return check(CHAIN, {"x": random(5, 8)}, options=options).summary()["kernels_built"]

    cold = kernels_built(tmp_path / "cache")
    assert cold > kernels_built(tmp_path / "cache") == 0
    for path in (tmp_path / "cache").rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[::-1])
    assert kernels_built(tmp_path / "cache") == cold
    for path in (tmp_path / "cache").rglob("*.entry"):
        path.chmod(0o666)
    with pytest.warns(UserWarning, match="ignored in .*another user could write"):
        assert kernels_built(tmp_path / "cache") == cold
    (tmp_path / "file").write_text("not a folder")
    with pytest.warns(UserWarning, match="not being kept in .*file/cache"):
        assert kernels_built(tmp_path / "file" / "cache") == cold
