"""What a GPUUsage keeps of reclaiming. Pure."""

from gpuledger.controller.model import Model, Moment


class Reclaim(Model):
    acted_at: Moment | None = None
    """When the job was last stopped."""
