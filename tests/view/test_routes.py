"""The guards, and workers that hang or crash, through Flask's test client."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from explore.view import routes
from explore.view.archive import Archive
from explore.view.lanes import Lanes
from explore.view.routes import MOST_REQUEST_BYTES

TOKEN, HOME = "0123abcd", "http://127.0.0.1:8123"

STRATEGY = """
import os, pathlib, signal, time
from lift.strategies import Strategy

def run(derivation):
    if derivation.function.name == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if derivation.function.name == "hang":
        pathlib.Path(__file__).with_name("hanging").touch()
        time.sleep(600)
    return derivation

mine = Strategy(run)
"""


@pytest.fixture
def app(project_of, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (tmp_path / "mine.py").write_text(STRATEGY)
    project = project_of("dot", choice=f"{tmp_path / 'mine.py'}:mine")
    lanes = Lanes(project)
    yield routes.application(lanes, Archive(project.path), TOKEN, 8123)
    lanes.close()


def send(app, method, path, **options):
    return app.test_client().open(path, method=method, base_url=HOME, **options)


def post(app, route, **options):
    return send(app, "POST", f"/{TOKEN}/{route}", **options)


def about(name):
    source = f"def {name}(xs: [N]Int) = xs >> Reverse"
    return {"source": source, "sizes": {}, "target": "c", "steps": [], "since": 0}


def every_route(app):
    for rule in app.url_map.iter_rules():
        path = rule.rule.replace("<name>", "opening").replace("<path:name>", "main.js")
        yield "POST" if "POST" in rule.methods else "GET", path.replace(TOKEN, "{}")


@pytest.mark.parametrize("token", ["x", TOKEN[:-1], TOKEN + "0", TOKEN.upper(), "é"])
def test_every_route_needs_the_token(app, token):
    for method, path in [*every_route(app), ("GET", "/main.js"), ("GET", "/absent/route")]:
        for query in ({}, {"token": token}):
            response = send(app, method, path.format(token), query_string=query)
            assert response.status_code == 403, path
            assert TOKEN not in response.text


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.test:8123"},
        {"Host": "127.0.0.1.example.test:8123"},
        {"Host": "127.0.0.1:8124"},
        {"Origin": "http://example.test"},
        {"Origin": "http://127.0.0.1:8124"},
        {"Origin": "null"},
    ],
)
def test_other_hosts_and_origins_are_refused_even_with_the_token(app, headers):
    for method, path in every_route(app):
        query = {"token": TOKEN}
        response = send(app, method, path.format(TOKEN), query_string=query, headers=headers)
        assert response.status_code == 403, path


@pytest.mark.parametrize("home", [HOME, "http://localhost:8123"])
def test_the_page_and_its_files(app, home):
    def get(path):
        return app.test_client().get(path, base_url=home, headers={"Origin": home}, buffered=True)

    page = get(f"/?token={TOKEN}")
    assert f'src="/{TOKEN}/page/main.js"' in page.text
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    assert "Set-Cookie" not in page.headers
    assert get(f"/{TOKEN}/page/main.js").mimetype == "text/javascript"
    for name in ("index.html", "../routes.py", "../../../lift/display/templates/lift.css"):
        assert get(f"/{TOKEN}/page/{name}").status_code == 404


def test_bad_questions_get_a_reason(app):
    kind = {"content_type": "application/json"}
    assert post(app, "ask/nothing", json={}).status_code == 404
    assert post(app, "ask/show", data="{}").status_code == 415
    assert post(app, "ask/show", data=b" " * (MOST_REQUEST_BYTES + 1), **kind).status_code == 413
    for body in (b"", b"[]", b"\xff", b"[" * 100_000):
        assert post(app, "ask/show", data=body, **kind).status_code == 422
    for change, cause in [
        ({"source": 1}, "source"),
        ({"sizes": {"N": 4}}, "N"),
        ({"sizes": {"N": "-4"}}, "the size N must be a whole number"),
        ({"since": 1}, "since"),
        ({"steps": [1]}, "step"),
        ({"steps": [{"rule": "sum", "at": "0"}]}, "at"),
        ({"steps": [{"rule": "nothing"}]}, "no rule called nothing"),
    ]:
        response = post(app, "ask/show", json=about("f") | change)
        assert response.status_code == 422
        assert cause in response.json["message"]


@pytest.mark.slow
def test_a_crash_a_hang_and_a_time_limit_cost_only_their_question(app, tmp_path, monkeypatch):
    assert "process ended" in post(app, "ask/derive", json=about("crash")).json["message"]
    with ThreadPoolExecutor() as threads:
        hanging = threads.submit(post, app, "ask/derive", json=about("hang"))
        while not (tmp_path / "hanging").exists() and not hanging.done():
            time.sleep(0.05)
        assert post(app, "ask/show", json=about("hang")).json["places"]
        post(app, "stop/derive?tab=another")
        assert not hanging.done()
        post(app, "stop/derive")
        assert hanging.result().json["stopped"]
    assert post(app, "ask/derive", json=about("f")).json["steps"] == []
    monkeypatch.setitem(routes.ACTIONS, "derive", routes.ACTIONS["derive"]._replace(seconds=0.2))
    assert "took more than" in post(app, "ask/derive", json=about("hang")).json["message"]


def test_the_archive_is_private_and_keeps_all_work(app, tmp_path):
    for tab, summary in [("a", "old"), ("b", "größe"), ("c", "new"), ("d", "undone"), ("d", "")]:
        post(app, "work/save", query_string={"tab": tab, "summary": summary}, data=f"{tab} 😀")
    assert post(app, "work/greet").json["latest"]["summary"] == "new"
    assert post(app, "work/greet").json["latest"] is None
    saved = post(app, "work/list").json["saved"]
    assert [each["summary"] for each in saved] == ["new", "größe", "old"]
    assert post(app, "work/read?of=b").json == {"text": "b 😀"}
    assert not (tmp_path / "state" / "lift" / "explorer.sqlite").stat().st_mode & 0o077
    assert Archive(tmp_path / "other.lift").listing() == []


def test_an_archive_that_fails_says_so_and_keeps_no_page_from_opening(app, tmp_path):
    (tmp_path / "state").write_text("a file in the folder's place")
    assert post(app, "work/greet").json["latest"] is None
    assert "can't keep your work" in post(app, "work/save?summary=x", data="{}").json["message"]
