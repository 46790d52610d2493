"""Models of scikit-learn, XGBoost, LightGBM and CatBoost, exported with default options, against ONNX Runtime."""

import importlib

import numpy as np
import pytest

from helpers import assert_same, open_onnxruntime, open_session, random, run

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore")]

X = random(600, 6)
NUMBERS = X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2]) + X[:, 3]
TARGETS = {
    "numbers": NUMBERS,
    "two": (NUMBERS > 0).astype(np.int64),
    "named": np.array(["low", "middle", "high"])[np.digitize(NUMBERS, [-0.5, 0.5])],
}
CLASSIFIERS = """tree.DecisionTreeClassifier ensemble.RandomForestClassifier ensemble.ExtraTreesClassifier
    ensemble.GradientBoostingClassifier ensemble.AdaBoostClassifier ensemble.BaggingClassifier
    linear_model.LogisticRegression linear_model.SGDClassifier linear_model.RidgeClassifier svm.SVC svm.NuSVC
    svm.LinearSVC naive_bayes.GaussianNB naive_bayes.BernoulliNB neighbors.KNeighborsClassifier
    neural_network.MLPClassifier discriminant_analysis.LinearDiscriminantAnalysis
    ensemble.HistGradientBoostingClassifier calibration.CalibratedClassifierCV
    discriminant_analysis.QuadraticDiscriminantAnalysis"""
OTHERS = """tree.DecisionTreeRegressor ensemble.RandomForestRegressor ensemble.GradientBoostingRegressor
    ensemble.AdaBoostRegressor linear_model.LinearRegression linear_model.Lasso linear_model.BayesianRidge svm.SVR
    svm.LinearSVR svm.OneClassSVM neighbors.KNeighborsRegressor neural_network.MLPRegressor cluster.KMeans
    mixture.GaussianMixture decomposition.PCA preprocessing.StandardScaler preprocessing.RobustScaler
    preprocessing.MinMaxScaler preprocessing.Normalizer preprocessing.KBinsDiscretizer preprocessing.PolynomialFeatures
    preprocessing.PowerTransformer feature_selection.VarianceThreshold impute.SimpleImputer
    ensemble.HistGradientBoostingRegressor impute.KNNImputer
    decomposition.TruncatedSVD gaussian_process.GaussianProcessRegressor
    cross_decomposition.PLSRegression linear_model.TweedieRegressor preprocessing.Binarizer"""


def sklearn(name, *arguments, **keywords):
    module, _, member = f"sklearn.{name}".rpartition(".")
    made = getattr(importlib.import_module(module), member)(*arguments, **keywords)
    return made.set_params(random_state=0) if "random_state" in made.get_params() else made


def assert_agrees(model, *feeds):
    ours, theirs = open_session(model), open_onnxruntime(model)
    assert [(y.name, y.type) for y in ours.get_outputs()] == [(y.name, y.type) for y in theirs.get_outputs()]
    for feed in feeds:
        for got, want in zip(run(ours, feed), theirs.run(None, feed), strict=True):
            if isinstance(want, list):
                assert [list(row) for row in got] == [list(row) for row in want]
                got, want = (np.array([list(row.values()) for row in rows]) for rows in (got, want))
            assert_same(got, want, 1e-3, 1e-4)


def to_onnx(estimator, **inputs):
    from skl2onnx import to_onnx

    return to_onnx(estimator, **inputs)


@pytest.mark.parametrize(
    ("name", "target"),
    [(name, target) for name in CLASSIFIERS.split() for target in ("two", "named")]
    + [(name, "numbers") for name in OTHERS.split()],
)
def test_estimators(name, target):
    estimator = sklearn(name, **({"encode": "ordinal"} if "KBins" in name else {})).fit(X, TARGETS[target])
    assert_agrees(to_onnx(estimator, X=X[:1]), {"X": random(1, 6)}, {"X": random(300, 6)})


@pytest.mark.parametrize(
    ("name", "target", "dtype"),
    [
        ("ensemble.RandomForestClassifier", "named", np.float64),
        ("ensemble.RandomForestClassifier", "named", np.int64),
        ("ensemble.GradientBoostingRegressor", "numbers", np.int64),
        ("linear_model.LogisticRegression", "two", np.int64),
        ("linear_model.Ridge", "numbers", np.float64),
        ("svm.SVR", "numbers", np.int64),
    ],
)
def test_other_element_types(name, target, dtype):
    x = (X * 9).astype(dtype)
    assert_agrees(to_onnx(sklearn(name).fit(x, TARGETS[target]), X=x[:1]), {"X": x[:1]}, {"X": x})


@pytest.mark.parametrize("name", ["IsolationForest", "Voting", "Stacking", "OneVsRest", "MultiOutput"])
def test_estimators_of_estimators(name):
    parts = [("tree", sklearn("tree.DecisionTreeClassifier")), ("line", sklearn("linear_model.LogisticRegression"))]
    makers = {
        "IsolationForest": lambda: sklearn("ensemble.IsolationForest"),
        "Voting": lambda: sklearn("ensemble.VotingClassifier", parts, voting="soft", flatten_transform=False),
        "Stacking": lambda: sklearn("ensemble.StackingClassifier", parts),
        "OneVsRest": lambda: sklearn("multiclass.OneVsRestClassifier", parts[1][1]),
        "MultiOutput": lambda: sklearn("multioutput.MultiOutputRegressor", sklearn("tree.ExtraTreeRegressor")),
    }
    estimator = makers[name]().fit(X, X[:, :3] ** 2 if name == "MultiOutput" else TARGETS["named"])
    model = to_onnx(estimator, X=X[:1], target_opset={"": 18, "ai.onnx.ml": 3})
    assert_agrees(model, {"X": random(1, 6)}, {"X": random(300, 6)})


