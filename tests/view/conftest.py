"""Sessions in this process, for the panels' functions; and the routes, with real workers."""

import json
from pathlib import Path

import pytest
from view.serving import EXAMPLES

from explore.view.project import Project
from explore.view.questions import Question
from explore.view.routes import ACTIONS
from explore.view.session import Session
from lift.cli.request import Request
from lift.cli.view import CommandLine


@pytest.fixture
def project_of(tmp_path):
    """From an example's name or a text, and the command line's inputs."""

    def make(program, values=None, target="c", **options):
        path = EXAMPLES / f"{program}.lift"
        if not program.isidentifier():
            path = tmp_path / "p.lift"
            path.write_text(program, encoding="utf-8")
        loader = CommandLine(Request.parse(values, None, None, None), **options)
        return Project(Path(path), path.read_text(encoding="utf-8"), loader, target)

    return make


@pytest.fixture
def explorer(project_of):
    """Gives a function that asks as the page does, through JSON both ways."""

    def make(program, **options):
        project = project_of(program, **options)
        session = Session(project)
        usual = {"source": project.source, "sizes": {}, "target": project.target, "steps": []}

        def ask(action, **fields):
            question = Question.parse(json.dumps(usual | fields).encode())
            return json.loads(
                json.dumps(ACTIONS[action].answer(session, question), allow_nan=False)
            )

        return ask

    return make
