"""Random tree ensembles, with their scores by NumPy, in both of ONNX's forms."""

import dataclasses
import operator

import numpy as np
from onnx import numpy_helper

from fuzz import bounded

MODES = {"LEQ": operator.le, "LT": operator.lt, "GTE": operator.ge, "GT": operator.gt, "EQ": operator.eq}
MODES |= {"NEQ": operator.ne, "MEMBER": np.isin}
AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]


@dataclasses.dataclass(eq=False)
class Node:
    votes: list[tuple[int, float]] = dataclasses.field(default_factory=list)
    children: tuple["Node", ...] = ()  # if true, and if false
    mode: str = "LEQ"
    feature: int = 0
    bound: float | list[float] = 0.0
    missing_is_true: bool = False

    def nodes(self):
        """Each once, this one first."""
        found = {self: None}
        for node in (waiting := [self]):
            waiting += [child for child in dict.fromkeys(node.children) if child not in found]
            found |= dict.fromkeys(node.children)
        return list(found)

    def leaves(self, x, rows):
        """Each leaf with the rows that reach it."""
        if not self.children:
            yield self, rows
        elif rows.size:
            values = x[rows, self.feature].astype(np.float64)
            holds = MODES[self.mode](values, self.bound) | (np.isnan(values) & self.missing_is_true)
            yield from self.children[0].leaves(x, rows[holds])
            yield from self.children[1].leaves(x, rows[~holds])


def grow(random, size, features, bounds, votes, modes=tuple(MODES), shares=0.05):
    """A tree of about `size` branches, some of which share children. `votes()` gives those of a leaf."""
    made = []

    def node(size):
        if size == 0:
            return random.choice(made) if made and random.random() < shares else Node(votes())
        first = random.randrange(size)
        mode, feature = random.choice(modes), random.randrange(features)
        bound = random.choices(bounds, k=random.randint(1, 6)) if mode == "MEMBER" else random.choice(bounds)
        made.append(Node([], (node(first), node(size - 1 - first)), mode, feature, bound, random.random() < 0.5))
        return made[-1]

    return node(size)


def scores(trees, x, targets, aggregate="SUM"):
    combine = {"MIN": np.fmin, "MAX": np.fmax}.get(aggregate, np.add)
    result = np.full((len(x), targets), 0.0 if combine is np.add else np.nan)
    for tree in trees:
        for leaf, rows in tree.leaves(x, np.arange(len(x))):
            for target, weight in leaf.votes:
                result[rows, target] = combine(result[rows, target], weight)
    return np.nan_to_num(result) / (len(trees) if aggregate == "AVERAGE" else 1)


def _columns(names, rows):
    return {name: list(column) for name, column in zip(names.split(), zip(*rows, strict=True), strict=True)}


def _as_chain(node):
    """A set as converters write it in the older form."""
    rest = node.children[1]
    for member in node.bound:
        rest = dataclasses.replace(node, mode="EQ", bound=member, children=(node.children[0], rest))
    vars(node).update(vars(rest))


def listed(trees, prefix="target"):
    """The attributes of TreeEnsembleRegressor, or with the prefix "class" of TreeEnsembleClassifier."""
    nodes, votes = [], []
    for number, tree in enumerate(trees):
        for node in tree.nodes():
            if node.mode == "MEMBER":
                _as_chain(node)
        ids = {node: k for k, node in enumerate(tree.nodes())}
        for node, k in ids.items():
            mode = f"BRANCH_{node.mode}" if node.children else "LEAF"
            children = [ids[child] for child in node.children] or [0, 0]
            nodes.append((number, k, mode, node.feature, float(node.bound), *children, int(node.missing_is_true)))
            votes += [(number, k, *vote) for vote in node.votes]
    names = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    attributes = {f"nodes_{name}": column for name, column in _columns(names, nodes).items()}
    return attributes | {
        f"{prefix}_{name}": column for name, column in _columns("treeids nodeids ids weights", votes).items()
    }


def indexed(trees, dtype):
    """The attributes of TreeEnsemble. Each leaf must have one vote, and each tree a branch."""
    nodes = [node for tree in trees for node in tree.nodes()]
    branches, leaves = ([node for node in nodes if bool(node.children) == kind] for kind in (True, False))
    ids = {node: k for kind in (branches, leaves) for k, node in enumerate(kind)}
    rows = [
        (node.feature, int(node.missing_is_true), *(x for c in node.children for x in (ids[c], int(not c.children))))
        for node in branches
    ]
    names = "featureids missing_value_tracks_true truenodeids trueleafs falsenodeids falseleafs"
    tensors = {
        "nodes_modes": np.uint8([list(MODES).index(node.mode) for node in branches]),
        "nodes_splits": np.array([0 if node.mode == "MEMBER" else node.bound for node in branches], dtype),
        "membership_values": np.array([x for n in branches if n.mode == "MEMBER" for x in [*n.bound, np.nan]], dtype),
        "leaf_weights": np.array([leaf.votes[0][1] for leaf in leaves], dtype),
    }
    return (
        {f"nodes_{name}": column for name, column in _columns(names, rows).items()}
        | {name: numpy_helper.from_array(array) for name, array in tensors.items() if array.size}
        | {"tree_roots": [ids[tree] for tree in trees], "leaf_targetids": [leaf.votes[0][0] for leaf in leaves]}
    )


def ensemble(g):
    """Adds an ensemble to a graph. A branch turns any error into a jump, so it reads only exact values."""
    exact = [x for x in g.values if x.rank == 2 and x.kind == "f" and not any(run.error.any() for run in x.runs)]
    exact = [x for x in exact if min(x.shape[1]) > 0 and x.dtype != np.float16]
    x = g.random.choice(exact) if exact else g.source([g.size(), g.fixed(3)], np.float32, 0)
    targets, aggregate = g.choose(1, 1, 3), g.choose("SUM", *AGGREGATES)

    def votes():
        return [(g.random.randrange(targets), g.random.randint(-64, 64) / 32)]

    bounds = [k / 32 for k in range(-64, 65)]
    trees = [grow(g.random, g.choose(1, 7, 30, 300), min(x.shape[1]), bounds, votes) for _ in range(g.choose(1, 9))]

    def reference(x):
        return bounded.rounded(scores(trees, x.value, targets, aggregate), 0, np.float32)

    attributes = listed(trees) | {"n_targets": targets, "aggregate_function": aggregate}
    return g.add("TreeEnsembleRegressor", [x], reference, domain="ai.onnx.ml", **attributes)
