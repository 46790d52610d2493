"""`replace_onnxruntime(fallback=True)`, in processes of their own."""

import textwrap

from helpers import run_python
from test_onnxruntime_processes import HIDE_ONNXRUNTIME

# SampleOp is ONNX Runtime's example of an operator, and gives its input.
MODELS = """
import pickle, subprocess, sys, threading, warnings, numpy as np, pytest, symfuse, helpers
def model(body):
    return helpers.parse("(float[n] x) => (float[n] y) <float[1] w = {2}> {" + body + "}").SerializeToString()
ours, theirs = model("y = Mul(x, w)"), model("t = com.microsoft.SampleOp(x)  y = Mul(t, w)")
feed = {"x": np.float32([1, 2])}
warnings.simplefilter("error")
"""


def script(text, before=""):
    return run_python("-c", before + MODELS + textwrap.dedent(text), timeout=50)


def test_a_refused_model_runs_on_the_real_package_with_one_warning():
    script("""
        symfuse.replace_onnxruntime(fallback=True)
        import onnxruntime as ort
        session = ort.InferenceSession(ours)
        assert session.run(None, feed)[0].tolist() == [2, 4] and session.summary()["compilations"] == 1

        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(np.float32([3])))
        with pytest.warns(match="runs on ONNX Runtime.*com.microsoft.SampleOp") as warned:
            session = ort.InferenceSession(theirs, options, ["CPUExecutionProvider"])
        assert len(warned) == 1 and isinstance(session, ort.InferenceSession)
        assert [(x.name, x.type, x.shape) for x in session.get_inputs()] == [("x", "tensor(float)", ["n"])]
        assert session.get_modelmeta().graph_name == "test"
        assert session.run(["y"], feed, ort.RunOptions())[0].tolist() == [3, 6]

        binding, buffer = session.io_binding(), np.zeros(2, np.float32)
        binding.bind_cpu_input("x", feed["x"])
        binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(buffer))
        session.run_with_iobinding(binding)
        assert buffer.tolist() == [3, 6]
        results, done = [], threading.Event()
        session.run_async(None, feed, lambda outputs, *rest: (results.extend(outputs), done.set()))
        assert done.wait(20) and results[0].tolist() == [3, 6]
        with pytest.raises(symfuse.Error):
            session.run(None, {"x": np.int8([1])})
        with pytest.warns(match="runs on ONNX Runtime"):
            assert pickle.loads(pickle.dumps(session)).run(None, feed)[0].tolist() == [3, 6]

        with pytest.raises(symfuse.Error, match="a.b.Other.*ONNX Runtime refuses it too"):
            ort.InferenceSession(model("y = a.b.Other(x)"))
        child = f"import onnxruntime; onnxruntime.InferenceSession({theirs!r})"
        assert b"runs on ONNX Runtime" in subprocess.run([sys.executable, "-c", child], capture_output=True).stderr

        with pytest.raises(symfuse.Error, match="SampleOp"):
            symfuse.InferenceSession(theirs)
        symfuse.replace_onnxruntime()
        with pytest.raises(symfuse.Error, match="SampleOp"):
            ort.InferenceSession(theirs)

        # This refusal comes only in a run.
        symfuse.replace_onnxruntime(fallback=True)
        late = helpers.parse('''(float[1, 2, 4] x, bool c) => (float[1, 2, 4] y) { y = If(c) <
            then_branch = a () => (float[1, 2, 4] p) <float[1, 1, 2, 2] s> {
                p, "", "", s = com.microsoft.MultiHeadAttention<num_heads = 1>(x, x, x) },
            else_branch = b () => (float[1, 2, 4] z) { z = Neg(x) }> }''').SerializeToString()
        session, x = ort.InferenceSession(late), np.ones((1, 2, 4), np.float32)
        with pytest.warns(match="runs on ONNX Runtime.*MultiHeadAttention"):
            helpers.assert_same(session.run(None, {"x": x, "c": np.array(True)}), [x])
        helpers.assert_same(session.run(None, {"x": x, "c": np.array(False)}), [-x])
    """)


def test_without_the_real_package_the_refusal_says_so():
    text = """
        symfuse.replace_onnxruntime(fallback=True)
        import onnxruntime as ort
        assert ort.InferenceSession(ours).run(None, feed)[0].tolist() == [2, 4]
        with pytest.raises(symfuse.Error, match="SampleOp.*ONNX Runtime is not installed"):
            ort.InferenceSession(theirs)
    """
    script(text, HIDE_ONNXRUNTIME)
