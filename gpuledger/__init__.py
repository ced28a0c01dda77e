"""Which job requested, held and used each GPU of a Kubernetes cluster."""

__version__ = "0.1.0"
