"""The release archive, unpacked far from the checkout."""

import subprocess
from pathlib import Path

from harness.cache import CHECKOUT


def test_the_demo_runs_from_the_archive_alone(binary, tmp_path):
    release = [CHECKOUT / "scripts/release", f"--bin={binary}", f"--out={tmp_path}"]
    archive = Path(subprocess.check_output(release, text=True).strip())
    subprocess.run(["sha256sum", "--check", f"{archive}.sha256"], cwd=tmp_path, check=True)
    subprocess.run(["tar", "-xzf", archive], cwd=tmp_path, check=True)
    folder = tmp_path / archive.name.removesuffix(".tar.gz")
    for name in ("LICENSE", "docs/operating.md", "deploy/systemd/linn-executor.service"):
        assert (folder / name).is_file()

    (scratch := tmp_path / "scratch").mkdir()
    alone = {"TMPDIR": str(scratch)}
    shown = subprocess.check_output([folder / "linn", "demo"], cwd=scratch, env=alone, text=True)
    for strategy in ("broadcast", "repartition", "colocated"):
        assert f"strategy={strategy}" in shown
    assert list(scratch.iterdir()) == []
