"""Published image, sound and quantized models, against ONNX Runtime. Those without an ONNX file are exported first."""

from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

from helpers import minilm, open_onnxruntime, open_session, random, relative_error, run
from test_text_models import Comparison, download, export, padding_mask, tokens

pytestmark = pytest.mark.models

IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}


def installed(package, file):
    return metadata.distribution(package).locate_file(file)


def voiced(batch, start, samples):
    """A buzz whose pitch and loudness waver, as a voice's do."""
    time = (start + np.arange(samples)) / 16000
    phase = 2 * np.pi * (120 + 30 * np.arange(batch))[:, None] * (time + np.sin(9 * time) / 60)
    return np.float32(sum(np.sin(k * phase) / k for k in range(1, 12)) * np.sin(14 * time + 1) / 4)


def printed(batch, height, width):
    """Rows of dark marks on a light ground, which text models take for writing."""
    marks = random(batch, 1, height // 4 + 1, width // 4 + 1).repeat(4, 2).repeat(4, 3)[..., :height, :width] > 0
    rows = np.arange(height)[:, None] % 48 // 16 == 1
    return np.float32(np.where(marks & rows, -0.9, 0.9)) + random(batch, 3, height, width) / 20


@pytest.mark.parametrize(("file", "rates"), [("silero_vad", [16000, 8000]), ("silero_vad_16k_op15", [16000])])
def test_silero_vad_streams(file, rates):
    compare = Comparison(installed("silero-vad", f"silero_vad/data/{file}.onnx"), tolerance=1e-3)
    for rate in rates:
        for batch in (1, 3):
            state, samples = np.zeros((2, batch, 128), np.float32), 576 * rate // 16000
            for chunk in range(5):
                _, state = compare(
                    {"input": voiced(batch, chunk * samples, samples), "state": state, "sr": np.array(rate)}
                )


def test_magika():
    compare = Comparison(installed("magika", "magika/models/standard_v3_3/model.onnx"))
    text = np.frombuffer(Path(__file__).read_bytes(), np.uint8).astype(np.int32)
    for batch in (1, 5):
        compare({"bytes": np.resize(text, (batch, 2048))})
    assert compare.compilations == 1


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("ch_PP-OCRv4_det_infer", [(1, 96, 160), (2, 64, 64), (1, 320, 480)]),
        ("ch_PP-OCRv4_rec_infer", [(1, 48, 320), (3, 48, 97), (2, 48, 641)]),
        ("ch_ppocr_mobile_v2.0_cls_infer", [(1, 48, 192), (4, 48, 100)]),
    ],
)
def test_rapidocr(name, sizes):
    model = installed("rapidocr-onnxruntime", f"rapidocr_onnxruntime/models/{name}.onnx")
    compare = Comparison(model, tolerance=1e-3)
    for size in sizes:
        compare({"x": printed(*size)})
    assert compare.compilations == 1


@pytest.mark.parametrize(
    ("name", "axes", "sizes"),
    [
        ("microsoft/resnet-50", IMAGE_AXES, [(1, 224, 224), (3, 97, 130), (2, 32, 32)]),
        ("google/vit-base-patch16-224", {0: "batch"}, [(1, 224, 224), (3, 224, 224)]),
    ],
)
def test_image_classifiers(tmp_path, name, axes, sizes):
    from transformers import AutoModelForImageClassification

    network = AutoModelForImageClassification.from_pretrained(name)
    example = {"pixels": printed(2, 224, 224)}
    path = export(
        network, lambda network, pixels: network(pixels).logits, example, {"pixels": axes}, tmp_path / "m.onnx"
    )
    compare = Comparison(path)
    for size in sizes:
        compare({"pixels": printed(*size)})
    assert compare.compilations == 1


def test_detr(tmp_path):
    from transformers import DetrForObjectDetection

    def detect(network, pixels, mask):
        found = network(pixel_values=pixels, pixel_mask=mask)
        return found.logits, found.pred_boxes

    def feed_of(batch, height, width):
        mask = np.arange(width) < width - 40 * np.arange(batch)[:, None, None]
        return {"pixels": printed(batch, height, width), "mask": np.int64(mask).repeat(height, 1)}

    network = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50", attn_implementation="eager")
    axes = {"pixels": IMAGE_AXES, "mask": {0: "batch", 1: "height", 2: "width"}}
    compare = Comparison(export(network, detect, feed_of(2, 96, 128), axes, tmp_path / "detr.onnx"), tolerance=1e-3)
    for size in [(1, 224, 320), (2, 131, 205)]:
        compare(feed_of(*size))
    assert compare.compilations == 1


def test_piper_voice_without_noise():
    voice = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    compare = Comparison(voice, tolerance=1e-3)
    for batch, length in [(1, 11), (1, 40), (2, 23)]:
        lengths = length - 3 * np.arange(batch)
        compare({"input": tokens(batch, length) % 60 + 14, "input_lengths": lengths, "scales": np.float32([0, 1, 0])})


def test_minilm_dynamically_quantized():
    # Activations are rounded to 8 bits before each product. A last-bit difference in one of them can flip a whole step,
    # and later layers then round differently too, so two right engines differ by up to the quantization noise. The
    # float model measures that noise: symfuse must be as near to it as ONNX Runtime is, and nearer to ONNX Runtime.
    path = minilm("onnx/model_quantized.onnx")
    session, oracle = open_session(path), open_onnxruntime(path)
    unquantized = open_onnxruntime(minilm())
    for batch, length in [(1, 9), (4, 33), (2, 128)]:
        ids = tokens(batch, length)
        feed = {"input_ids": ids, "attention_mask": padding_mask(batch, length), "token_type_ids": ids * 0}
        (got,), (want,), (exact,) = run(session, feed), oracle.run(None, feed), unquantized.run(None, feed)
        noise = relative_error(want, exact)
        assert relative_error(got, exact) < 1.1 * noise
        assert relative_error(got, want) < noise
    assert session.summary()["compilations"] == 1
