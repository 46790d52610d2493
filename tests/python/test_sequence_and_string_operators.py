"""Values that no kernel can hold: sequences, optionals and strings."""

import numpy as np
import pytest

from helpers import (
    assert_refused,
    assert_same,
    check,
    check_node,
    check_runs,
    node_model,
    open_reference,
    parse,
    random,
    run,
)

ITEMS = [random(2, 3), random(2, 1), random(2, 0)]


def strings(*texts):
    return np.array(texts, object)


WORDS = strings(["a", "bé", ""], ["d d", "a", "f" * 40])


def test_a_sequence_that_the_graph_builds_needs_no_step():
    model = parse(
        """(float[n, 3] x) => (y, count) {
            columns = SplitToSequence<axis = 1, keepdims = 0>(x)
            last = SequenceAt(columns, minus_one)
            twice = Add(last, last)
            longer = SequenceInsert(columns, twice, minus_one)
            shorter = SequenceErase(longer)
            count = SequenceLength(shorter)
            y = ConcatFromSequence<axis = -1, new_axis = 1>(shorter)
        }""",
        {"minus_one": np.int64(-1)},
    )
    summary = check(model, {"x": random(4, 3)}, {"x": random(1, 3)}).summary()
    assert summary["compilations"] <= 1
    assert not any("columns" in group and len(group) == 1 for group in summary["fused_groups"])


def test_fed_sequences():
    check_runs("SequenceAt", [(ITEMS, np.int64(k)) for k in (0, 2, -3)])
    check_runs("SequenceErase", [(ITEMS, np.int64(k)) for k in (0, 2, -3)])
    check_runs("SequenceInsert", [(ITEMS, random(5), np.int32(k)) for k in (0, 3, -1)])
    check_runs("SequenceLength", [(ITEMS,), (ITEMS[:1],)])
    check_node("ConcatFromSequence", ITEMS, axis=-1)
    check_node("ConcatFromSequence", [ITEMS[0], -ITEMS[0]], axis=1, new_axis=1)


def test_split_to_sequence_follows_the_size():
    check_runs("SplitToSequence", [(random(2, n),) for n in (3, 1, 300)], axis=1, keepdims=0)
    check_runs("SplitToSequence", [(random(n, 2), np.int64(2)) for n in (5, 2)])
    check_runs("SplitToSequence", [(random(5, 2), np.int64(split)) for split in ([2, 0, 3], [5])])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Identity", (WORDS,), {}),
        ("Reshape", (WORDS, np.int64([3, -1])), {}),
        ("Transpose", (WORDS,), {}),
        ("Concat", (WORDS, WORDS[:1]), {"axis": 0}),
        ("Gather", (WORDS, np.int64([-1, 0])), {"axis": 1}),
        ("Slice", (WORDS, np.int64([1]), np.int64([3]), np.int64([1])), {}),
        ("Split", (WORDS,), {"outputs": 2, "num_outputs": 2}),
        ("Expand", (WORDS, np.int64([2, 1, 1])), {}),
        ("Where", (np.array([True, False, True]), WORDS, strings("x")), {}),
        ("Equal", (WORDS, strings("a")), {}),
        ("StringConcat", (WORDS, strings(["1"], ["2"])), {}),
        ("ScatterND", (WORDS, np.int64([[1, 2]]), strings("x")), {}),
        ("Compress", (WORDS, np.array([True, False, True])), {"axis": 1}),
        ("Unique", (WORDS,), {"outputs": 4}),
        ("StringSplit", (strings(" a  b c ", "", "d"),), {"outputs": 2}),
        ("StringSplit", (strings("a::b::::c", "::"),), {"outputs": 2, "delimiter": "::", "maxsplit": 2}),
    ],
)
def test_strings(op_type, inputs, attributes):
    check_node(op_type, *inputs, **attributes)


