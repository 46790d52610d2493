"""examples/generate.py, on a small random decoder and on SmolLM2-135M from onnxruntime-genai's builder."""

import json
import runpy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from helpers import build_smollm2, parse, random, run_python

EXAMPLE = Path(__file__).parents[2] / "examples/generate.py"
Decoder = runpy.run_path(EXAMPLE)["Decoder"]


@pytest.fixture(scope="module")
def small_decoder(tmp_path_factory):
    cache = "float[b, 1, p, d]"
    angles = np.arange(64)[:, None] / 3.0 ** np.arange(8)
    model = parse(
        f"""(int64[b, s] input_ids, int64[b, t] attention_mask, {cache} "past_key_values.0.key",
            {cache} "past_key_values.0.value") => (logits, "present.0.key", "present.0.value") {{
            count = ReduceSum<keepdims = 0>(attention_mask, axes) less = Sub(count, one) last = Cast<to = 6>(less)
            shape = Shape(attention_mask) length = Gather(shape, one) total = Cast<to = 6>(length)
            x = Gather(table, input_ids)
            y, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
                <num_heads = 2, kv_num_heads = 1, do_rotary = 1>
                (x, "", "", "past_key_values.0.key", "past_key_values.0.value", last, total, cosines, sines)
            logits = MatMul(y, head) }}""",
        {"axes": [1], "one": 1, "table": random(50, 64) * 2, "head": random(32, 50)}
        | {"cosines": np.float32(np.cos(angles)), "sines": np.float32(np.sin(angles))},
    )
    folder = tmp_path_factory.mktemp("decoder")
    onnx.save(model, folder / "model.onnx")
    decoder = {"filename": "model.onnx", "num_key_value_heads": 1, "head_size": 16}
    config = {"model": {"decoder": decoder, "context_length": 64, "eos_token_id": [50, 51]}}
    (folder / "genai_config.json").write_text(json.dumps(config))
    return folder


def test_a_decoder_reuses_its_cache_until_that_is_full(small_decoder):
    decoder = Decoder(small_decoder, capacity=40)
    for prompt in [1, 2, 3, 4, 5], [1, 2, 3, 9, 9, 8], [1, 2], [7]:
        tokens = list(decoder.generate(prompt, 100))
        assert len(prompt) + len(tokens) == 41
        assert tokens == list(Decoder(small_decoder, capacity=40, engine=onnxruntime).generate(prompt, 100))
    assert decoder.session.summary()["compilations"] == 1
    assert list(decoder.generate([7], 20, temperature=9)) != tokens[:20]
    decoder.end_tokens = {tokens[5]}
    assert list(decoder.generate([7], 100)) == tokens[: tokens.index(tokens[5])]
    with pytest.raises(ValueError, match="41 tokens do not fit in a cache of 40"):
        next(decoder.generate([0] * 41, 1))


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    return build_smollm2(tmp_path_factory.mktemp("smol"))


@pytest.mark.models
def test_smollm2_gives_onnxruntimes_greedy_tokens(smol):
    from tokenizers import Tokenizer

    prompt = Tokenizer.from_file(str(smol / "tokenizer.json")).encode("The history of the compiler begins").ids
    ours, theirs = Decoder(smol, capacity=256), Decoder(smol, capacity=256, engine=onnxruntime)
    ours.end_tokens = theirs.end_tokens = set()
    tokens = list(ours.generate(prompt, 64))
    assert len(tokens) == 64
    assert tokens == list(theirs.generate(prompt, 64))
    summary = ours.session.summary()
    assert (summary["compilations"], summary["output_copy_bytes"]) == (1, 0)


@pytest.mark.models
def test_the_chat_answers_each_line(smol):
    questions = "What is the capital of France?\nAnd what is the capital of Italy?\n"
    printed = run_python(EXAMPLE, smol, "--most", "24", input=questions)
    assert 0 <= printed.find("Paris") < printed.find("Rome")
