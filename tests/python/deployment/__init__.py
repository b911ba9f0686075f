"""Starts what deploy/ describes, without a container engine, Kubernetes or systemd."""
