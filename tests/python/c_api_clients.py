"""Drives an unmodified library that uses ONNX Runtime's C API: c_api_clients.py CLIENT MODEL prints JSON."""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np


def genai(folder):
    import onnxruntime_genai as og

    model = og.Model(folder)
    prompt = og.Tokenizer(model).encode("The three largest cities of Europe, and what each is known for:")
    settings = og.GeneratorParams(model)
    settings.set_search_options(do_sample=False, min_length=len(prompt) + 48, max_length=len(prompt) + 48)

    def generate():
        generator = og.Generator(model, settings)
        generator.append_tokens(prompt)
        while not generator.is_done():
            generator.generate_next_token()
        return generator.get_sequence(0)[len(prompt) :].tolist()

    return generate


def sherpa(model):
    import sherpa_onnx

    from clients import bursts_of_voice

    config = sherpa_onnx.VadModelConfig()
    config.silero_vad.model = model
    config.silero_vad.threshold = 0.3
    config.silero_vad.min_silence_duration = config.silero_vad.min_speech_duration = 0.05
    detector = sherpa_onnx.VoiceActivityDetector(config, buffer_size_in_seconds=30)
    audio = bursts_of_voice()

    def detect():
        detector.reset()
        for window in np.split(audio[: audio.size // 512 * 512], audio.size // 512):
            detector.accept_waveform(window)
        detector.flush()
        segments = []
        while not detector.empty():
            segments += [detector.front.start, len(detector.front.samples)]
            detector.pop()
        return segments

    return detect


if __name__ == "__main__":
    begin = time.perf_counter()
    call = {"genai": genai, "sherpa": sherpa}[sys.argv[1]](sys.argv[2])
    times = []
    for _ in range(3):
        result = call()
        times.append(time.perf_counter() - begin)
        begin = time.perf_counter()
    libraries = set(re.findall(r"/.*/(?:libonnxruntime\.so|onnxruntime_pybind).*", Path("/proc/self/maps").read_text()))
    found = {"result": result, "libraries": sorted(libraries), "first_seconds": times[0], "seconds": min(times[1:])}
    print(json.dumps(found))
