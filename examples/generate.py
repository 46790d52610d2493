"""A streaming chat with a language model from onnxruntime-genai's builder.

    pip install jinja2 tokenizers
    python examples/generate.py FOLDER

The KV cache is allocated once, and each layer's buffer is bound as both its past and its present.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import symfuse

ELEMENT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


class Decoder:
    """A model and the tokens that it has seen. `engine` may be any module with ONNX Runtime's interface."""

    def __init__(self, folder: Path, capacity: int = 4096, threads: int = 0, engine: Any = symfuse) -> None:
        config = json.loads((folder / "genai_config.json").read_text())["model"]
        options = engine.SessionOptions()
        options.intra_op_num_threads = threads
        path = folder / config["decoder"]["filename"]
        self.session = engine.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        self.binding = self.session.io_binding()
        self.capacity = min(capacity, config["context_length"])
        self.end_tokens = set(np.atleast_1d(config["eos_token_id"]).tolist())
        self.tokens: list[int] = []

        self.binding.bind_output("logits")
        shape = 1, config["decoder"]["num_key_value_heads"], self.capacity, config["decoder"]["head_size"]
        inputs = {each.name: each.type for each in self.session.get_inputs()}
        self.takes_positions = "position_ids" in inputs
        self.cache = {name: np.zeros(shape, ELEMENT_TYPES[inputs[name]]) for name in inputs if name.startswith("past")}
        for name, array in self.cache.items():
            buffer = engine.OrtValue.ortvalue_from_numpy(array)
            self.binding.bind_ortvalue_input(name, buffer)
            self.binding.bind_ortvalue_output(name.replace("past_key_values", "present"), buffer)

    def append(self, tokens: Sequence[int]) -> np.ndarray:
        """Gives the logits of the token that follows these."""
        length = len(self.tokens) + len(tokens)
        if length > self.capacity:
            raise ValueError(f"{length} tokens do not fit in a cache of {self.capacity}")
        self.binding.bind_cpu_input("input_ids", np.array([tokens], np.int64))
        self.binding.bind_cpu_input("attention_mask", np.ones((1, length), np.int64))
        if self.takes_positions:
            self.binding.bind_cpu_input("position_ids", np.arange(len(self.tokens), length)[None])
        self.binding.bind_output("logits")
        self.session.run_with_iobinding(self.binding)
        self.tokens += tokens
        return self.binding.get_outputs()[0].numpy()[0, -1]

    def generate(self, prompt: Sequence[int], most: int, temperature: float = 0, seed: int = 0) -> Iterator[int]:
        """Continues the prompt until an end token or a full cache. Its start is kept if the cache holds that."""
        shared = 0
        while shared < min(len(self.tokens), len(prompt) - 1) and self.tokens[shared] == prompt[shared]:
            shared += 1
        del self.tokens[shared:]
        generator, new = np.random.default_rng([seed, len(prompt)]), prompt[shared:]
        for _ in range(most):
            logits = self.append(new)
            # Gumbel noise turns the greatest logit into a sample of their softmax.
            token = int(
                np.argmax(logits + temperature * generator.gumbel(size=logits.shape) if temperature else logits)
            )
            if token in self.end_tokens:
                return
            yield token
            if len(self.tokens) == self.capacity:
                return
            new = [token]


class Chat:
    def __init__(self, folder: Path, decoder: Decoder) -> None:
        from jinja2.sandbox import ImmutableSandboxedEnvironment
        from tokenizers import Tokenizer

        self.decoder = decoder
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        config = json.loads((folder / "tokenizer_config.json").read_text())
        own_file = folder / "chat_template.jinja"
        source = own_file.read_text() if own_file.exists() else config["chat_template"]
        special_tokens = {name: text for name, text in config.items() if name.endswith("_token")}
        self.template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(
            source, special_tokens
        )
        self.messages: list[dict[str, str]] = []

    def reply(self, question: str, most: int, temperature: float) -> Iterator[str]:
        """Gives a piece of text for each token. It is empty while a character is incomplete."""
        from tokenizers.decoders import DecodeStream

        messages = [*self.messages, {"role": "user", "content": question}]
        text = self.template.render(messages=messages, add_generation_prompt=True)
        stream, answer = DecodeStream(skip_special_tokens=True), ""
        for token in self.decoder.generate(
            self.tokenizer.encode(text, add_special_tokens=False).ids, most, temperature
        ):
            piece = stream.step(self.tokenizer, token) or ""
            answer += piece
            yield piece
        self.messages = [*messages, {"role": "assistant", "content": answer}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the builder's output")
    parser.add_argument("--capacity", type=int, default=4096, help="tokens in the cache (default: %(default)s)")
    parser.add_argument("--most", type=int, default=512, help="tokens in one reply (default: %(default)s)")
    parser.add_argument("--temperature", type=float, default=0, help="0, the default, takes the likeliest token")
    parser.add_argument("--threads", type=int, default=0, help="default: one for each core")
    arguments = parser.parse_args()
    if not (arguments.folder / "genai_config.json").exists():
        parser.error(f"{arguments.folder} has no genai_config.json")

    chat = Chat(arguments.folder, Decoder(arguments.folder, arguments.capacity, arguments.threads))
    print("> ", end="", file=sys.stderr, flush=True)
    for line in sys.stdin:
        times = []
        try:
            for piece in chat.reply(line.strip(), arguments.most, arguments.temperature):
                print(piece, end="", flush=True)
                times.append(time.perf_counter())
        except ValueError as error:
            sys.exit(str(error))
        print(flush=True)
        if len(times) > 1:
            print(f"({(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second)", file=sys.stderr)
        print("> ", end="", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
