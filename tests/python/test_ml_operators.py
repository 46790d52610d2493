"""The operators of ai.onnx.ml other than trees, and maps as feeds and results."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import symfuse
from helpers import assert_same, check, ml_model, open_onnxruntime, open_session, random, run

X = random(11, 3)
WORDS = np.array([["b", "a"], ["?", "c"]], object)


def floats(*shape, seed=1):
    return random(*shape, seed=seed).ravel().tolist()


def check_ml(op_type, x, **description):
    return check(ml_model(op_type, x, **description), {"x": x})


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize(("rows", "labels"), [(1, [7, 3]), (2, [0, 1]), (6, list("fedcba"))])
def test_linear_models(rows, labels, transform):
    model = {"coefficients": floats(rows, 3), "intercepts": floats(rows), "post_transform": transform}
    names = {"classlabels_strings" if rows == 6 else "classlabels_ints": labels}
    check_ml("LinearClassifier", X, outputs=2, **model, **names)
    check_ml("LinearRegressor", X, targets=rows, **model)


def test_linear_models_take_integers_and_vectors():
    model = {"coefficients": floats(2, 3), "intercepts": floats(2), "classlabels_ints": [0, 1]}
    check_ml("LinearClassifier", random(4, 3, dtype=np.int64), outputs=2, **model)
    check_ml("LinearClassifier", X[0], outputs=2, **model)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_machines(kernel):
    common = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": floats(7, 3)}
    for one_class in 0, 1:
        check_ml("SVMRegressor", X, n_supports=7, coefficients=floats(7), rho=[0.1], one_class=one_class, **common)
    for counts in [3, 4], [2, 1, 3, 1]:
        pairs = len(counts) * (len(counts) - 1) // 2
        model = {"coefficients": floats(len(counts) - 1, 7), "rho": floats(pairs), "vectors_per_class": counts}
        model |= common | {"classlabels_ints": range(5, 5 + len(counts)), "outputs": 2}
        check_ml("SVMClassifier", X, **model)
        check_ml("SVMClassifier", X, **model, post_transform="LOGISTIC")
        check_ml("SVMClassifier", X, **model, prob_a=floats(pairs, seed=2), prob_b=floats(pairs, seed=3))


def test_support_vector_machines_without_vectors_are_linear():
    common = {"kernel_params": [0.0, 0.0, 0.0], "rho": [0.1]}
    check_ml("SVMRegressor", X, n_supports=0, coefficients=floats(3), **common)
    check_ml("SVMClassifier", X, outputs=2, coefficients=floats(3, 3), classlabels_strings=list("abc"), **common)


def test_scaling_and_imputing():
    holes = np.float32([[-1, -3], [0, 0], [1, -3], [np.nan, 1]])
    for norm in "MAX", "L1", "L2":
        check_ml("Normalizer", holes, norm=norm)
    check_ml("Scaler", X, offset=floats(3), scale=floats(3, seed=2))
    check_ml("Scaler", np.float64([[2**24 + 1]]), offset=[2.0**24], scale=[2.0])
    check_ml("Scaler", np.int64([1, 2]), offset=[0.5], scale=[2.0])
    check_ml("Imputer", holes, imputed_value_floats=[5.0, 6.0], replaced_value_float=np.nan)
    check_ml("Imputer", holes, imputed_value_floats=[5.0], replaced_value_float=-3.0)
    check_ml("Imputer", np.int64([[2**60, 2**60 + 1]]), imputed_value_int64s=[2**61 + 1], replaced_value_int64=2**60)
    for x, width in (X, 2), (X, 5), (X[0], 3), (random(2, 2, 2, dtype=np.int32), 4):
        check_ml("FeatureVectorizer", x, inputdimensions=[width])


def test_encoders():
    check_ml("OneHotEncoder", WORDS, cats_strings=["a", "b", "c"])
    check_ml("OneHotEncoder", np.int64([4, -1, 9]), cats_int64s=[-1, 4])
    check_ml("OneHotEncoder", np.float32([[1.5, -0.5, -1.5, np.nan]]), cats_int64s=[1, -1, 0])
    categories = {"cats_strings": ["a", "b"], "cats_int64s": [4, 9], "default_int64": -5, "default_string": "none"}
    for x in WORDS, np.int64([9, 1, 4, 0]):
        check_ml("CategoryMapper", x, **categories)
        check_ml("LabelEncoder", x, version=1, classes_strings=["a", "b"], default_int64=-5)
    with pytest.raises(symfuse.Error, match=r"'OneHotEncoder'.*the category '\?' is unknown"):
        run(ml_model("OneHotEncoder", WORDS, cats_strings=["a", "b", "c"], zeros=0), {"x": WORDS})


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("LinearRegressor", {"coefficients": floats(4)}, "features of 'coefficients'"),
        ("LinearRegressor", {"coefficients": floats(3), "targets": 2}, "do not make 2 rows"),
        ("LinearClassifier", {"coefficients": floats(3)}, "one of the attributes 'classlabels_strings'"),
        ("SVMRegressor", {"coefficients": floats(3)}, "'rho' has 0 entries"),
        ("SVMClassifier", {"classlabels_ints": [0, 1], "vectors_per_class": [1, -1]}, "-1 support vectors"),
        ("Scaler", {"scale": floats(2)}, "'scale'"),
        ("Imputer", {"imputed_value_int64s": [1]}, "imputed_value_floats"),
        ("ZipMap", {"classlabels_int64s": [1, 2]}, "a column for each label"),
        ("DictVectorizer", {"int64_vocabulary": [1]}, "to be a map"),
    ],
)
def test_malformed_nodes_are_refused_when_opened(op_type, attributes, message):
    with pytest.raises(symfuse.Error, match=f"'{op_type}'.*{message}") as caught:
        open_session(ml_model(op_type, X, dynamic=False, **attributes))
    assert caught.value.code == "INVALID_GRAPH"


def declarations(session):
    return [(each.name, each.type, each.shape) for each in session.get_outputs()]


@pytest.mark.parametrize("labels", [{"classlabels_int64s": [5, -1, 2]}, {"classlabels_strings": ["b", "é", "a"]}])
def test_zip_map_gives_a_list_of_dicts(labels):
    model = ml_model("ZipMap", X, **labels)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 3
    ours, theirs = open_session(model), open_onnxruntime(model)
    assert declarations(ours) == declarations(theirs)
    for x in X, X[:1], X[:0]:
        assert repr(run(ours, {"x": x})) == repr(theirs.run(None, {"x": x}))


def map_type(key, value):
    return helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))


def map_model(op_type, key, value, **attributes):
    model = ml_model(op_type, X, **attributes)
    model.graph.input[0].type.CopyFrom(map_type(key, value))
    return model


def check_map(op_type, key, value, feeds, **attributes):
    model = map_model(op_type, key, value, **attributes)
    session = check(model, *({"x": feed} for feed in feeds))
    assert session.get_inputs()[0].type == open_onnxruntime(model).get_inputs()[0].type
    return session


def test_dicts_are_fed_as_maps():
    string, int64, real = TensorProto.STRING, TensorProto.INT64, TensorProto.FLOAT
    feeds = [{"b": 2, "?": 1, "a": 3.5}, {"c": 1}]
    session = check_map("DictVectorizer", string, real, feeds, string_vocabulary=["a", "b", "c", "a"])
    assert_same(run(session, {"x": {}}), [np.zeros((1, 4), np.float32)])
    # ONNX Runtime's Python layer makes only maps of float32.
    words = map_model("DictVectorizer", int64, string, int64_vocabulary=[1, 2, 4])
    assert_same(run(words, {"x": {4: "four", 1: "one"}}), [np.array([["one", "", "four"]])])
    large = map_model("DictVectorizer", string, int64, string_vocabulary=["a", "b"])
    assert_same(run(large, {"x": {"b": 2**60 + 1}}), [np.int64([[0, 2**60 + 1]])])
    texts = map_model("CastMap", int64, string, map_form="SPARSE", max_map=3)
    assert_same(run(texts, {"x": {2: "1.5", 0: "-2"}}), [np.float32([[-2, 0, 1.5]])])
    for feed, message in ({"a": "1"}, r"has the entry \('a', '1'\)"), (X, "needs a dict"), ([{}, {}], "needs a dict"):
        with pytest.raises(ValueError, match=f"input 'x'.*{message}"):
            run(session, {"x": feed})
    for form in "DENSE", "SPARSE":
        for target in "TO_FLOAT", "TO_INT64", "TO_STRING":
            attributes = {"cast_to": target, "map_form": form, "max_map": 4}
            check_map("CastMap", int64, real, [{3: 1.5, 0: -2.25}, {1: 1.0, 7: 2.0, 2: 3.0}], **attributes)


@pytest.mark.parametrize("is_sequence", [False, True])
def test_maps_pass_through(is_sequence):
    kind = map_type(TensorProto.STRING, TensorProto.FLOAT)
    value = helper.make_value_info("x", helper.make_sequence_type_proto(kind) if is_sequence else kind)
    session = open_session(helper.make_model(helper.make_graph([], "test", [value], [value])))
    for feed in ([{"a": 0.5}, {}, {"b": 1.0, "c": 2.0}], []) if is_sequence else ({"a": 0.5}, {}):
        assert run(session, {"x": feed}) == [feed]


def test_maps_are_no_sequence_of_tensors():
    model = ml_model("ZipMap", X, classlabels_int64s=[0, 1, 2])
    model.graph.node.append(helper.make_node("SequenceLength", ["y0"], ["length"]))
    model.graph.output[0].name = "length"
    with pytest.raises(symfuse.Error, match="expected a sequence of tensors, but got maps"):
        run(model, {"x": X})