def test_a_pipeline_of_mixed_columns():
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType

    holes = np.where(X[:, :2] > 1.5, np.nan, X[:, :2])
    numbers = sklearn(
        "pipeline.make_pipeline", sklearn("impute.SimpleImputer"), sklearn("preprocessing.StandardScaler")
    )
    words = sklearn("preprocessing.OneHotEncoder", handle_unknown="ignore")
    columns = sklearn("compose.make_column_transformer", (numbers, [0, 1]), (words, [2]))
    pipeline = sklearn("pipeline.make_pipeline", columns, sklearn("svm.SVC", probability=True))
    names = TARGETS["named"].astype(object)[:, None]
    pipeline.fit(np.hstack([holes.astype(object), names]), TARGETS["two"])
    types = [("numbers", FloatTensorType([None, 2])), ("names", StringTensorType([None, 1]))]
    assert_agrees(
        to_onnx(pipeline, initial_types=types), {"numbers": holes, "names": np.where(X[:, :1] > 1, "?", names)}
    )


@pytest.mark.parametrize("vectorizer", ["CountVectorizer", "TfidfVectorizer"])
def test_a_pipeline_of_texts(vectorizer):
    from skl2onnx.common.data_types import StringTensorType

    texts = np.array([" ".join(f"Word{abs(k)}" for k in row) + "!" for row in random(60, 8, dtype=np.int64)], object)
    counts = sklearn(f"feature_extraction.text.{vectorizer}", ngram_range=(1, 2))
    pipeline = sklearn("pipeline.make_pipeline", counts, sklearn("naive_bayes.MultinomialNB"))
    model = to_onnx(pipeline.fit(texts, TARGETS["named"][:60]), initial_types=[("X", StringTensorType([None, 1]))])
    for node in model.graph.node:
        if node.op_type == "StringNormalizer":  # ONNX Runtime's default locale is seldom installed.
            node.attribute.add(name="locale", s=b"C.UTF-8", type="STRING")
    assert_agrees(model, {"X": texts[:1, None]}, {"X": texts[:, None]})


def test_a_pipeline_of_dicts():
    from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType

    rows = [{name: float(x) for name, x in zip("abcdef", row, strict=True) if x > -1} for row in X]
    pipeline = sklearn(
        "pipeline.make_pipeline", sklearn("feature_extraction.DictVectorizer"), sklearn("linear_model.Ridge")
    )
    types = [("X", DictionaryType(StringTensorType([1]), FloatTensorType([])))]
    assert_agrees(to_onnx(pipeline.fit(rows, NUMBERS), initial_types=types), *({"X": row} for row in rows[:5]))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosted_trees_with_missing_values_and_categories(library, target):
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    x = np.where(random(600, 6, seed=1) > 1.3, np.nan, X)
    x[:, 5] = np.digitize(NUMBERS, np.linspace(-2, 2, 11)) * 5 % 12
    y = np.unique(TARGETS[target], return_inverse=True)[1] if target == "named" else TARGETS[target]
    kind = "Regressor" if target == "numbers" else "Classifier"
    if library == "xgboost":
        settings = {"enable_categorical": True, "feature_types": ["q"] * 5 + ["c"]}
        estimator = getattr(importlib.import_module(library), f"XGB{kind}")(n_jobs=1, **settings).fit(x, y)
    else:
        estimator = getattr(importlib.import_module(library), f"LGBM{kind}")(n_jobs=1, verbose=-1, min_data_per_group=5)
        estimator.fit(x, y, categorical_feature=[5])
    model = getattr(onnxmltools, f"convert_{library}")(estimator, initial_types=[("x", FloatTensorType([None, 6]))])
    assert_agrees(model, {"x": x[:1]}, {"x": x})


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("has_categories", [False, True])
def test_catboost_with_missing_values_and_categories(target, has_categories, tmp_path):
    import catboost

    x = np.where(random(600, 6, seed=1) > 1.3, np.nan, X)
    categories = np.digitize(NUMBERS, np.linspace(-2, 2, 11)) * 5 % 12
    if has_categories:  # CatBoost exports no model with categorical features of its own, so users encode them.
        x = np.hstack([x, np.eye(12, dtype=np.float32)[categories]])
    kind = catboost.CatBoostRegressor if target == "numbers" else catboost.CatBoostClassifier
    estimator = kind(iterations=60, thread_count=1, verbose=False, allow_writing_files=False).fit(x, TARGETS[target])
    estimator.save_model(str(tmp_path / "model.onnx"), format="onnx")
    assert_agrees(tmp_path / "model.onnx", {"features": x[:1]}, {"features": x})
