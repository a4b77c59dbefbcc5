"""The option --no-skips, for a job whose purpose is to run the tests that need a real host."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would be skipped.")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _failed_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _failed_if_skipped((yield), collector.config)


def _failed_if_skipped(report, config):
    is_expected_failure = hasattr(report, "wasxfail")
    if config.getoption("--no-skips") and report.skipped and not is_expected_failure:
        _, _, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"{reason} (with --no-skips, a skip is a failure)"
    return report
