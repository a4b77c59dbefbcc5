"""What `convdoctor scan` does once its options are parsed."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO, Literal

from convdoctor.checking.scan import scan_stores
from convdoctor.cli.causes import cause_lines
from convdoctor.errors import NOTHING_WRITTEN, UsageError
from convdoctor.model.findings import Report
from convdoctor.options import Options
from convdoctor.output.lines import print_lines
from convdoctor.output.progress import progress_bar
from convdoctor.output.scan import ScanText
from convdoctor.output.text import NOT_ALL_READ, failure_lines, nearly_empty_line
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
        if self.baseline and self.write_baseline:
            raise UsageError("--write-baseline", "would accept every new finding, so it cannot go with --baseline")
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
            self._apply_baseline(report, baseline)
        with _destination(self.output, report) as file:
            if self.format == "text":
                self._print_text(report, Rehearsal(view, options), file)
            else:
                file.write(_for_programs(report, self.format, self.strict, self.prompts))
        self._print_remarks(report)
        status = report.exit_status(self.strict)
        return 0 if self.exit_zero and status == 1 else status

    def _apply_baseline(self, report: Report, name: str) -> None:
        from convdoctor.checking import baseline
        from convdoctor.cli.saving import save

        if self.write_baseline and report.failures:
            _remark(f"{name} was not written, because it would lack the findings of the stores that were not checked.")
            return
        known = baseline.read(name) if self.baseline or baseline.is_baseline(name) else []
        if self.write_baseline:
            old = {each.fingerprint for each in known}
            known = baseline.updated(known, report, self.options, self.names)
            new = {each.fingerprint for each in known}
            save(name, baseline.as_text(known))
            _remark(f"Wrote {name}: {count(len(new), 'finding')} ({len(new - old)} added, {len(old - new)} removed).")
        elif fixed := baseline.no_longer_found(known, report, self.options, self.names):
            files = listed(list(dict.fromkeys(each.file for each in fixed)), 5)
            _remark(f"{name} has {count(len(fixed), 'finding')} that the scan no longer finds, in {files}.")
            _remark("Run --write-baseline again, so that those faults cannot come back unnoticed.")
        baseline.leave_out_known(report, known)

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
            has_left_out_findings=bool(report.in_baseline or self.options.select or self.options.ignore),
            is_about_history=not error or read_error(error).history is not False,
        )
        print_lines(text.lines(), file)

    def _print_remarks(self, report: Report) -> None:
        if report.passed_over and report.conversations and self.names and self.format not in ("text", "json"):
            print(f"{count(report.passed_over, 'other file')} passed over.", file=sys.stderr)
        if report.nearly_empty and self.format != "text":
            print_lines([nearly_empty_line(report.nearly_empty)], sys.stderr)
        if report.not_read and self.format != "text":
            print(NOT_ALL_READ, file=sys.stderr)
        if report.git_ignored:
            ignored = listed(report.git_ignored, 5)
            _remark(f"Left out because git ignores them: {ignored}. Name one to check it.")
        print_lines((line for failure in report.failures for line in failure_lines(failure)), sys.stderr)
        if report.wedged or report.failures:
            _mention_unfinished_runs()


def _remark(text: str) -> None:
    print_lines([[text]], sys.stderr)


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
    _remark(f"Wrote {output}: {tallies}.")
    for failure in report.failures:
        failure.written = failure.written.replace(NOTHING_WRITTEN, "No store was changed.")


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
