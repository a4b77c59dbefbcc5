"""What a repository's CI uses: configuration, what git ignores, baselines, output files, and the examples."""

import json
import os
import plistlib
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.helpers.cases import ROOT
from tests.helpers.command import PYTHONPATH, convdoctor
from tests.helpers.systems import IS_WINDOWS

HELLO = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]


def open_call(id):
    call = {"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "user", "content": "Well?"}]


def request(*messages):
    return {"model": "gpt-4.1", "messages": [HELLO[0], *messages]}


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.git("init", "-q")
        self.write("good.json", request())

    def git(self, *words):
        subprocess.run(["git", *words], cwd=self.folder, check=True)

    def write(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")

    def scan(self, *words):
        return convdoctor(
            "scan", *(words if words and not words[0].startswith("-") else (".", *words)), cwd=self.folder
        )


@pytest.fixture
def repo(tmp_path):
    if not shutil.which("git"):
        pytest.skip("needs git")
    return Repository(tmp_path)


def test_exclude_adds_to_the_configured_patterns(repo):
    for name in ("broken/a.json", "other/b.json"):
        repo.write(name, request(*open_call("c1")))
    repo.write("convdoctor.toml", 'exclude = ["broken"]')
    repo.write("ci/strict.toml", "")
    assert repo.scan().returncode == 1
    assert repo.scan("--exclude", "other/*").returncode == 0
    assert repo.scan("--exclude", "other/*", "--config", "ci/strict.toml").returncode == 1


@pytest.mark.parametrize(
    ("content", "named"),
    [("exclud = []", "Did you mean exclude"), ('window = "3"', "window"), ("[tool.convdoctor]", "pyproject.toml")],
)
def test_a_bad_key_names_itself(repo, content, named):
    repo.write("convdoctor.toml", content)
    done = repo.scan("--exit-zero")
    assert done.returncode == 2 and "convdoctor.toml" in done.stderr and named in done.stderr


def test_what_git_ignores_is_left_out_unless_it_is_named_or_committed(repo):
    repo.write(".gitignore", "build/\n")
    repo.write("build/deep/old.json", request(*open_call("c1")))
    done = repo.scan()
    assert done.returncode == 0 and "git ignores them: build" in done.stderr
    assert [repo.scan(name).returncode for name in ("build", "build/deep", "build/deep/old.json")] == [1, 1, 1]
    repo.git("add", "-f", "build")
    assert repo.scan().returncode == 1


def test_a_baseline_survives_reformatting_and_fails_on_what_is_new(repo):
    lines = [request(*open_call("c1")), request()]
    repo.write("old.jsonl", "\n".join(map(json.dumps, lines)))
    repo.write("sub/old.json", request(*open_call("c1")))
    assert repo.scan("--write-baseline", "known.json").returncode == 0
    repo.write("old.jsonl", "\n".join(map(json.dumps, reversed(lines))))
    repo.write("sub/old.json", json.dumps(request(HELLO[1], HELLO[0], *open_call("c1")), indent=4, sort_keys=True))
    assert repo.scan("--baseline", "known.json").returncode == 0
    assert convdoctor("scan", ".", "--baseline", "../known.json", cwd=repo.folder / "sub").returncode == 0
    repo.write("old.jsonl", "\n".join(map(json.dumps, [*lines, lines[0]])))
    repo.write("sub/old.json", request(*open_call("c2")))
    assert len(json.loads(repo.scan("--baseline", "known.json", "--format", "json").stdout)["findings"]) == 2


def test_sarif_has_the_baselines_fingerprints_and_each_rules_help(repo):
    repo.write("old.json", request(*open_call("c1")))
    repo.scan("--write-baseline", "known.json")
    done = repo.scan("--format", "sarif", "--output", "out/report.sarif", "--exit-zero")
    assert (done.returncode, done.stdout) == (0, "")
    (run,) = json.loads((repo.folder / "out/report.sarif").read_text())["runs"]
    (known,) = json.loads((repo.folder / "known.json").read_text())["findings"]
    assert list(run["results"][0]["partialFingerprints"].values()) == [known["fingerprint"]]
    assert "Cure:" in run["tool"]["driver"]["rules"][0]["help"]["text"]


@pytest.mark.parametrize("option", ["--output", "--write-baseline", "--baseline"])
def test_a_store_is_never_taken_for_a_report_or_a_baseline(repo, option):
    repo.write("other.json", request())
    before = (repo.folder / "good.json").read_bytes()
    assert repo.scan("other.json", option, "good.json").returncode == 2
    assert (repo.folder / "good.json").read_bytes() == before


def test_one_rule_is_explained():
    assert "Cure:" in convdoctor("rules", "orphan-tool-result").stdout
    done = convdoctor("rules", "orphan-result")
    assert done.returncode == 2 and "orphan-tool-result" in done.stderr


def test_the_pytest_example_fails_with_the_findings(repo):
    shutil.copy(ROOT / "examples" / "ci" / "test_conversations.py", repo.folder)
    repo.write("exports/old.json", request(*open_call("c1")))
    environment = {**os.environ, "PYTHONPATH": PYTHONPATH}
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=repo.folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 1 and "missing-tool-result" in done.stdout and "old.json" in done.stdout


@pytest.mark.skipif(IS_WINDOWS, reason="needs bash")
def test_the_actions_script_passes_its_inputs_on_as_text(repo, tmp_path_factory):
    runner = tmp_path_factory.mktemp("runner")
    program = runner / "convdoctor" / "bin" / "convdoctor"
    program.parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m convdoctor "$@"\n')
    program.chmod(0o755)
    repo.write("my $(folder)/old.json", request(*open_call("c1")))
    repo.write("skipped/not this one.json", '{"messages": [{"role": "user",')
    inputs = {
        "PATHS": "good.json\nmy $(folder)\nskipped\n",
        "FORMAT": "github",
        "OUTPUT": "",
        "BASELINE": "",
        "ARGS": "--strict --exclude 'not this*'",
    }
    script = yaml.safe_load((ROOT / "action.yml").read_text(encoding="utf-8"))["runs"]["steps"][-1]["run"]
    environment = {**os.environ, **inputs, "RUNNER_TEMP": str(runner), "PYTHONPATH": PYTHONPATH}
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=repo.folder, env=environment, capture_output=True
    )
    assert done.returncode == 1 and done.stdout.startswith(b"::error file=my $(folder)/old.json")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_accepts_the_action_and_the_workflows(repo):
    shutil.copy(ROOT / "action.yml", repo.folder)
    shutil.copytree(ROOT / ".github", repo.folder / ".github")
    steps = [{"uses": "./", "with": {"paths": "exports", "baseline": "known.json"}}]
    workflow = {"on": "push", "jobs": {"scan": {"runs-on": "ubuntu-latest", "steps": steps}}}
    repo.write(".github/workflows/user.yml", workflow)
    done = subprocess.run(["actionlint"], cwd=repo.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus")
def test_prometheus_accepts_the_alerts():
    assert subprocess.run(["promtool", "check", "rules", ROOT / "examples/service/alerts.yml"]).returncode == 0


def test_the_service_examples_name_the_same_upstreams():
    folder = ROOT / "examples" / "service"
    upstreams = plistlib.loads((folder / "convdoctor-proxy.plist").read_bytes())["EnvironmentVariables"]
    pod = yaml.safe_load((folder / "sidecar.yaml").read_text(encoding="utf-8"))["spec"]["template"]["spec"]
    assert {"name": "CONVDOCTOR_UPSTREAM", "value": upstreams["CONVDOCTOR_UPSTREAM"]} in pod["initContainers"][0]["env"]


def test_a_fault_that_was_fixed_does_not_hide_a_new_one_that_is_alike(repo):
    repo.write("old.jsonl", json.dumps(request(*open_call("c1"))))
    repo.scan("--write-baseline", "known.json")
    other = request(HELLO[1], {"role": "user", "content": "Another matter"}, *open_call("c1"))
    repo.write("old.jsonl", "\n".join(map(json.dumps, [request(), other])))
    assert repo.scan("--baseline", "known.json").returncode == 1


@pytest.mark.parametrize("format", ["text", "json", "sarif", "junit", "github"])
def test_a_report_is_written_again_over_the_last(repo, format):
    repo.write("sub/old.json", request(*open_call("c1")))
    assert [repo.scan("--format", format, "--output", "report.json").returncode for _ in range(2)] == [1, 1]


def test_annotations_name_the_path_in_the_repository(repo):
    repo.write("sub/old.json", request(*open_call("c1")))
    assert "file=sub/old.json" in convdoctor("scan", ".", "--format", "github", cwd=repo.folder / "sub").stdout
    assert repo.scan("--exclude", str(repo.folder / "sub")).returncode == 0


def test_a_merge_conflict_is_not_passed_over(repo):
    repo.write("merged.json", f"<<<<<<< HEAD\n{json.dumps(request(), indent=1)}\n=======\n>>>>>>> other\n")
    assert repo.scan().returncode == 2


def test_a_merge_conflict_inside_a_file_is_not_passed_over(repo):
    repo.write(
        "other.json",
        '{\n<<<<<<< HEAD\n"model": "a",\n=======\n"model": "b",\n>>>>>>> x\n"messages": [{"role": "user"}]}',
    )
    done = repo.scan()
    assert done.returncode == 2 and "merge conflict" in done.stderr


def known_files(repo):
    return [each["file"] for each in json.loads((repo.folder / "known.json").read_text())["findings"]]


def test_a_baseline_names_what_is_fixed_and_keeps_what_was_not_scanned(repo):
    for name in ("a.json", "b.json", "c.json"):
        repo.write(name, request(*open_call("c1")))
    assert "Wrote known.json: 3 findings" in repo.scan("--write-baseline", "known.json").stderr
    assert "no longer finds" not in repo.scan("a.json", "--baseline", "known.json").stderr
    repo.write("a.json", request())
    (repo.folder / "b.json").unlink()
    done = repo.scan("--baseline", "known.json")
    assert done.returncode == 0 and "2 findings that the scan no longer finds, in a.json, b.json" in done.stderr
    assert "(0 added, 1 removed)" in repo.scan("a.json", "--write-baseline", "known.json").stderr
    assert known_files(repo) == ["b.json", "c.json"]


def test_a_baseline_is_not_written_if_a_store_cannot_be_read(repo):
    repo.write("old.json", request(*open_call("c1")))
    repo.scan("--write-baseline", "known.json")
    repo.write("old.json", '{"messages": [{"role": "user",')
    assert repo.scan("--write-baseline", "known.json").returncode == 2
    assert known_files(repo) == ["old.json"]


def test_the_suggested_repair_leaves_the_baselines_faults_alone(repo):
    repo.write("old.json", request(*open_call("c1")))
    repo.scan("--write-baseline", "known.json")
    repo.write("new.json", request(*open_call("c2")))
    assert repo.scan("--baseline", "known.json").stdout.splitlines()[-1].endswith("repair --backup new.json")


@pytest.mark.parametrize("format", ["json", "sarif", "junit", "github"])
def test_an_emptied_file_is_named_in_every_format(repo, format):
    repo.write("emptied.json", "")
    repo.write("tsconfig.json", '{ // Strict\n"strict": true, }')
    assert repo.scan("--format", format).stderr.count(".json") == 1


@pytest.mark.parametrize("pattern", ["/sub/old.json", "other.json,old.json"])
def test_patterns_may_be_anchored_or_listed(repo, pattern):
    repo.write("sub/old.json", request(*open_call("c1")))
    assert repo.scan("--exclude", pattern).returncode == 0


def test_undo_with_only_a_backup_folder_takes_no_run_from_elsewhere(repo):
    repo.write("old.json", request(*open_call("c1")))
    assert convdoctor("repair", "old.json", cwd=repo.folder).returncode == 0
    (repo.folder / "backups").mkdir()
    assert convdoctor("undo", "--backup-dir", "backups", cwd=repo.folder).returncode == 2


def test_a_pattern_is_a_folder_scan_of_what_matches(repo):
    for name in ("exports/new.json", "exports/a/b/deep.json", "exports/rejected.json", "exports/other.jsonl"):
        repo.write(name, request(*open_call("c1")))
    repo.write("exports/settings.json", {"colour": "red"})
    report = json.loads(repo.scan("exports/**/*.json", "--exclude", "rejected.json", "--format", "json").stdout)
    assert sorted(os.path.basename(each["store"]) for each in report["conversations"]) == ["deep.json", "new.json"]
    assert "*" not in repo.scan("exports/**/*.json").stdout  # The commands that it suggests name the files.
    assert repo.scan("exports/*.yaml").returncode == 2


@pytest.mark.parametrize("format", ["text", "json", "sarif", "junit", "github"])
def test_an_emptied_file_is_a_warning_in_every_format(repo, format):
    repo.write("emptied.json", "")
    done = repo.scan("--format", format)
    assert done.returncode == 0 and "emptied.json" in done.stdout
    assert repo.scan("--format", format, "--strict").returncode == 1


@pytest.mark.parametrize("format", ["json", "sarif", "junit", "github"])
def test_output_replaces_a_committed_report_and_no_other_file_of_the_project(repo, format):
    repo.write("bad.json", request(*open_call("c1")))
    repo.write("package.json", {"name": "shop"})
    repo.write("README.md", "# Shop")
    assert repo.scan("bad.json", "--format", format, "--output", "report").returncode == 1
    repo.git("add", "README.md", "report")
    assert repo.scan("bad.json", "--format", format, "--output", "report").returncode == 1
    for name in ("package.json", "README.md"):
        assert repo.scan("bad.json", "--format", format, "--output", name).returncode == 2
        assert "shop" in (repo.folder / name).read_text().lower()
