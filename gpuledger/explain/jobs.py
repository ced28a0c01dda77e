"""The jobs in a set of manifests, and what each will ask for. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpuledger.explain.findings import ExplainedJob, FileObject, Remark
from gpuledger.explain.reasons import Weight
from gpuledger.explain.tally import Tally
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.jobs import Job
from gpuledger.workloads.kinds import KnownObjects
from gpuledger.workloads.manifests import Document, Manifest, ManifestError
from gpuledger.workloads.objects import text


@dataclass
class Explanation:
    jobs: list[tuple[str, Job]] = field(default_factory=list)  # with the file that each is from
    notes: list[str] = field(default_factory=list)
    errors: list[ManifestError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    explained: list[tuple[str, ExplainedJob]] = field(default_factory=list)  # the jobs, with what their totals lack


def caveats(job: Job) -> Iterator[str]:
    if not job.roles:
        yield "it has no pod template, so it makes no pods of its own"
    if job.declared.caveat:
        yield job.declared.caveat
    if job.runs_in_steps and job.devices:
        yield "the total is that of its largest step; steps that run side by side add up"
    for role in job.roles:
        if role.request is None:
            yield role.doubt or f"the pod spec{f' of {role.name}' if role.name else ''} is not in the input"
            continue
        yield from role.request.warnings
        for claim in role.request.claims.values():
            if claim.requests is None:
                yield f"the claim{' template' if claim.from_template else ''} {claim.source} is not in the input"
            elif any(request.devices is None for request in claim.requests):
                yield f"{claim.source} asks for all of a node's GPUs, however many that is"


def _why_no_job(documents: Sequence[Document]) -> str:
    if kinds := list(dict.fromkeys(filter(None, (text(document.obj, "kind") for document in documents)))):
        return f"only {', '.join(kinds[:8])}"
    return "it is not a Kubernetes object (no kind)" if documents else "there is no object in it"


def _outcomes(
    manifests: Sequence[Manifest], given: Tally
) -> Iterator[tuple[FileObject, ExplainedJob | ManifestError | None]]:
    for manifest in manifests:
        # Two files can define one name differently. A job's own file wins.
        lookup = KnownObjects((document.obj for document in manifest.documents), otherwise=given.everything)
        for source in (FileObject(manifest, document) for document in manifest.documents):
            try:
                yield source, given.job(source, lookup)
            except ManifestError as error:
                yield source, error


def explain(manifests: Sequence[Manifest], conventions: Conventions) -> Explanation:
    result, given = Explanation(), Tally(manifests, conventions)
    findings: list[Remark] = []
    with_jobs = set()
    for source, outcome in list(_outcomes(manifests, given)):
        outcome = outcome or given.unread_job(source)
        if isinstance(outcome, ManifestError):
            result.errors.append(outcome)
        own = outcome.findings if isinstance(outcome, ExplainedJob) else [] if outcome else given.left_over(source)
        findings += sorted([*source.duplicates(), *own], key=lambda each: (each.file, each.line))
        if isinstance(outcome, ExplainedJob):
            result.explained.append((source.manifest.name, outcome))
        if outcome is not None:
            with_jobs.add(source.manifest.name)
    for each in dict.fromkeys(findings):
        if each.weight is Weight.MISTAKE:
            result.errors.append(ManifestError(each.file, each.line, each.text))
        else:
            result.warnings.append(f"{each.file}:{each.line}: {each.text}")
    result.jobs = [(file, each.job) for file, each in result.explained]
    result.notes = [
        f"{each.name} holds no job: {_why_no_job(each.documents)}" for each in manifests if each.name not in with_jobs
    ]
    return result
