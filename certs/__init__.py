"""The webhook's CA and serving certificate: issue them, keep them in a Secret, rotate them, publish the caBundle."""
