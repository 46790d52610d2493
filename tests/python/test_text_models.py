"""Published text and speech models, against ONNX Runtime. Those without an ONNX file are exported first."""

import numpy as np
import onnx
import pytest

from helpers import minilm, open_onnxruntime, open_session, random, relative_error, run

pytestmark = pytest.mark.models


def download(repository, file):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def export(network, function, example, dynamic_axes, path):
    """Exports `function(network, *inputs)` with the inputs' names and example values from a feed."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, *inputs):
            return function(self.network, *inputs)

    inputs = tuple(map(torch.from_numpy, example.values()))
    torch.onnx.export(
        Wrapper().eval(), inputs, path, input_names=list(example), dynamic_axes=dynamic_axes, dynamo=False
    )
    return path


class Comparison:
    """Runs both engines, and gives symfuse's outputs once they are found to agree."""

    def __init__(self, model, tolerance=1e-4):
        self.session, self.oracle, self.tolerance = open_session(model), open_onnxruntime(model), tolerance

    def __call__(self, feed):
        outputs = run(self.session, feed)
        for got, want in zip(outputs, self.oracle.run(None, feed), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            assert want.size == 0 or relative_error(got, want) < self.tolerance
        return outputs

    @property
    def compilations(self):
        return self.session.summary()["compilations"]


def tokens(batch, length):
    return np.random.default_rng([batch, length]).integers(1000, 20000, (batch, length))


def padding_mask(batch, length):
    return np.int64(np.arange(length) < np.maximum(length - np.arange(batch), 1)[:, None])


def test_gpt2_decodes_with_its_cache(tmp_path):
    import torch
    from transformers import DynamicCache, GPT2LMHeadModel

    def step(network, ids, mask, *past):
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        # The transformers that Optimum allows would make this mask with vmap, which cannot be exported.
        keys = torch.arange(mask.shape[1])
        visible = (keys <= keys[past[0].shape[2] :, None]) & (mask[:, None, None] == 1)
        bias = torch.where(visible, 0.0, torch.finfo(torch.float32).min)
        logits = network(input_ids=ids, attention_mask=bias, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    def feed_of(ids, past):
        mask = np.ones((len(ids), past[0].shape[2] + ids.shape[1]), np.int64)
        return {"ids": ids, "mask": mask} | {f"past{k}": part for k, part in enumerate(past)}

    example = feed_of(tokens(2, 3), list(random(24, 2, 12, 4, 64)))
    axes = {name: {0: "batch", 2: "past"} for name in example}
    axes |= {"ids": {0: "batch", 1: "new"}, "mask": {0: "batch", 1: "total"}}
    network = GPT2LMHeadModel.from_pretrained("openai-community/gpt2", attn_implementation="eager")
    compare = Comparison(export(network, step, example, axes, tmp_path / "gpt2.onnx"))
    for batch, length in [(1, 7), (3, 20)]:
        ids, past = tokens(batch, length), list(random(24, batch, 12, 0, 64))
        for _ in range(4):
            logits, *past = compare(feed_of(ids, past))
            ids = logits[:, -1:].argmax(2)
    assert compare.compilations == 1


def test_t5_small(tmp_path):
    from transformers import T5ForConditionalGeneration

    def translate(network, ids, mask, answer):
        return network(input_ids=ids, attention_mask=mask, decoder_input_ids=answer, use_cache=False).logits

    def feed_of(batch, length, answered):
        return {"ids": tokens(batch, length), "mask": padding_mask(batch, length), "answer": tokens(batch, answered)}

    axes = {"ids": {0: "batch", 1: "length"}, "mask": {0: "batch", 1: "length"}, "answer": {0: "batch", 1: "answered"}}
    network = T5ForConditionalGeneration.from_pretrained("google-t5/t5-small", attn_implementation="eager")
    compare = Comparison(export(network, translate, feed_of(2, 5, 3), axes, tmp_path / "t5.onnx"))
    for sizes in [(1, 1, 1), (1, 12, 1), (3, 40, 9), (2, 150, 33)]:
        compare(feed_of(*sizes))
    assert compare.compilations == 1


def test_whisper_tiny():
    encode = Comparison(download("Xenova/whisper-tiny", "onnx/encoder_model.onnx"))
    decode = Comparison(download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"))
    outputs = [value.name.replace("present", "past_key_values") for value in decode.oracle.get_outputs()]
    cache_names = [name for name in outputs if name.startswith("past")]
    for batch, length in [(1, 4), (2, 2)]:
        heard = encode({"input_features": random(batch, 80, 3000) / 2})[0]
        feed = {
            "input_ids": tokens(batch, length),
            "encoder_hidden_states": heard,
            "use_cache_branch": np.array([False]),
        }
        feed |= dict.fromkeys(cache_names, random(batch, 6, 0, 64))
        for _ in range(3):
            results = dict(zip(outputs, decode(feed), strict=True))
            # Only the first step computes the keys and values of the sound.
            feed |= {name: results[name] for name in cache_names if results[name].size}
            feed |= {"input_ids": results["logits"][:, -1:].argmax(2), "use_cache_branch": np.array([True])}
    assert encode.compilations == 1
    assert decode.compilations <= 2  # One for each branch.


def test_minilm_in_float16():
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(onnx.load(minilm()))
    # The engines round to 11 bits, or 5e-4, at different places in each of six layers.
    compare = Comparison(model, tolerance=5e-3)
    for batch, length in [(1, 1), (1, 9), (4, 33), (2, 128)]:
        ids = tokens(batch, length)
        compare({"input_ids": ids, "attention_mask": padding_mask(batch, length), "token_type_ids": ids * 0})
    assert compare.compilations == 1
