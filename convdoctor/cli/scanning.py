"""What `convdoctor scan` does once its options are parsed."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO, Literal

from convdoctor.checking.scan import scan_stores
from convdoctor.cli.causes import cause_lines
from convdoctor.model.findings import Report
from convdoctor.options import Options
from convdoctor.output.lines import print_lines
from convdoctor.output.progress import progress_bar
from convdoctor.output.scan import ScanText
from convdoctor.output.text import NOT_ALL_READ, failure_lines
from convdoctor.repairing.offers import Rehearsal
from convdoctor.rules import all_rules
from convdoctor.rules.provider_errors import read_error
from convdoctor.stores.addresses import shown
from convdoctor.stores.view import View
from convdoctor.support.parallel import usable_cores
from convdoctor.support.phrases import count, listed

Format = Literal["text", "json", "sarif", "junit", "github"]


@dataclass(eq=False, repr=False)
class ScanCommand:
    """Each field is the command's option of that name."""

    names: list[str]
    options: Options = field(default_factory=Options)
    flags: list[str] = field(default_factory=list)
    """`options` as words, for a command that the user is told to run next."""
    format: Format = "text"
    strict: bool = False
    show_all: bool = False
    prompts: bool = False
    no_cache: bool = False
    output: str | None = None
    exit_zero: bool = False
    baseline: str | None = None
    write_baseline: str | None = None

    def run(self) -> int:
        """Return the exit status."""
        baseline = self.write_baseline or self.baseline
        options = replace(self.options, fingerprints=bool(baseline) or self.format in ("json", "sarif"))
        if self.output or self.write_baseline:
            from convdoctor.cli.saving import check_destinations

            check_destinations(self.output, self.write_baseline)
        view = View()
        with progress_bar("Scanning") as progress:
            report = scan_stores(
                self.names,
                options,
                progress,
                usable_cores(),
                self.prompts,
                view,
                use_cache=not self.no_cache,
                may_stop_early=not (self.show_all or baseline),
            )
        if baseline:
            _apply_baseline(report, baseline, is_new=bool(self.write_baseline))
        with _destination(self.output, report) as file:
            if self.format == "text":
                self._print_text(report, Rehearsal(view, options), file)
            else:
                file.write(_for_programs(report, self.format, self.strict, self.prompts))
        self._print_remarks(report)
        status = report.exit_status(self.strict)
        return 0 if self.exit_zero and status == 1 else status

    def _print_text(self, report: Report, rehearsal: Rehearsal, file: IO[str]) -> None:
        is_seen, error = file.isatty(), self.options.error
        text = ScanText(
            report,
            list(map(shown, self.names)),
            self.flags,
            rehearsal,
            cause_lines,
            error,
            brief=is_seen and not self.show_all,
            prompts=is_seen or self.prompts,
            is_about_history=not error or read_error(error).history is not False,
        )
        print_lines(text.lines(), file)

    def _print_remarks(self, report: Report) -> None:
        if report.passed_over and report.conversations and self.names and self.format not in ("text", "json"):
            print(f"{count(report.passed_over, 'other file')} passed over.", file=sys.stderr)
        if report.not_read and self.format != "text":
            print(NOT_ALL_READ, file=sys.stderr)
        if report.git_ignored:
            ignored = listed(report.git_ignored, 5)
            print_lines([[f"Left out because git ignores them: {ignored}. Name one to check it."]], sys.stderr)
        print_lines((line for failure in report.failures for line in failure_lines(failure)), sys.stderr)
        if report.wedged or report.failures:
            _mention_unfinished_runs()


def _apply_baseline(report: Report, name: str, is_new: bool) -> None:
    from convdoctor.checking.baseline import baseline_text, leave_out_known, read_baseline
    from convdoctor.cli.saving import save

    if is_new:
        save(name, baseline_text(report))
    leave_out_known(report, read_baseline(name))


@contextmanager
def _destination(output: str | None, report: Report) -> Iterator[IO[str]]:
    if output is None or output == "-":
        yield sys.stdout
        return
    from convdoctor.cli.saving import save

    text = io.StringIO()
    yield text
    save(output, text.getvalue())
    tallies = ", ".join(count(report.count(severity), severity) for severity in ("error", "warning"))
    print_lines([[f"Wrote {output}: {tallies}."]], sys.stderr)


def _mention_unfinished_runs() -> None:
    from convdoctor.journal.history import History

    for run in History().unfinished():
        print(f"Run {run.id} is unfinished. If it was stopped, the next repair clears it up.", file=sys.stderr)


def _for_programs(report: Report, format: Format, strict: bool, prompts: bool) -> str:
    if format == "json":
        from convdoctor.output.json_format import scan_json

        return scan_json(report, prompts)
    from convdoctor.output import ci_formats

    if format == "sarif":
        return ci_formats.sarif(
            report, {rule.name: ci_formats.Help(rule.summary, rule.explanation, rule.cure) for rule in all_rules()}
        )
    return ci_formats.junit(report, strict) if format == "junit" else ci_formats.github(report)
