"""The routes: the page, its files, and one for each kind of question."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from flask import Flask, Response, abort, jsonify, render_template, request, send_from_directory
from werkzeug.exceptions import HTTPException

from explore.view import debugger, graph, layouts, measures, offers, source, steps, timeline, tuning
from explore.view.guards import guard
from explore.view.lanes import Answer, Lane, StoppedError
from explore.view.questions import Json, as_fault
from lift.display.markup import stylesheet
from lift.ir.errors import LiftError

_PAGE = Path(__file__).parent / "page"
# Some systems' own tables call a module plain text, which a browser then won't run.
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class Action(NamedTuple):
    lane: str
    seconds: float
    answer: Answer


ACTIONS = {
    "opening": Action("steps", 120, source.opening),
    "check": Action("steps", 30, source.check),
    "follow": Action("steps", 60, steps.follow),
    "show": Action("steps", 60, steps.show),
    "plan": Action("steps", 60, steps.plan),
    "layouts": Action("steps", 30, layouts.layouts),
    "offers": Action("rules", 60, offers.offers),
    "derive": Action("compiler", 120, steps.derive),
    "code": Action("compiler", 120, steps.code),
    "verdict": Action("search", 120, source.verdict),
    "graph": Action("search", 120, graph.graph),
    "measure": Action("device", 120, measures.measure),
    "timeline": Action("device", 120, timeline.timeline),
    "tune": Action("tuner", 120, tuning.start),
    "trials": Action("tuner", 30, tuning.progress),
    "stream": Action("stream", 300, debugger.advance),
}
LANES = sorted({action.lane for action in ACTIONS.values()})


def application(lanes: Mapping[str, Lane], token: str, port: int) -> Flask:
    app = Flask(__name__, static_folder=None, template_folder=_PAGE)
    app.json.sort_keys = False  # type: ignore[attr-defined]
    guard(app, token, port)

    @app.get("/")
    def page() -> str:
        return render_template("index.html", files=f"/{token}/page")

    @app.get(f"/{token}/page/highlighting.css")
    def highlighting() -> Response:
        return Response(stylesheet(), mimetype="text/css")

    @app.get(f"/{token}/page/<path:name>")
    def file(name: str) -> Response:
        return send_from_directory(
            _PAGE, name, mimetype=_TYPES.get(Path(name).suffix) or abort(404)
        )

    @app.post(f"/{token}/ask/<name>")
    def ask(name: str) -> Json:
        lane, seconds, answer = ACTIONS.get(name) or abort(404)
        if not request.is_json:
            abort(415, "A question is JSON.")
        return lanes[lane].ask(seconds, answer, request.get_data())

    @app.post(f"/{token}/stop/<name>")
    def stop(name: str) -> Json:
        lanes[(ACTIONS.get(name) or abort(404)).lane].stop()
        return {}

    @app.errorhandler(LiftError)
    def fault(error: LiftError) -> tuple[Response, int]:
        return jsonify(as_fault(error) | {"stopped": isinstance(error, StoppedError)}), 422

    @app.errorhandler(HTTPException)
    def refusal(error: HTTPException) -> tuple[Response, int]:
        return jsonify(message=error.description), error.code or 500

    return app
