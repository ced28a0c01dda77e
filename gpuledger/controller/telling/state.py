"""What a GPUUsage keeps of findings and notices. Pure."""

from gpuledger.controller.model import Model, Moment


class OpenFinding(Model):
    id: str
    """The same as in `gpuledger audit`."""
    rule: str
    severity: str
    evidence: str
    fix: str
    since: Moment


class Notice(Model):
    id: str
