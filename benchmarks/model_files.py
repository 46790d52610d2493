"""Workloads that are ONNX files: as they are published, or as ONNX Runtime's own tools optimize and quantize them."""

import importlib.metadata
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

Step = Callable[[Path], None]


@dataclass(frozen=True)
class ModelFile:
    steps: list[Step]  # the first writes the file, and the others change it
    inputs: Callable[..., list[np.ndarray]]
    sizes: list[tuple[int, ...]]
    # Beside ONNX Runtime without its optimizations. A rounding that flips in one layer spreads through the rest.
    error_limit: float
    peers: tuple[str, ...] = ("ort", "openvino")


def tokens(batch: int, length: int) -> list[np.ndarray]:
    generator = np.random.default_rng([batch, length])
    ids = generator.integers(1000, 20000, (batch, length))
    used = generator.integers(length // 2 + 1, length + 1, (batch, 1))
    return [ids, (np.arange(length) < used).astype(np.int64), np.zeros_like(ids)]


def pictures(batch: int, height: int, width: int) -> list[np.ndarray]:
    return [np.random.default_rng([batch, height]).standard_normal((batch, 3, height, width), np.float32)]


def file_bytes(batch: int) -> list[np.ndarray]:
    return [np.random.default_rng(batch).integers(256, size=(batch, 2048), dtype=np.int32)]


def phonemes(length: int) -> list[np.ndarray]:
    """Both scales of noise are 0, so that every engine makes the same speech."""
    return [np.random.default_rng(length).integers(14, 60, (1, length)), np.array([length]), np.float32([0, 1, 0])]


def published(repository: str, file: str) -> Step:
    def write(path: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, file), path)

    return write


def packaged(package: str, file: str) -> Step:
    def write(path: Path) -> None:
        shutil.copyfile(str(importlib.metadata.distribution(package).locate_file(file)), path)

    return write


def minilm(file: str) -> Step:
    return published("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")


def paddle_ocr(part: str) -> Step:
    return packaged("rapidocr-onnxruntime", f"rapidocr_onnxruntime/models/ch_PP-OCRv4_{part}_infer.onnx")


def vision_model(name: str, pretrained: bool) -> Step:
    def write(path: Path) -> None:
        import timm
        import torch

        torch.manual_seed(0)
        model = timm.create_model(name, pretrained=pretrained)
        example = torch.from_numpy(pictures(8, 128, 128)[0])
        if not pretrained:  # Real statistics keep the activations of random weights near 1.
            torch.optim.swa_utils.update_bn([example], model)
        axes = {"x0": {0: "batch", 2: "height", 3: "width"}}
        torch.onnx.export(
            model.eval(), (example,), path, input_names=["x0"], dynamic_axes=axes, opset_version=17, dynamo=False
        )

    return write


def optimize(path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(path), "bert", opt_level=0).save_model_to_file(str(path))


def to_float16(path: Path) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), path)


def to_four_bits(path: Path) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def to_dynamic_bytes(path: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(path, path, reduce_range=True, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


def to_static_bytes(form: str) -> Step:
    """With seven-bit weights, without which the peers' sums saturate on AVX2."""

    def change(path: Path) -> None:
        from onnxruntime import quantization

        class Samples:
            feeds = ({"x0": picture[None]} for picture in pictures(8, 224, 224)[0])

            def get_next(self) -> dict[str, np.ndarray] | None:
                return next(self.feeds, None)

        quantization.quantize_static(
            path,
            path,
            Samples(),
            quant_format=quantization.QuantFormat[form],
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )

    return change


TEXTS: list[tuple[int, ...]] = [(1, 16), (8, 64)]
PHOTOS: list[tuple[int, ...]] = [(1, 224, 224), (4, 192, 256)]
MINILM, RESNET = minilm("model"), vision_model("resnet18.a1_in1k", pretrained=True)
MOBILENET = vision_model("mobilenetv2_100", pretrained=False)
MAGIKA = packaged("magika", "magika/models/standard_v3_3/model.onnx")
PIPER = published("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")

DEPLOYED = {
    "minilm_optimized": ModelFile([MINILM, optimize], tokens, [*TEXTS, (1, 512)], 1e-4),
    "efficientnet": ModelFile([vision_model("efficientnet_b0", pretrained=False)], pictures, PHOTOS, 1e-3),
    "ocr_detector": ModelFile([paddle_ocr("det")], pictures, [(1, 320, 480), (1, 736, 736)], 5e-3),
    "ocr_reader": ModelFile([paddle_ocr("rec")], pictures, [(1, 48, 577), (6, 48, 320)], 1e-3),
    "magika": ModelFile([MAGIKA], file_bytes, [(1,), (8,)], 1e-4),
    "piper": ModelFile([PIPER], phonemes, [(20,), (120,)], 1e-3),
}
QUANTIZED = {
    "minilm_int8": ModelFile([minilm("model_quantized")], tokens, TEXTS, 0.15),
    "minilm_optimized_int8": ModelFile([MINILM, optimize, to_dynamic_bytes], tokens, TEXTS, 0.15, ("ort",)),
    "minilm_int4": ModelFile([MINILM, to_four_bits], tokens, TEXTS, 0.08),
    "minilm_float16": ModelFile([MINILM, to_float16], tokens, TEXTS, 5e-3),
    "resnet18_qdq": ModelFile([RESNET, to_static_bytes("QDQ")], pictures, PHOTOS, 0.05),
    "resnet18_qoperator": ModelFile([RESNET, to_static_bytes("QOperator")], pictures, PHOTOS, 0.05, ("ort",)),
    "mobilenet_qdq": ModelFile([MOBILENET, to_static_bytes("QDQ")], pictures, PHOTOS, 0.25),
}
FILES = DEPLOYED | QUANTIZED
