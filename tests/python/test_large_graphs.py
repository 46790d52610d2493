"""Graphs of very many like parts, which must not cost a kernel for each."""

import numpy as np
import pytest
from onnx.helper import make_node

from helpers import check, make_model, random


@pytest.mark.parametrize("count", [65, 1000])
def test_columns_that_meet_in_one_concat(count):
    constants = {f"k{k}": [k] for k in range(count + 1)} | {f"f{k}": np.float32(k + 2) for k in range(count)}
    nodes = [make_node("Slice", ["x", f"k{k}", f"k{k + 1}", "k1"], [f"c{k}"]) for k in range(count)]
    nodes += [make_node("Mul", [f"c{k}", f"f{k}"], [f"p{k}"]) for k in range(count)]
    nodes.append(make_node("Concat", [f"p{k}" for k in range(count)], ["y"], axis=1))
    model = make_model(nodes, {"x": random(1, count)}, ["y"], constants)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = count
    summary = check(model, *({"x": random(rows, count)} for rows in (3, 1, 0, 40))).summary()
    assert summary["kernels_built"] <= 8


def test_a_concat_of_many_lengths():
    feeds = [{f"x{k}": random((k * step) % 5, 2, seed=k) for k in range(150)} for step in (1, 3)]
    model = make_model([make_node("Concat", list(feeds[0]), ["y"], axis=0)], feeds[0], ["y"])
    summary = check(model, *feeds).summary()
    assert summary["compilations"] == 1
    assert summary["kernels_built"] <= 40


def test_the_steps_of_an_unrolled_recurrence_share_a_kernel():
    steps, nodes = 40, []
    for k in range(steps):
        nodes += [
            make_node("Gather", ["x", f"k{k}"], [f"x{k}"]),
            make_node("MatMul", [f"h{k}", "w"], [f"p{k}"]),
            make_node("Add", [f"x{k}", f"p{k}"], [f"s{k}"]),
            make_node("Tanh", [f"s{k}"], [f"h{k + 1}"]),
        ]
    feeds = [{"x": random(steps, rows, 16), "h0": random(rows, 16)} for rows in (3, 1, 20)]
    constants = {f"k{k}": np.int64(k) for k in range(steps)} | {"w": random(16, 16) / 8}
    model = make_model(nodes, feeds[0], [f"h{steps}"], constants)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = steps
    assert check(model, *feeds).summary()["kernels_built"] <= 10


@pytest.mark.parametrize("order", [1, -1])
def test_the_layers_of_a_dense_block_share_their_kernels(order):
    layers, growth, nodes, constants = 40, 8, [], {}
    for k in range(layers + 1):
        constants[f"w{k}"] = random(64 + k * growth, growth, seed=k) / 16
        nodes += [
            make_node("Concat", [f"h{part}" for part in range(k + 1)][::order], [f"c{k}"], axis=1),
            make_node("MatMul", [f"c{k}", f"w{k}"], [f"p{k}"]),
            make_node("Tanh", [f"p{k}"], [f"h{k + 1}"]),
        ]
    feeds = [{"h0": random(rows, 64)} for rows in (3, 0, 20)]
    model = make_model(nodes, feeds[0], [f"c{layers}", "c7", f"h{layers + 1}"], constants)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 64
    assert check(model, *feeds).summary()["kernels_built"] <= 20


def test_concats_that_only_look_like_a_dense_block():
    lists = [("abc", 0), ("abcd", 1), ("abdca", 1), ("abdca", 1), ("dabdca", 1), ("dabdcab", 1), ("dab", 1)]
    nodes = [make_node("Concat", list(parts), [f"y{k}"], axis=axis) for k, (parts, axis) in enumerate(lists)]
    feed = {name: random(3, 3, seed=k) for k, name in enumerate("abcd")}
    check(make_model(nodes, feed, [f"y{k}" for k in range(len(lists))]), feed)
