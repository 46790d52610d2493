"""Embeds each line of a text file with MiniLM on Ray Data. The workers share a cache that is warmed once.

    pip install 'ray[data]' tokenizers huggingface_hub
    python examples/ray_embeddings.py sentences.txt embeddings.npy

On a cluster, set RAY_ADDRESS, and give a --model and a --cache-dir that every node sees. Kernels are reused between
nodes with the same kind of processor.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import symfuse


class Embedder:
    def __init__(self, folder, cache):
        self.tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
        self.tokenizer.enable_padding()  # To the longest of each batch: every length runs on the same kernels.
        self.tokenizer.enable_truncation(256)
        options = symfuse.SessionOptions()
        options.intra_op_num_threads = 1
        options.add_session_config_entry("ge.graph_compiler_cache_dir", cache)
        options.add_session_config_entry("ge.inputHintShape", "0:[16, 32];1:[16, 32];2:[16, 32]")
        self.session = symfuse.InferenceSession(f"{folder}/onnx/model.onnx", options)
        self.session.compile()

    def embed(self, texts):
        encodings = self.tokenizer.encode_batch(list(texts))
        ids = np.array([encoding.ids for encoding in encodings])
        mask = np.array([encoding.attention_mask for encoding in encodings])
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (hidden,) = self.session.run(None, feed)
        pooled = (hidden * mask[..., None].astype(np.float32)).sum(axis=1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    def __call__(self, batch):
        embeddings = self.embed(batch["text"])
        built = np.full(len(embeddings), self.session.summary()["kernels_built"])
        return {"line": batch["line"], "embedding": embeddings, "kernels_built": built}


def download():
    hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")).parent


def embed_on_ray(texts, folder, cache, workers):
    import ray

    print("Kernels built to warm the cache:", Embedder(folder, cache).session.summary()["kernels_built"])
    rows = (
        ray.data.from_items([{"line": line, "text": text} for line, text in enumerate(texts)])
        .map_batches(
            Embedder,
            fn_constructor_args=(folder, cache),
            batch_size=16,
            compute=ray.data.ActorPoolStrategy(size=workers),
        )
        .take_all()
    )
    print("Kernels built by workers:", max(row["kernels_built"] for row in rows))
    return np.stack([row["embedding"] for row in sorted(rows, key=lambda row: row["line"])])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("texts", type=Path, help="a file with one text on each line")
    parser.add_argument("output", help="the .npy file to write")
    parser.add_argument("--model", help="a folder with tokenizer.json and onnx/model.onnx; default: download MiniLM")
    parser.add_argument("--cache-dir", help="the shared kernel cache; default: a temporary folder")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    with arguments.texts.open(encoding="utf-8-sig") as file:
        texts = [line.rstrip("\n") for line in file]
    if not texts:
        parser.error(f"{arguments.texts} is empty")
    folder = os.path.abspath(arguments.model or download())
    with tempfile.TemporaryDirectory() as scratch:
        cache = os.path.abspath(arguments.cache_dir or scratch)
        np.save(arguments.output, embed_on_ray(texts, folder, cache, arguments.workers))


if __name__ == "__main__":
    main()
