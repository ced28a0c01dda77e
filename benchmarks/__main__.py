"""Runs the benchmarks named as arguments, or all, and prints the table of docs/performance.md."""

import sys
import tempfile
from pathlib import Path

from benchmarks import admission, archive, audit, burst, commands, controller, exporter, quiet, reader, report

# `top_job` is last, since it leaves 10,000 pods behind.
ALL = (
    *(admission.throughput, admission.large_caches, admission.listing_again, admission.wide_pods, admission.advice),
    *(burst.new_jobs, reader.cost, reader.churn),
    *(report.month, exporter.exporter_week, exporter.exporter_rounds, archive.archived_month, audit.audit_day),
    *(commands.help_text, commands.explain_pods, commands.top_job),
)
ALONE = (controller.controller_rounds, quiet.quiet_lists)  # each needs a cluster of its own
BY_NAME = {benchmark.__name__: benchmark for benchmark in (*ALL, *ALONE)}

if unknown := set(sys.argv[1:]) - BY_NAME.keys():
    sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(BY_NAME)}")
print("| Work | Figures | Result | Target | Holds |\n|---|---|---|---|---|")
for name in sys.argv[1:] or [benchmark.__name__ for benchmark in ALL]:
    with tempfile.TemporaryDirectory() as folder:
        for result in BY_NAME[name](Path(folder)):
            print(result, flush=True)
