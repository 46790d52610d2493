import contextlib
import warnings
from unittest import mock

import pytest

from mock_drivers import MockCuda, isolated

pytestmark = pytest.mark.models


@pytest.fixture
def torch():
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.filterwarnings("error", "this graph runs eagerly")
        yield torch


@pytest.fixture
def sessions(monkeypatch):
    """Those that the backend opens."""
    from symfuse import InferenceSession

    opened = []
    monkeypatch.setattr(
        "symfuse._torch.InferenceSession", lambda *values: opened.append(InferenceSession(*values)) or opened[-1]
    )
    return opened


def compiled(torch, function, **keywords):
    from symfuse._torch import compile_graph

    # The entry point exists only where the package is installed.
    backend = "symfuse" if "symfuse" in torch.compiler.list_backends() else compile_graph
    return torch.compile(function, backend=backend, **{"dynamic": True} | keywords)


def test_bert_at_five_shapes(torch, sessions):
    from transformers import BertModel

    model = BertModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    fast = compiled(torch, model)
    for shape in (2, 9), (3, 17), (4, 64), (8, 5), (2, 128):
        ids, mask = torch.randint(0, 30000, shape), torch.ones(shape, dtype=torch.int64)
        mask[0, -2:] = 0
        got, want = fast(ids, mask), model(ids, mask)
        torch.testing.assert_close(got.last_hidden_state, want.last_hidden_state, rtol=1e-4, atol=1e-4)
        torch.testing.assert_close(got.pooler_output, want.pooler_output, rtol=1e-4, atol=1e-4)
    assert [session.summary()["compilations"] for session in sessions] == [1]


@pytest.mark.parametrize("freeze", [False, True])
def test_changed_parameters_are_seen(torch, sessions, freeze):
    model = torch.nn.Sequential(torch.nn.Linear(8, 5), torch.nn.LayerNorm(5))
    fast = compiled(torch, model, options={"freeze": freeze})
    for rows in 3, 4:
        x = torch.randn(8, rows).T
        torch.testing.assert_close(fast(x), model(x))
        model[0].weight.add_(torch.randn(5, 8))
    assert [len(session.get_inputs()) for session in sessions] == ([1, 1] if freeze else [5])


def test_numbers_and_narrow_types(torch, sessions):
    def function(x, scale, count):
        return (x[:count] * scale).to(torch.bfloat16), x.shape[0] + count

    fast = compiled(torch, function)
    for arguments in (torch.randn(5), 2.0, 3), (torch.randn(9), 2.0, 3), (torch.randn(9), 0.5, 4):
        torch.testing.assert_close(fast(*arguments), function(*arguments))
    assert sessions


@isolated
def test_a_graph_on_a_card_runs_there():
    """PyTorch cannot use the mock driver, so its tensors stay on the CPU, and only their device is made up."""
    import torch

    from symfuse import _torch

    cuda = MockCuda(devices=2, version=12040)  # PyTorch may have loaded the real libraries of version 13.
    x = torch.randn(3, 5)
    with (
        mock.patch.object(_torch, "_gpus", lambda module: {torch.device("cuda", 1)}),
        mock.patch.object(torch.cuda, "device", contextlib.nullcontext),
    ):
        graph = torch.fx.symbolic_trace(lambda x: (x.relu(), -x))
        for node in graph.graph.nodes:
            node.meta["example_value"] = x.clone()
        call = _torch.compile_graph(graph, [x])
        call._places = (None, "cuda:1"), (None, "cpu")
        with mock.patch.object(torch, "from_dlpack", lambda array: array):
            on_card, on_host = call(x)
    assert (on_card.device_id, cuda.calls["context 0"]) == (1, 0)
    torch.testing.assert_close([torch.from_numpy(on_card.numpy()), on_host], [x.relu(), -x])


def test_what_would_change_its_meaning_runs_eagerly(torch):
    x = torch.ones(4)
    with pytest.warns(UserWarning, match="in place"):
        compiled(torch, lambda x: x.add_(1) * 2)(x)
    assert x.tolist() == [2] * 4
    with pytest.warns(UserWarning, match="shares its memory"):
        assert compiled(torch, lambda x: x[1:])(x).data_ptr() == x[1:].data_ptr()
    with torch.enable_grad(), pytest.warns(UserWarning, match="gradients"):
        compiled(torch, lambda x: (x * x).sum())(x.requires_grad_()).backward()
    assert x.grad.tolist() == [4] * 4
