"""`gpuledger explain`."""

from collections.abc import Iterator, Sequence

from gpuledger.cli.flags import ConventionFlags
from gpuledger.cli.render import formatting, output
from gpuledger.cli.render.output import Block, Page, Paragraph
from gpuledger.cli.render.table import Cell, Column, Table, name, number
from gpuledger.explain.files import read_manifests
from gpuledger.explain.findings import ExplainedJob
from gpuledger.explain.jobs import caveats, explain
from gpuledger.workloads.annotations import demand_json, format_number
from gpuledger.workloads.jobs import Role
from gpuledger.workloads.manifests import Manifest, ManifestError

_CSV_COLUMNS = (
    "file",
    "namespace",
    "name",
    "kind",
    "scheduler",
    "queue",
    "user",
    "requestGPUs",
    "countedGPUs",
    "problems",
)


def _role_data(role: Role, is_partial: bool) -> dict[str, object]:
    demand = demand_json(role.request.demand) if role.request and not is_partial else {}
    demand.pop("count", None)
    if "replicas" in demand:
        demand["replicasPerCard"] = demand.pop("replicas")
    return {"name": role.name, "replicas": role.replicas, "gpus": None if is_partial else role.devices_each, **demand}


def _notes(file: str, explained: ExplainedJob) -> list[str]:
    job, findings = explained.job, explained.findings
    places = (f"line {each.line}" if each.file == file else f"{each.file}:{each.line}" for each in findings)
    found = (f"{place}: {each.summary}" for place, each in zip(places, findings, strict=True))
    return list(dict.fromkeys([*(caveats(job) if job.roles or not findings else ()), *explained.doubts, *found]))


def _job_data(file: str, explained: ExplainedJob, namespace: str) -> dict[str, object]:
    job = explained.job
    return {
        "name": job.name,
        "namespace": job.meta.namespace or namespace,
        "kind": job.kind,
        "scheduler": job.scheduler,
        "queue": job.queue,
        "user": job.user,
        "requestGPUs": explained.devices,
        "roles": [_role_data(role, position in explained.partial_roles) for position, role in enumerate(job.roles)],
        "notes": _notes(file, explained),
        "file": file,
        "countedGPUs": job.known_devices,
        "uncounted": [
            {"resource": each.resource, "file": each.file, "line": each.line, "path": each.path, "reason": each.cause}
            for each in explained.findings
            if each.resource
        ],
    }


def _how(role: Role) -> str:
    if role.request is None or not role.request.asks:
        return ""
    demand = role.request.demand
    sources = ", ".join(
        dict.fromkeys(f"claim {ask.claim.source}" if ask.claim else ask.source for ask in role.request.asks)
    )
    sharings = dict.fromkeys(ask.sharing for each in role.request.containers for ask in each.asks if ask.sharing)
    details = [
        demand.mig_profile,
        *sharings,
        f"{format_number(demand.share)} of a card" if demand.share and demand.share % 1 else "",
    ]
    return f"{sources} ({described})" if (described := ", ".join(filter(None, details))) else sources


def _total(explained: ExplainedJob) -> str:
    if explained.devices is not None:
        return f"{explained.devices} GPU(s)"
    return f"not known; {counted} GPU(s) counted" if (counted := explained.job.known_devices) else "not known"


def _blocks(jobs: Sequence[tuple[str, ExplainedJob]], namespace: str, name_files: bool) -> Iterator[Block]:
    for position, (file, explained) in enumerate(jobs):
        job = explained.job
        yield from [""] * bool(position)
        title = Cell(f"{job.kind} {job.meta.namespace or namespace}/{job.name}", "bold")
        yield [title, Cell(f"  ({file})" if name_files else "", "dim")]
        if job.scheduler:
            yield f"  scheduler {job.scheduler}, " + (f"queue {job.queue}" if job.queue else "no queue named")
        table = Table([name("  ROLE"), number("REPLICAS"), number("GPUS EACH"), Column("ASKED AS", can_shrink=True)])
        for place, role in enumerate(job.roles):
            each = formatting.count(None if place in explained.partial_roles else role.devices_each)
            table.add(f"  {role.name or '-'}", str(role.replicas), each, _how(role))
        yield from [table] * bool(job.roles)
        yield f"  Total: {_total(explained)}"
        yield from (Paragraph(f"Note: {note}", "yellow", "  ") for note in _notes(file, explained))


def run(files: Sequence[str], namespace: str, names: ConventionFlags, form: str, strict: bool = False) -> int:
    read = list(read_manifests(files))
    result = explain([each for each in read if isinstance(each, Manifest)], names.conventions())
    jobs = result.explained

    def data() -> list[dict[str, object]]:
        return [_job_data(file, job, namespace) for file, job in jobs]

    def csv_rows() -> list[dict[str, object]]:
        return [row | {"problems": len(job.findings)} for row, (_, job) in zip(data(), jobs, strict=True)]

    errors = [*(each for each in read if isinstance(each, ManifestError)), *result.errors]
    if jobs or not errors:
        output.show(
            Page(lambda: _blocks(jobs, namespace, len(read) > 1), data, _CSV_COLUMNS, csv_rows, result.notes), form
        )
    for warning in result.warnings:
        output.note(f"warning: {warning}")
    for error in errors:
        output.fail(error)
    is_doubtful = result.warnings or any(job.devices is None for _, job in jobs)
    return 1 if errors or (strict and is_doubtful) else 0
