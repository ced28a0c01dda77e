"""Admission: the Flask app, the review envelope, the patch, sidecar injection and TLS serving."""
