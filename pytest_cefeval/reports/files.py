"""The files that are kept beside an experiment's `meta.json`."""

from pytest_cefeval.experiments.comparison import Comparison
from pytest_cefeval.experiments.results import Results
from pytest_cefeval.reports.html.pages import experiment_page
from pytest_cefeval.reports.junit import render_junit
from pytest_cefeval.reports.markdown import render_markdown
from pytest_cefeval.reports.rows import dataset_csv, suite_files


def render_reports(
    results: Results, baseline: Results | None, comparison: Comparison | None
) -> dict[str, bytes]:
    # First, since making it takes the most memory.
    page = experiment_page(results, baseline, comparison)
    junit = render_junit(results)
    rows = suite_files(results) if results.is_suite else {"results.csv": dataset_csv(results)}
    return {
        "junit.xml": junit,
        "report.html": page,
        "report.md": render_markdown(results, comparison),
        **rows,
    }
