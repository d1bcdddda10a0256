"""The Python package under threads, signals and processes."""

import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import odla
import pytest
from models import assert_all_close, parse
from reference import normal

COUNT = """g (int64 n) => (float y) { y = Loop (n, yes, one) <body = b (int64 i, bool c, float a) => (bool d, float s)
    { d = Identity(c) s = Cos(a) }> }"""
ENDLESS = {"n": 2**62}


def counter(**keywords):
    model = parse(COUNT, yes=np.array(True), one=np.float32(1))
    return odla.InferenceSession(model.SerializeToString(), **keywords)


def product(w, **keywords):
    model = parse("g (float[n,256] x) => (float[n,256] y) { y = MatMul(x, w) }", w=w)
    return odla.InferenceSession(model.SerializeToString(), **keywords)


@pytest.mark.parametrize("executor", ["sequence", "parallel", "pipeline"])
def test_threads_share_a_session(executor):
    w, batches = normal(256, 256), [normal(1 + turn % 5, 256) for turn in range(200)]
    session = product(w, executor=executor)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: session.run(None, {"x": x})[0], batches))
    assert_all_close(results, [x @ w for x in batches])


@pytest.fixture
def ctrl_c():
    """Python's usual handler, which it leaves out where a shell has started it in the background."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("executor", ["sequence", "parallel"])
def test_ctrl_c_ends_a_run(executor):
    session = counter(executor=executor)
    # The timer is a thread of Python's, so it fires only if the run has released the lock.
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(None, ENDLESS)
    assert_all_close(session.run(None, {"n": 1}), [np.cos(np.float32(1))])


def test_another_thread_ends_a_run_and_a_callback_is_told():
    options, told = odla.RunOptions(), multiprocessing.SimpleQueue()
    counter().run_async(None, ENDLESS, lambda *all: told.put(all), "mine", options)
    threading.Timer(0.2, setattr, [options, "terminate", True]).start()
    results, user_data, error = told.get()
    assert (results, user_data) == ([], "mine") and "terminate" in error


def test_state_serves_one_run_at_a_time():
    model = parse(COUNT.replace("int64 n", "int64 n, float one"), yes=np.array(True))
    session = odla.InferenceSession(model.SerializeToString(), keep_state={"y": "one"})
    session.run(None, {"n": 0, "one": 0.5})
    previous = signal.signal(signal.SIGALRM, lambda *_: session.run(None, {"n": 1}))
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(odla.Fail, match="another run is using the state"):
        session.run(None, ENDLESS)
    signal.signal(signal.SIGALRM, previous)
    assert session.get_state("one") == 0.5


def answer(session, x, results):
    results.put(session.run(None, {"x": x})[0])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("executor", ["sequence", "parallel"])
def test_a_child_process_runs_its_parents_session(method, executor):
    w, x, context = normal(256, 256), normal(64, 256), multiprocessing.get_context(method)
    session, results, stop = product(w, executor=executor), context.Queue(), threading.Event()

    def keep_busy():
        while not stop.is_set():
            session.run(None, {"x": x})

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        children = [
            context.Process(target=answer, args=(session, x, results), daemon=True)
            for _ in range(2)
        ]
        for child in children:
            child.start()
        stop.set()
        busy.result()
    for child in children:
        assert_all_close([results.get(timeout=60)], [x @ w])
    for child in children:
        child.join(60)
        assert child.exitcode == 0
