"""Drives an unmodified library that uses ONNX Runtime: clients.py LIBRARY ENGINE prints its results as JSON."""

import importlib
import json
import sys
import time
from pathlib import Path

import numpy as np


def bursts_of_voice():
    """Like vowels, in noise, so that a detector's probabilities vary."""
    seconds = np.arange(16000 * 6) / 16000
    pitch = 2 * np.pi * np.cumsum(120 + 30 * np.sin(3 * seconds)) / 16000
    voice = sum(np.sin(k * pitch) / (1 + ((k - 6 - 3 * np.sin(9 * seconds)) / 2) ** 2) for k in range(1, 25))
    audio = 0.1 * voice * np.maximum(np.sin(7 * seconds), 0) + np.random.default_rng(0).normal(0, 0.003, seconds.size)
    return audio.astype(np.float32)


def silero_vad():
    import torch
    from silero_vad import load_silero_vad

    model = load_silero_vad(onnx=True)
    audio = torch.from_numpy(bursts_of_voice())
    return model.session, lambda: ([], [x for rate in (16000, 8000) for x in model.audio_forward(audio, rate)[0]])


def magika():
    from magika import Magika

    model = Magika()
    root = Path(__file__).parents[2]
    paths = [root / name for name in ("LICENSE", "CMakeLists.txt", "pyproject.toml", "src/base/dtype.cpp")]

    def call():
        results = [*model.identify_paths(paths), model.identify_path(Path(__file__))]
        return [str(result.output.label) for result in results], [result.score for result in results]

    return model._onnx_session, call


def rapidocr():
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr_onnxruntime import RapidOCR

    model = RapidOCR()
    image = Image.new("RGB", (640, 240), "white")
    for line, text in enumerate(["Shapes are symbols", "One compilation, 30 sizes", "Kernels fuse"]):
        ImageDraw.Draw(image).text((30, 25 + 65 * line), text, "black", ImageFont.load_default(38))

    def call():
        lines, _ = model(np.array(image))
        return [(box, text) for box, text, _ in lines], [score for _, _, score in lines]

    return model.text_det.infer.session, call


def optimum():
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    model = ORTModelForFeatureExtraction.from_pretrained(name, subfolder="onnx", file_name="model.onnx")
    texts = ["Sizes are kernel arguments.", "A hint changes speed, but never the results of a run."] * 4
    tokens = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    return model.session, lambda: ([], model(**tokens).last_hidden_state[:2].flatten().tolist())


LIBRARIES = {function.__name__: function for function in (silero_vad, magika, rapidocr, optimum)}

if __name__ == "__main__":
    library, engine = sys.argv[1:]
    if engine == "symfuse":
        importlib.import_module("symfuse").replace_onnxruntime()
    session, call = LIBRARIES[library]()
    times = []
    for _ in range(6):
        begin = time.perf_counter()
        exact, close = call()
        times.append(time.perf_counter() - begin)
    found = {"engine": type(session).__module__.partition(".")[0], "first_seconds": times[0], "seconds": min(times)}
    print(json.dumps(found | {"exact": exact, "close": [float(number) for number in close]}))
