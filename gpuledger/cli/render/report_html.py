"""The report as one page. Its charts are plain boxes with inline styles: mail clients drop scripts, SVG and sheets."""

from collections.abc import Sequence
from datetime import datetime
from importlib.resources import files

import jinja2

from gpuledger.cli.render import advice, charts
from gpuledger.cli.render.table import printable
from gpuledger.report.efficiency import ProfiledJob
from gpuledger.report.fit import Fit
from gpuledger.report.rows import Report
from gpuledger.report.summary import Summary


def _amount(value: float | None, digits: int = 1) -> str:
    return "n/a" if value is None else f"{round(value, digits) + 0.0:,.{digits}f}"


def _harmless(value: object) -> object:
    """Escaping leaves control characters alone, and one of them can reverse the figures beside a name."""
    return value if hasattr(value, "__html__") else printable(str(value))


def render_html(
    report: Report, fits: Sequence[Fit] | None, summary: Summary | None = None, profiled: Sequence[ProfiledJob] = ()
) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_harmless
    )
    environment.filters |= {
        "amount": _amount,
        "moment": lambda moment: datetime.fromtimestamp(moment).astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        "percent_of": lambda part, whole: f"{100 * max(part or 0, 0) / whole if whole else 0:.1f}%",
    }
    page = environment.from_string(files(__package__).joinpath("report.html").read_text())
    text = page.render(report=report, fits=fits, summary=summary, profiled=profiled, advice=advice, charts=charts)
    return text.encode("ascii", "xmlcharrefreplace").decode()
