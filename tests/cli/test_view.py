"""`lift view`: its start, its address and its end."""

import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest
from view.serving import served

ENDLESS = "def f(x: Float32) = While(y => y == y, y => y * 0.5, x)"


def ask(url, action, **fields):
    address = urlsplit(url)
    path = f"/{parse_qs(address.query)['token'][0]}/ask/{action}"
    connection = HTTPConnection(address.netloc)
    connection.request("POST", path, json.dumps(fields), {"Content-Type": "application/json"})
    return json.load(connection.getresponse())


def test_ctrl_c_ends_it_and_its_workers_even_in_an_endless_kernel(tmp_path):
    (tmp_path / "p.lift").write_text("def f(x: Float32) = ")
    with (
        served(tmp_path / "p.lift", "x=2", "--target", "c") as (process, url),
        ThreadPoolExecutor() as threads,
    ):
        server = psutil.Process(process.pid)
        listening = [c.laddr for c in server.net_connections() if c.status == psutil.CONN_LISTEN]
        assert listening == [("127.0.0.1", urlsplit(url).port)]
        setting = {"source": ENDLESS, "sizes": {}, "target": "c", "steps": []}
        measuring = threads.submit(ask, url, "measure", **setting)
        # The program's own error is for the page to show.
        opening = ask(url, "opening")
        assert (opening["sizes"], opening["targets"][0]) == ({"x": "2"}, "c")
        assert "error" in ask(url, "check", **setting | {"source": opening["source"]})
        assert ask(url, "check", **setting)["entry"] == "f"
        while (
            not measuring.done() and sum(c.cpu_times().user > 1 for c in server.children()[1:]) < 1
        ):
            time.sleep(0.1)
        assert not measuring.done()
        workers = server.children(recursive=True)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert (process.returncode, out) == (130, "")
    assert err == "the explorer is at that address; Ctrl-C ends it\n"
    assert not psutil.wait_procs(workers, timeout=30)[1]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("absent.lift", 1, "can't read absent.lift"),
        ("gemm.lift --size Q=3", 1, "no size called Q"),
        ("gemm.lift --target tup", 1, "Did you mean tpu?"),
        ("gemm.lift --rules dot.lift", 1, "has no rules"),
        ("gemm.lift --strategy fast", 2, "FILE.py:NAME"),
        ("gemm.lift --port 70000", 2, "65535"),
    ],
)
def test_a_fault_in_the_command_line_starts_no_server(lift, arguments, status, cause):
    outcome = lift(f"view --no-browser {arguments}", status)
    assert cause in outcome.err
    assert not outcome.out


def test_a_port_that_is_taken(lift):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"can't listen on port {port}" in lift(f"view gemm.lift --port {port}", 1).err
