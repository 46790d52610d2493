"""Tree ensembles in all their forms, against NumPy and ONNX Runtime."""

from random import Random

import numpy as np
import pytest
from onnx import numpy_helper

import symfuse
from fuzz import forests
from fuzz.forests import Node
from helpers import assert_same, check, ml_model, open_onnxruntime, open_session, random, run

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
EDGES = [0.0, -0.0, np.inf, -np.inf, 2.0**-149, float(np.finfo(np.float32).max)]
# One row, a part of a group, whole groups, a part of a sweep, and several blocks.
ROW_COUNTS = [1, 5, 8, 19, 100, 0, 128, 700, 2500]


def rows_among(numbers, count, features, dtype):
    return np.random.default_rng(count).choice(np.array([*numbers, np.nan], dtype), (count, features))


def stump(bound, mode="LEQ", votes=(((0, 1.0),), ((0, 2.0),))):
    return Node([], tuple(Node(list(each)) for each in votes), mode, 0, bound)


@pytest.mark.parametrize("seed", range(24))
def test_random_forests_agree_with_numpy(seed):
    draw, is_indexed, dtype = Random(seed), seed % 2 == 1, [np.float32, np.float64][seed // 2 % 2]
    targets, features = draw.choice([1, 1, 2, 5]), draw.choice([1, 2, 7])
    aggregate = draw.choice(["SUM", "SUM", *forests.AGGREGATES])
    # With many bounds, the ranks of a feature need several bytes.
    bounds = [k / 8 for k in range(*draw.choice([(-4, 5), (-700, 700)]))] + EDGES

    def tree():
        own = draw.choice([None, draw.randrange(targets)])

        def votes():
            count = 1 if is_indexed or own is not None else draw.randint(0, 3)
            return [(draw.randrange(targets) if own is None else own, draw.randint(-9, 9) / 4) for _ in range(count)]

        size = draw.choice([int(is_indexed), 1, 6, 30, 60, 150, 400])
        modes = draw.choice([list(forests.MODES), ["LEQ"], ["LT", "GT", "MEMBER"]])
        return forests.grow(draw, size, features, bounds, votes, modes)

    trees = [tree() for _ in range(draw.choice([3, 8, 30]))]
    feeds = [rows_among(bounds, count, features, dtype) for count in ROW_COUNTS]
    wanted = [forests.scores(trees, x, targets, aggregate).astype(dtype if is_indexed else np.float32) for x in feeds]
    if is_indexed:
        attributes = forests.indexed(trees, dtype) | {"aggregate_function": forests.AGGREGATES.index(aggregate)}
    else:
        attributes = forests.listed(trees) | {"aggregate_function": aggregate}
    op_type = "TreeEnsemble" if is_indexed else "TreeEnsembleRegressor"
    session = open_session(ml_model(op_type, feeds[0], n_targets=targets, **attributes), threads=1 + seed % 3)
    for x, want in zip(feeds, wanted, strict=True):
        assert_same(run(session, {"x": x}), [want], 1e-6, 0)


@pytest.mark.parametrize("size", [254, 255, 256])
def test_the_largest_swept_tree_and_the_smallest_other(size):
    tree = Node([(0, float(size))])
    for k in reversed(range(size)):
        tree = Node([], (Node([(0, float(k))]), tree), "LEQ", 0, k)
    x = np.arange(size + 1, dtype=np.float32)[:, None]
    assert_same(run(ml_model("TreeEnsembleRegressor", x, **forests.listed([tree] * 4)), {"x": x}), [4 * x], 0, 0)


def test_deep_trees_and_shared_children_cost_no_more_than_their_nodes():
    depth = 100_000
    attributes = {
        "nodes_treeids": [0] * (depth + 2),
        "nodes_nodeids": range(depth + 2),
        "nodes_featureids": [0] * (depth + 2),
        "nodes_modes": ["BRANCH_LT"] * depth + ["LEAF"] * 2,
        "nodes_values": [1.0] * (depth + 2),
        "nodes_truenodeids": range(1, depth + 3),
        "nodes_falsenodeids": range(2, depth + 4),
    }
    votes = {"target_treeids": [0], "target_nodeids": [depth], "target_ids": [0], "target_weights": [3.0]}
    x = np.float32([[0], [2]])
    assert_same(run(ml_model("TreeEnsembleRegressor", x, **attributes, **votes), {"x": x}), [np.float32([[3], [3]])])


@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
def test_thresholds_compare_exactly(mode):
    bounds = [0.1, -0.1, 1e300, -1e300, 1e-300, 2.0**24, np.nan]
    trees = [stump(bound, mode, (((k, 1.0),), ((k, 2.0),))) for k, bound in enumerate(bounds)]
    attributes = forests.listed(trees)
    attributes["nodes_values_as_tensor"] = numpy_helper.from_array(np.float64(attributes.pop("nodes_values")))
    near = np.float32([0.1, -0.1, 0, 2.0**24, np.inf, -np.inf, np.nan])
    floats = np.concatenate([near, np.nextafter(near, np.float32(np.inf)), np.nextafter(near, np.float32(-np.inf))])
    for x in floats[:, None], np.float64([*floats, *bounds])[:, None], np.int64([[2**24 - 1], [2**24], [2**24 + 1]]):
        model = ml_model("TreeEnsembleRegressor", x, n_targets=len(trees), **attributes)
        assert_same(run(model, {"x": x}), [np.float32(forests.scores(trees, x, len(trees)))], 0, 0)


def test_nodes_may_come_in_any_order_with_any_ids():
    draw, x = Random(0), random(40, 3)
    trees = [forests.grow(draw, 9, 3, [-1, 0, 1], lambda: [(0, draw.random())], ["LT"]) for _ in range(4)]
    attributes = forests.listed(trees)
    for name, column in attributes.items():
        column[:] = [2**40 - 7 * k for k in column] if name.endswith(("nodeids", "treeids")) else column
        Random(1).shuffle(column)
    got = run(ml_model("TreeEnsembleRegressor", x, **attributes), {"x": x})
    assert_same(got, [np.float32(forests.scores(trees, x, 1))])


def boosted(classes, low):
    draw = Random(0)

    def tree(target):
        return forests.grow(
            draw, 6, 3, [-1, 0, 1], lambda: [(target, draw.uniform(low, 0.15))], ["LEQ", "NEQ"], shares=0
        )

    return [tree(classes[k % len(classes)]) for k in range(6)]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_post_transforms(transform):
    x, trees = random(9, 3), boosted([0, 1, 2], 0.01)
    labels = {"classlabels_strings": ["b", "c", "a"], "base_values": [0.1, 0.0, 0.05], "post_transform": transform}
    check(ml_model("TreeEnsembleClassifier", x, outputs=2, **forests.listed(trees, "class"), **labels), {"x": x})
    model = ml_model("TreeEnsembleRegressor", x, n_targets=4, post_transform=transform, **forests.listed(trees))
    check(model, {"x": x})
    # ONNX Runtime confuses the numbers of two transforms, so the older form is the oracle of the newer.
    numbered = {"n_targets": 4, "post_transform": TRANSFORMS.index(transform)}
    newer = ml_model("TreeEnsemble", x, **forests.indexed(trees, np.float32), **numbered)
    check(newer, {"x": x}, oracle=lambda _: open_onnxruntime(model))
    model = ml_model("TreeEnsembleRegressor", x, n_targets=1, post_transform=transform, **forests.listed(trees[:1]))
    check(model, {"x": x})


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("low", [0.01, -0.2])
def test_two_classes_with_weights_for_one(transform, low):
    x = random(30, 3)
    for voted, base in (0, None), (0, [0.05]), (0, [0.05, 0.1]), (1, None):
        attributes = forests.listed(boosted([voted], low), "class") | {"base_values": base, "post_transform": transform}
        check(ml_model("TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=[7, 3], **attributes), {"x": x})


def test_of_two_classes_with_weights_the_better_wins():
    x = np.float32([[0], [1]])
    attributes = forests.listed([stump(0.5, votes=(((0, 0.8), (1, 0.2)), ((0, 0.3), (1, 0.7))))], "class")
    model = ml_model("TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=[7, 3], **attributes)
    assert_same(run(model, {"x": x}), [np.int64([7, 3]), open_onnxruntime(model).run(None, {"x": x})[1]])


def test_a_vector_is_one_row_and_halves_stay_halves():
    x = np.float32([0.25, 9])
    assert_same(
        run(ml_model("TreeEnsembleRegressor", x, **forests.listed([stump(0.5)])), {"x": x}), [np.float32([[1]])]
    )
    x = np.float16([[0.25], [1]])
    got = run(ml_model("TreeEnsemble", x, **forests.indexed([stump(0.5)], np.float16)), {"x": x})
    assert_same(got, [np.float16([[1], [2]])])


def assert_invalid(op_type, attributes, message):
    model = ml_model(op_type, np.zeros((1, 2), np.float32), dynamic=False, **attributes)
    with pytest.raises(symfuse.Error, match=f"node '{op_type}'.*{message}") as caught:
        open_session(model)
    assert caught.value.code == "INVALID_GRAPH"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "node 0 of tree 0 lies on a cycle"),
        ({"nodes_modes": ["BRANCH_LT"] * 2 + ["LEAF"], "nodes_truenodeids": [1, 1, 0]}, "of tree 0 lies on a cycle"),
        ({"nodes_falsenodeids": [5, 0, 0]}, "node 0 of tree 0 has the child 5, which does not exist"),
        ({"nodes_treeids": [0, 0, 1]}, "node 0 of tree 0 has the child 2"),
        ({"nodes_nodeids": [0, 1, 1]}, "node 1 of tree 0 is listed twice"),
        ({"nodes_featureids": [2, 0, 0]}, "node 0 of tree 0 reads feature 2, but the input has only 2"),
        ({"nodes_featureids": [-1, 0, 0]}, "node 0 of tree 0 reads feature -1"),
        ({"nodes_values": [0.5]}, "'nodes_values' has 1 entries, but 'nodes_nodeids' has 3"),
        ({"nodes_missing_value_tracks_true": [1]}, "'nodes_missing_value_tracks_true' has 1 entries"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "node 0 of tree 0 has the unknown mode 'BRANCH'"),
        ({"target_weights": [1.0]}, "'target_weights' has 1 entries"),
        ({"target_nodeids": [1, 9]}, "node 9 of tree 0 has a weight, but does not exist"),
        ({"target_ids": [0, 1]}, "node 2 of tree 0 has a weight for target 1"),
        ({"base_values": [1.0, 2.0]}, "expected 1 base values"),
        ({"n_targets": 2**40}, "targets"),
    ],
)
def test_a_broken_tree_is_refused_by_name(change, message):
    assert_invalid("TreeEnsembleRegressor", forests.listed([stump(0.5)]) | change, message)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_trueleafs": [0]}, "tree node 0 lies on a cycle"),
        ({"nodes_falseleafs": [0]}, "tree node 0 has the child 1, which does not exist"),
        ({"nodes_truenodeids": [2]}, "tree node 0 has the leaf 2, which does not exist"),
        ({"nodes_featureids": [2]}, "tree node 0 reads feature 2"),
        ({"nodes_trueleafs": [1, 1]}, "'nodes_trueleafs' has 2 entries"),
        ({"nodes_modes": numpy_helper.from_array(np.uint8([6]))}, "tree node 0 has no set"),
        ({"leaf_targetids": [0, -1]}, "leaf 1 has a weight for target -1"),
        ({"tree_roots": [1]}, "the root 1 does not exist"),
    ],
)
def test_a_broken_tree_of_the_newer_form_is_refused_by_name(change, message):
    assert_invalid("TreeEnsemble", forests.indexed([stump(0.5)], np.float32) | change, message)


def test_a_feed_must_have_the_features_that_the_trees_read():
    tree = stump(0.5)
    tree.feature = 2
    session = open_session(ml_model("TreeEnsembleRegressor", random(1, 3), **forests.listed([tree])))
    assert run(session, {"x": random(4, 3)})[0].shape == (4, 1)
    with pytest.raises(symfuse.Error, match="node 0 of tree 0 reads feature 2"):
        run(session, {"x": random(4, 2)})
