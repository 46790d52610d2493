import numpy as np

from helpers import minilm, open_onnxruntime, open_session, relative_error

SHAPES = [(1, length) for length in (1, 2, 3, 7, 8, 9, 16, 31, 64, 100, 129, 256)]
SHAPES += [(batch, length) for batch in (2, 3, 5, 8) for length in (1, 5, 17, 48)] + [(16, 13), (16, 256)]


def test_one_compilation_serves_thirty_shapes():
    session, oracle = open_session(minilm()), open_onnxruntime(minilm())
    generator = np.random.default_rng(0)
    assert len(set(SHAPES)) == 30
    for batch, length in SHAPES:
        feed = {
            "input_ids": generator.integers(0, 30522, (batch, length)),
            "attention_mask": (np.arange(length) <= generator.integers(0, length, (batch, 1))).astype(np.int64),
            "token_type_ids": generator.integers(0, 2, (batch, length)),
        }
        (got,), (want,) = session.run(None, feed), oracle.run(None, feed)
        assert got.shape == want.shape
        assert relative_error(got, want) < 1e-4, (batch, length)
    summary = session.summary()
    assert summary["compilations"] == 1
    assert summary["kernels"] <= 80


def test_one_small_batch_in_float32_and_int8():
    """Small enough for an emulator. Two right int8 engines differ by up to the noise of quantization."""
    ids = np.random.default_rng(0).integers(1000, 30000, (2, 13))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    (floats, want_floats), (integers, want_integers) = (
        [engine(minilm(file)).run(None, feed)[0] for engine in (open_session, open_onnxruntime)]
        for file in ("onnx/model.onnx", "onnx/model_quantized.onnx")
    )
    assert relative_error(floats, want_floats) < 1e-4
    noise = np.linalg.norm(want_integers - want_floats)
    assert np.linalg.norm(integers - want_floats) < 1.2 * noise
    assert np.linalg.norm(integers - want_integers) < noise