@pytest.mark.parametrize(
    ("numbers", "texts", "to"),
    [
        (np.float32([0.1, -3, 1e20, np.inf, -np.inf, np.nan]), ["0.1", "-3", "1e+20", "INF", "-INF", "NaN"], 1),
        (np.int64([2**63 - 1, -5]), ["9223372036854775807", "-5"], 7),
        (np.uint64([2**64 - 1]), ["18446744073709551615"], 13),
    ],
)
def test_casts_through_strings_lose_nothing(numbers, texts, to):
    assert_same(run(*node_model("Cast", numbers, to=8)), [strings(*texts)])
    assert_same(run(*node_model("Cast", strings(*texts), to=to)), [numbers], 0, 0)


def test_case_changes_beyond_ascii():
    attributes = {"case_change_action": "UPPER", "stopwords": ["ÜBER"]}
    assert_same(
        run(*node_model("StringNormalizer", strings("über", "été 𝄞", "да"), **attributes)), [strings("ÉTÉ 𝄞", "ДА")]
    )


@pytest.mark.parametrize(
    "pattern",
    [
        *(r".{2}", r"(?i)A|F+", r"[^.\d]\s\w", r"(f*)*g", r"[[:alpha:].]?", r"(?:b|d ).$"),
        *(r"\pL+", r"(?i)BÉ", r"(?s)(?P<first>a).\z", r"\Qb\E\x{e9}", r"[]a]", "f?" * 3000),
    ],
    ids=lambda pattern: pattern[:20],
)
def test_patterns(pattern):
    check_node("RegexFullMatch", strings(*WORDS.flat, "\r\r", "a\n", "f" * 50000), pattern=pattern)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_tf_idf(mode):
    attributes = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2, "mode": mode}
    attributes |= {"pool_strings": list("ababbaabc"), "ngram_counts": [0, 2, 6], "ngram_indexes": [0, 1, 2, 3, 4]}
    runs = [(strings(*map(list, rows)),) for rows in (["abcabbac", "axbxcxxx"], ["b"])]
    check_runs("TfIdfVectorizer", runs, weights=[1.0, 2.0, 3.0, 4.0, 5.0], **attributes)


def test_labels_become_strings():
    model, feed = node_model(
        "LabelEncoder",
        np.float32([2, np.nan, 5]),
        domain="ai.onnx.ml",
        keys_floats=[np.nan, 2.0],
        values_strings=["?", "two"],
    )
    model.opset_import[1].version = 4
    assert_same(run(model, feed), [strings("two", "?", "_Unused")])


def test_feature_columns():
    check_node("ArrayFeatureExtractor", WORDS, np.int64([2, 0]), domain="ai.onnx.ml", oracle=open_reference)


@pytest.mark.parametrize(
    ("message", "op_type", "inputs", "attributes"),
    [
        ("index 3 is out of range", "SequenceAt", (ITEMS, np.int64(3)), {}),
        ("index 4 is out of range", "SequenceInsert", (ITEMS, random(1), np.int64(4)), {}),
        ("both float32 and int64", "SequenceInsert", (ITEMS, np.int64([1])), {}),
        ("to be a sequence", "SequenceLength", (random(2),), {}),
        ("cannot concatenate", "ConcatFromSequence", (ITEMS,), {"axis": 0}),
        ("do not divide", "SplitToSequence", (random(4), np.int64([5, -1])), {}),
        ("add up", "SplitToSequence", (random(4), np.int64([1, 2])), {"constant": [1]}),
        ("optional is empty", "OptionalGetElement", (None,), {}),
        ("cannot read 'bé' as float32", "Cast", (strings("1", "bé"),), {"to": 1}),
        ("out of range", "Gather", (WORDS, np.int64([2])), {}),
        ("to hold strings", "StringConcat", (WORDS, random(3)), {}),
        ("cannot compile", "RegexFullMatch", (WORDS,), {"pattern": "(a"}),
        ("cannot compile", "RegexFullMatch", (WORDS,), {"pattern": "((a?){999}){999}"}),
        ("invalid escape", "RegexFullMatch", (WORDS,), {"pattern": r"(a)\1"}),
    ],
)
def test_bad_operands_are_refused(message, op_type, inputs, attributes):
    assert_refused(message, op_type, *inputs, **attributes)
