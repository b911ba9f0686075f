"""Reads the Dockerfile, the Compose file, the chart and the units into containers."""

import configparser
import json
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import yaml

from deployment.containers import Container
from harness.cache import CHECKOUT

DEPLOY = CHECKOUT / "deploy"


def image() -> tuple[Container, list[str]]:
    """The Dockerfile's last stage with its ENTRYPOINT as the command, and its CMD."""
    stage = (DEPLOY / "Dockerfile").read_text().rsplit("\nFROM ", 1)[1].splitlines()
    said = dict(line.split(" ", 1) for line in stage[1:] if line[:1].isupper())
    container = Container(
        names=["linn"],
        command=json.loads(said["ENTRYPOINT"]),
        user=int(said["USER"].split(":")[0]),
        env=dict(pair.split("=") for pair in said["ENV"].split()),
        workdir=said["WORKDIR"],
    )
    return container, json.loads(said["CMD"])


def compose_services(compose: Path, project: Path) -> dict:
    command = [compose, "--project-directory", project, "config", "--format=json"]
    # Rendering needs no engine, and this one does not exist.
    env = {"DOCKER_HOST": f"unix://{project}/no-engine", "HOME": str(project)}
    rendered = subprocess.check_output(command, env=env, text=True)
    return json.loads(rendered.replace("$$", "$"))["services"]


def of_service(name: str, service: dict, base: Container) -> Iterator[Container]:
    """One container for each replica. `base` stands for the service's image."""
    binds = {v["target"]: Path(v["source"]) for v in service["volumes"] if v["type"] == "bind"}
    empty = [v["target"] for v in service["volumes"] if v["type"] == "volume"]
    check = service.get("healthcheck", {"test": []})["test"][1:]
    for replica in range(service.get("deploy", {}).get("replicas", 1)):
        yield replace(
            base,
            names=[f"{name}-{replica}", name],
            command=[*base.command, *(service.get("command") or [])],
            env={**base.env, **service["environment"]},
            read_only={**base.read_only, **binds},
            writable={**base.writable, **dict.fromkeys([*empty, *service.get("tmpfs", [])])},
            probes=[[part.replace("127.0.0.1", "{address}") for part in check]] if check else [],
        )


def of_chart(rendered: str, secrets: Mapping[str, Path], folder: Path) -> Iterator[Container]:
    """The pods. `secrets` has a folder for each Secret, with a file for each key."""
    documents = list(yaml.safe_load_all(rendered))
    (config,) = (each for each in documents if each["kind"] == "ConfigMap")
    for name, text in config["data"].items():
        (folder / name).write_text(text)
    for workload in (each for each in documents if each["kind"] in ("StatefulSet", "Deployment")):
        spec, name = workload["spec"], workload["metadata"]["name"]
        labels = spec["template"]["metadata"]["labels"].items()
        assert spec["selector"]["matchLabels"].items() <= labels
        services = [
            each["metadata"]["name"]
            for each in documents
            if each["kind"] == "Service" and each["spec"]["selector"].items() <= labels
        ]
        for replica in range(spec["replicas"]):
            names = [f"{name}-{replica}", *services]
            if spec.get("serviceName") in services:
                names.append(f"{name}-{replica}.{spec['serviceName']}")
            yield replace(_pod(spec["template"]["spec"], secrets, folder), names=names)


def _pod(pod: dict, secrets: Mapping[str, Path], config: Path) -> Container:
    base, (container,) = image()[0], pod["containers"]

    def value(source: dict) -> str:
        match source:
            case {"secretKeyRef": {"name": name, "key": key}}:
                return (secrets[name] / key).read_text()
            case {"resourceFieldRef": {"resource": "requests.cpu"}}:
                return str(container["resources"]["requests"]["cpu"])
            case {"fieldRef": {"fieldPath": "status.podIP"}}:
                return "{address}"
        raise NotImplementedError(source)

    env = {each["name"]: value(each["valueFrom"]) for each in container["env"]}
    arguments = container["args"]
    for name, text in env.items():
        arguments = [argument.replace(f"$({name})", text) for argument in arguments]
    volumes, read_only, writable = {each["name"]: each for each in pod["volumes"]}, {}, {}
    for mount in container["volumeMounts"]:
        volume = volumes[mount["name"]]
        if "emptyDir" in volume:
            writable[mount["mountPath"]] = None
        else:
            source = secrets[volume["secret"]["secretName"]] if "secret" in volume else config
            read_only[mount["mountPath"]] = source / mount.get("subPath", "")
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    gets = (container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness"))
    urls = (f"{get['scheme']}://{{address}}:{ports[get['port']]}{get['path']}" for get in gets)
    return replace(
        base,
        command=[*base.command, *arguments],
        user=pod["securityContext"]["runAsUser"],
        env={**base.env, **env},
        read_only=read_only,
        writable=writable,
        # The kubelet does not check certificates either.
        probes=[["curl", "--fail", "--insecure", "--max-time", "5", url] for url in urls],
    )


def of_unit(unit: str, name: str, etc: Path, state: Path) -> Container:
    """`etc` is /etc/linn, and `state` the folder that all machines share."""
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(DEPLOY / "systemd" / unit)
    service = parser["Service"]
    return Container(
        names=[name],
        command=shlex.split(service["ExecStart"]),
        user=etc.stat().st_uid,
        workdir=service["WorkingDirectory"],
        read_only={"/etc/linn": etc},
        writable={
            f"/var/lib/{service['StateDirectory']}": state,
            f"/var/cache/{service['CacheDirectory']}": None,
            "/tmp": None,
        },
    )
