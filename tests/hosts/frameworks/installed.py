"""Running the frameworks that install.sh puts into environments of their own."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path

import pytest

import convdoctor

DRIVERS = Path(__file__).with_name("drivers")
# The frameworks see nothing of the caller's environment, and ask no cloud for credentials or price lists.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}
# Read now, because each test runs without the variables that begin with GOOGLE_.
ENVIRONMENT = dict(os.environ)


def installed(variable):
    if not ENVIRONMENT.get(variable):
        pytest.skip(f'needs the real framework in {variable}: eval "$(tests/hosts/frameworks/install.sh FOLDER all)"')
    return Path(ENVIRONMENT[variable])


def version_in(variable, package):
    folder = installed(variable)
    if (folder / "node_modules").exists():
        return json.loads((folder / "node_modules" / package / "package.json").read_bytes())["version"]
    (found,) = distributions(name=package, path=[str(path) for path in folder.glob("lib/*/site-packages")])
    return found.version


@contextmanager
def driver(variable, script, home):
    """Gives a function that runs one turn, and returns `ok` or the error."""
    folder, path = installed(variable), DRIVERS / script
    if path.suffix == ".mjs":  # given as text, so that its imports are looked for in the folder
        command = [shutil.which("node"), "--no-warnings", "--input-type=module", "--eval", path.read_text()]
    else:
        command = [folder / "bin" / "python", "-W", "ignore", path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env={**OFFLINE, "HOME": str(home)}, **pipes) as process:

        def run(provider, store, prompt, **settings):
            turn = {"url": f"{provider.url}/v1", "store": store, "prompt": prompt, **settings}
            print(json.dumps(turn, default=str), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield run


def errors_in(store, **options):
    report = convdoctor.scan(store, **options)
    assert not report.failures
    return {finding.rule for finding in report.findings if finding.severity == "error"}


def assert_cured_and_undone(ask, store, rule, force=False, **options):
    """The framework fails, carries on after the repair, and fails again once that is undone."""
    assert ask("Any news?") != "ok"
    assert errors_in(store, **options) == {rule}
    assert convdoctor.repair(store, force=force, **options).exit_status() == 0
    convdoctor.undo(store, force=force)
    assert ask("Still there?") != "ok"
    assert convdoctor.repair(store, force=force, **options).exit_status() == 0
    assert ask("And now?") == "ok"
    assert errors_in(store, **options) == set()
