"""Every mention of GPUs, less those that a total rests on. Each of the rest gets its reason. Pure."""

from collections import defaultdict
from collections.abc import Sequence

from gpuledger.explain import reasons, shape
from gpuledger.explain.counted import RecordingLookup, RoleReading, claims_no_gpu
from gpuledger.explain.findings import ExplainedJob, FileObject, Remark
from gpuledger.explain.mentions import Mention, is_parameter, mentions
from gpuledger.explain.other_kinds import kind_by_shape, other_kind
from gpuledger.explain.reasons import Weight, WhyNot
from gpuledger.explain.spelling import misspelt_kind
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks.declaration import JobKind, Template
from gpuledger.workloads.jobs import Job, describe_as, describe_job, job_kind_of, templates_of
from gpuledger.workloads.kinds import POD, KnownObjects, Lookup
from gpuledger.workloads.manifests import Manifest, ManifestError
from gpuledger.workloads.nodes import NO_NODES
from gpuledger.workloads.objects import Meta, mapping, mappings, text
from gpuledger.workloads.quantity import InvalidObjectError
from gpuledger.workloads.sharing import looks_like_gpu


class Tally:
    """All the objects. A claim or a runtime is judged after the jobs, when it is known which of them name it."""

    def __init__(self, manifests: Sequence[Manifest], conventions: Conventions) -> None:
        self._conventions = conventions
        self.sources = {
            id(each.obj): FileObject(manifest, each) for manifest in manifests for each in manifest.documents
        }
        self.everything = KnownObjects(source.obj for source in self.sources.values())
        self._mentions = {
            key: [
                each
                for each in mentions(source.obj, conventions)
                if not claims_no_gpu(each, source.obj, self.everything)
            ]
            for key, source in self.sources.items()
        }
        self._counted: set[int] = set()  # the mentions, by `id`
        self._named: set[int] = set()  # the objects

    def job(self, source: FileObject, known: Lookup) -> ExplainedJob | None:
        """Raises ManifestError for a job that cannot be read at all."""
        obj, found = source.obj, self._mentions[id(source.obj)]
        if slip := misspelt_kind(obj):
            lost = [source.uncounted(each, WhyNot("", Weight.MISTAKE)) for each in found[:3]]
            also = ", ".join(f"{each.resource} on line {each.line}" for each in lost)
            raise ManifestError(
                source.manifest.name, source.document.line, slip + f" (not counted: {also})" * bool(also)
            )
        kind = job_kind_of(obj) or other_kind(obj)
        has_claims = bool(mappings(obj, "spec", "template", "spec", "resourceClaims"))
        if kind is None and (found or has_claims) and not reasons.is_template(text(obj, "kind")):
            kind = kind_by_shape(obj)
        if kind is None and not POD.is_of(obj):
            return None
        lookup = RecordingLookup(known)
        job, templates = self._describe(source, kind, lookup)
        named = [each for each in lookup.found.values() if reasons.is_template(text(each, "kind"))]
        readings = [
            RoleReading(each, role.request, named, self._conventions)
            for each, role in zip(templates, job.roles, strict=True)
        ]
        result = ExplainedJob(job, doubts=[role.doubt for role in job.roles if role.doubt])
        result.partial_roles = {position for position, role in enumerate(job.roles) if role.doubt}
        self._subtract(result, source, readings, is_own=True)
        for each in named:
            self._named.add(id(each))
            self._subtract(result, self.sources[id(each)], readings, is_own=False)
        faults = [
            fault for each in templates for fault in shape.request_faults(mapping(each.pod, "spec"), self._conventions)
        ]
        if kind is None or kind.api:
            faults += shape.count_faults(obj, found)
        result.findings = sorted(
            {*result.findings, *(source.at(*fault) for fault in faults)}, key=lambda each: each[:3]
        )
        return result

    def _describe(
        self, source: FileObject, kind: JobKind | None, lookup: RecordingLookup
    ) -> tuple[Job, list[Template]]:
        (obj, line), file, name = source.document, source.manifest.name, text(source.obj, "kind")
        try:
            arguments = (obj, lookup, NO_NODES, self._conventions)
            job = describe_as(kind, *arguments) if kind else describe_job(*arguments)
            if kind is None or kind.api:
                shape.check_shape(obj, self._conventions)
        except InvalidObjectError as error:
            raise self._located(error, source, lookup) from error
        if job is None or not job.name:
            raise ManifestError(file, line, f"the {name} has no metadata.name")
        if kind and not mapping(obj, "spec"):
            raise ManifestError(file, line, f"the {name} has no spec; is the file cut short?")
        return job, templates_of(kind, obj, lookup) if kind else [Template("", 1, obj)]

    def _located(self, error: InvalidObjectError, source: FileObject, lookup: RecordingLookup) -> ManifestError:
        cause = f"{error}{'; fill in the template first' if is_parameter(error.value) else ''}"
        for each in (source, *(self.sources[key] for key in lookup.found)):
            if line := each.document.line_of(error.key, error.value):
                return ManifestError(each.manifest.name, line, cause)
        return ManifestError(source.manifest.name, source.document.line, cause)

    def _subtract(
        self, result: ExplainedJob, source: FileObject, readings: Sequence[RoleReading], is_own: bool
    ) -> None:
        found, roles = self._mentions[id(source.obj)], result.job.roles
        touching = defaultdict(list)
        for position, reading in enumerate(readings):
            for key in reading.touched:
                touching[key].append(position)
        without_gpus = {position for position, role in enumerate(roles) if not role.devices_each}
        for mention in found:
            within = touching[id(mention.key)]
            takers = [roles[position] for position in within if readings[position].has_counted(mention)]
            if takers:
                self._counted.add(id(mention))
                if any(role.replicas for role in takers) or not is_own:
                    continue
                reason = WhyNot(f"{takers[0].name or 'it'} has 0 replicas", Weight.HARMLESS)
            elif is_own and not within and result.job.read_as and not result.job.read_as.api:
                reason = reasons.elsewhere(mention, source.obj)
            elif is_own:
                reason = reasons.in_job(mention, source.obj, bool(within), self._conventions)
            elif (reason := reasons.in_support(mention, source.obj, self._conventions)).weight is Weight.HARMLESS:
                continue  # another job may count it
            result.findings.append(self._finding(source, mention, reason))
            if reason.weight is not Weight.HARMLESS:
                result.partial_roles |= set(within) or without_gpus
        if not is_own:
            result.findings += [source.at(*fault) for fault in shape.count_faults(source.obj, found)]

    def _finding(self, source: FileObject, mention: Mention, reason: WhyNot) -> Remark:
        if mention.overwritten_by is not None and source.has_lost_an_object:
            reason = WhyNot("the next object overwrites this one; is a `---` missing?", Weight.MISTAKE)
        return source.uncounted(mention, reason)

    def left_over(self, source: FileObject) -> list[Remark]:
        """For an object that is not read as a job."""
        obj, found = source.obj, self._mentions[id(source.obj)]
        is_named = id(obj) in self._named
        return [
            self._finding(
                source,
                each,
                reasons.in_support(each, obj, self._conventions) if is_named else reasons.elsewhere(each, obj),
            )
            for each in found
            if id(each) not in self._counted and (is_named or not each.is_device_class or looks_like_gpu(each.name))
        ]

    def unread_job(self, source: FileObject) -> ExplainedJob | None:
        """An object of a kind that we do not read has a row if it asks for GPUs, though its pods are not known."""
        kind, meta = text(source.obj, "kind"), Meta.of(source.obj)
        found = self._mentions[id(source.obj)]
        is_asked = any(
            not each.is_in_text and not each.is_device_class and each.overwritten_by is None for each in found
        )
        if not is_asked or not kind or reasons.is_template(kind):
            return None
        return ExplainedJob(Job(kind, meta.display_name, meta, "", "", "", "", "", []), self.left_over(source))
