"""The weekly job cannot pass without running the real hosts, and installs the versions that the tests expect."""

import os
import subprocess
import sys

import pytest

from tests.helpers.cases import ROOT
from tests.recorded.scenarios import SCENARIOS

MODULES = {
    "skipped in the test": "def test_it(): pytest.skip('no host')",
    "skipped by a mark": "@pytest.mark.skipif(True, reason='no host')\ndef test_it(): pass",
    "skipped on import": "pytest.importorskip('no_such_host', reason='no host')",
}


def run_pytest(*words):
    environment = {name: value for name, value in os.environ.items() if name != "HOSTS_DIR"}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *map(str, words)]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def run_module(folder, source):
    (folder / "test_sample.py").write_text(f"import pytest\n{source}\n")
    return run_pytest("-p", "tests.helpers.no_skips", "--no-skips", "--rootdir", folder, folder)


@pytest.mark.parametrize("kind", MODULES)
def test_every_kind_of_skip_fails(kind, tmp_path):
    done = run_module(tmp_path, MODULES[kind])
    assert done.returncode != 0 and "no host (with --no-skips" in done.stdout


def test_a_pass_and_an_expected_failure_do_not(tmp_path):
    done = run_module(tmp_path, "def test_it(): pass\ndef test_known(): pytest.xfail('known')")
    assert done.returncode == 0 and "1 passed, 1 xfailed" in done.stdout


def test_a_missing_agent_fails_only_with_the_option():
    module = "tests/wire/launching/test_real_compaction.py"
    assert (run_pytest(module).returncode, run_pytest("--no-skips", module).returncode) == (0, 1)


def test_the_installer_pins_the_version_that_each_recording_names():
    lines = (ROOT / "tests/hosts/install_agents.sh").read_text().splitlines()
    installed = {line.split()[1]: line for line in lines if line.startswith("provide ")}
    for agent in {scenario.agent for scenario in SCENARIOS}:
        assert installed[agent.folder or agent.host].endswith((f"@{agent.version}", f"={agent.version}"))
