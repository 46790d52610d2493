"""MiniLM and ResNet-18 after ONNX Runtime's optimizer, its quantizers, and each after the other."""

import onnx
import onnxruntime
import pytest

from helpers import minilm, open_onnxruntime, open_session, relative_error, run
from test_published_models import IMAGE_AXES, printed
from test_text_models import export, padding_mask, tokens

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore")]

OPTIMIZERS = ["BASIC", "EXTENDED", "bert"]
QUANTIZERS = ["dynamic", "QDQ", "QOperator", "four_bits", "float16"]
RECIPES = [(step,) for step in OPTIMIZERS + QUANTIZERS]
RECIPES += [(optimizer, quantizer) for optimizer in OPTIMIZERS for quantizer in QUANTIZERS]
RECIPES += [(quantizer, optimizer) for optimizer in OPTIMIZERS[:2] for quantizer in QUANTIZERS]
# The static quantizer itself fails on these, and writes no file.
RECIPES = [
    recipe
    for recipe in RECIPES
    if recipe not in [("EXTENDED", "QDQ"), ("EXTENDED", "QOperator"), ("bert", "QOperator")]
]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    import timm

    ids, pictures = tokens(2, 9), {"x": printed(2, 64, 96)}
    network = timm.create_model("resnet18.a1_in1k", pretrained=True)
    path = tmp_path_factory.mktemp("resnet") / "model.onnx"
    return {
        "minilm": (minilm(), {"input_ids": ids, "attention_mask": padding_mask(2, 9), "token_type_ids": 0 * ids}),
        "resnet18": (export(network, lambda network, x: network(x), pictures, {"x": IMAGE_AXES}, path), pictures),
    }


def optimize(step, source, target):
    if step == "bert":
        from onnxruntime.transformers.optimizer import optimize_model

        optimize_model(source, "bert", opt_level=0).save_model_to_file(target)
        return
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{step}")
    options.optimized_model_filepath = target
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(source, options)


def quantize(step, source, target, feed):
    """Weights have 7 bits, since ONNX Runtime's products of bytes saturate on AVX2."""
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.float16 import convert_float_to_float16

    class Samples(quantization.CalibrationDataReader):
        feeds = iter([feed])

        def get_next(self):
            return next(self.feeds, None)

    common = {"reduce_range": True, "extra_options": {"DefaultTensorType": onnx.TensorProto.FLOAT}}
    if step == "dynamic":
        quantization.quantize_dynamic(source, target, **common)
    elif step == "four_bits":
        quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
        quantizer.process()
        onnx.save(quantizer.model.model, target)
    elif step == "float16":
        onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)
    else:
        form, unsigned = quantization.QuantFormat[step], quantization.QuantType.QUInt8
        quantization.quantize_static(source, target, Samples(), quant_format=form, activation_type=unsigned, **common)


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        (name, recipe)
        for name in ("minilm", "resnet18")
        for recipe in RECIPES
        if name == "minilm" or "bert" not in recipe
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(value),
)
def test_a_converted_model_agrees(name, recipe, originals, tmp_path):
    path, feed = originals[name]
    (exact,) = open_onnxruntime(path).run(None, feed)
    for step in recipe:
        source, path = str(path), str(tmp_path / f"{step}.onnx")
        optimize(step, source, path) if step in OPTIMIZERS else quantize(step, source, path, feed)
    (got,), (want,) = run(open_session(path), feed), open_onnxruntime(path).run(None, feed)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    # A rounding that flips in one layer spreads through the rest, so two right engines differ by up to that noise.
    noise = relative_error(want, exact)
    assert relative_error(got, exact) < 1.5 * noise + 1e-4
    assert relative_error(got, want) < 1.5 * noise + 1e-4
    for file in tmp_path.iterdir():
        file.unlink()
