"""Users and certificates for a server's config."""

import subprocess
from collections.abc import Sequence
from pathlib import Path


def password_of(name: str) -> str:
    """The password of every user that `user_entry` makes for this name."""
    return f"correct-horse-of-{name}"


def user_entry(binary: Path, name: str, rights: Sequence[str]) -> str:
    """The table that `linn user add` prints, given flags such as `--read=sales`."""
    command = [str(binary), "user", "add", name, *rights]
    return subprocess.check_output(command, env={"LINN_PASSWORD": password_of(name)}, text=True)


def write_certificates(folder: Path, hosts: Sequence[str]) -> None:
    """Writes a new authority's ca.pem, and the cert.pem and key.pem that it signed for hosts."""
    names = ",".join(f"{'IP' if host[0].isdigit() else 'DNS'}:{host}" for host in hosts)
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for arguments in (
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=linn -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key "
        f"-addext basicConstraints=CA:FALSE -addext subjectAltName={names}",
    ):
        command = f"{request} {arguments}".split()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
