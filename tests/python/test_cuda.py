"""What only NVIDIA's own driver and libraries can show. scripts/test_cuda runs it."""

import threading
import warnings

import pytest

from helpers import open_session, random
from test_gpu import PROVIDER, RELU, cuda_only
from test_gpu_drivers import CHAIN, run_chain
from test_gpu_libraries import NOISE, TYPES, check, narrow_products, residual_block

pytestmark = cuda_only


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_products_on_tensor_cores(name):
    check(*narrow_products(name)[:2], noise=NOISE[name])


@pytest.mark.parametrize("name", TYPES)
def test_convolutions_through_cudnn(name):
    feeds = [{"x": random(n, 3, h, w, dtype=TYPES[name])} for n, h, w in [(1, 13, 9), *[(3, 32, 40)] * 3]]
    steps = check(residual_block(name), *feeds, noise=NOISE[name]).profile(feeds[-1])
    assert sum(step.schedule.count("library convolution") for step in steps) == 4


def test_graphs_at_changing_lengths():
    run_chain(open_session(CHAIN, {"cuda_graphs": "any_size"}, provider=PROVIDER), [*range(9, 99), 3001, 5, 3003])


def test_without_graphs_another_thread_may_synchronize(torch):
    session, done, faults = open_session(CHAIN, {"cuda_graphs": "false"}, provider=PROVIDER), threading.Event(), []

    def synchronize():
        try:
            while not done.is_set():
                torch.cuda.synchronize()
        except RuntimeError as fault:
            faults.append(fault)

    (thread := threading.Thread(target=synchronize)).start()
    try:
        run_chain(session, sorted(list(range(9, 40)) * 3))
    finally:
        done.set()
        thread.join()
    assert not faults


def test_an_output_survives_a_slow_reader_on_another_stream(torch):
    session, x = open_session(RELU, provider=PROVIDER), torch.rand(1 << 20, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        y = torch.from_dlpack(session.run(None, {"x": x})[0])
        torch.cuda._sleep(200_000_000)
        copy = y.clone()
    del y
    session.run(None, {"x": -x})
    torch.cuda.synchronize()
    assert torch.equal(copy, x)


@pytest.mark.parametrize("freeze", [False, True])
def test_torch_compile_on_the_last_card(torch, freeze):
    from symfuse._torch import compile_graph

    torch.compiler.reset()
    card = torch.device("cuda", torch.cuda.device_count() - 1)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.LayerNorm(16)).to(card)
    fast = torch.compile(model, backend=compile_graph, dynamic=True, options={"freeze": freeze})
    with warnings.catch_warnings(), torch.no_grad():
        warnings.filterwarnings("error", "this graph runs eagerly")
        for rows in 3, 20:
            x = torch.randn(8, rows, device=card).T
            torch.testing.assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)
