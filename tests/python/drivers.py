"""Runs programs that use the JDBC and Go drivers, which are fetched on first use."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from harness.cache import cached

JDBC_DRIVER = "org.apache.arrow:flight-sql-jdbc-driver:18.3.0"
JAVA_FOLDER = Path(__file__).parents[1] / "java"
GO_FOLDER = Path(__file__).parents[1] / "go"


def run(command, **options):
    """What a command prints. It must succeed."""
    assert shutil.which(command[0]), f"this test needs `{command[0]}` on the PATH"
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def jdbc_jar():
    copy = ["mvn", "--quiet", "--batch-mode", "dependency:copy", f"-Dartifact={JDBC_DRIVER}"]
    name = "-".join(JDBC_DRIVER.split(":")[1:])
    folder = cached(name, lambda draft: run([*copy, f"-DoutputDirectory={draft}"], cwd=draft))
    return folder / f"{name}.jar"


@functools.cache
def java_17():
    homes = [Path(os.environ.get("JAVA_HOME", "/usr")), *Path("/usr/lib/jvm").glob("*17*")]
    for java in ["java", *(str(home / "bin" / "java") for home in homes)]:
        if shutil.which(java) and run([java, "--version"]).split()[1].split(".")[0] == "17":
            return java
    raise AssertionError("this test needs Java 17, on the PATH or in JAVA_HOME")


def java_command(source, *arguments, with_driver=True):
    flags = ["--add-opens=java.base/java.nio=ALL-UNNAMED", "-XX:TieredStopAtLevel=1"]
    class_path = ["-cp", jdbc_jar()] if with_driver else []
    return [java_17(), *flags, "-Dfile.encoding=UTF-8", *class_path, source, *arguments]


def run_java(source, *arguments, with_driver=True, cwd=None):
    return run(java_command(source, *arguments, with_driver=with_driver), cwd=cwd)


def run_go(source, folder):
    """Runs a program with the modules that tests/go pins."""
    shutil.copytree(GO_FOLDER, folder, dirs_exist_ok=True)
    (folder / "main.go").write_text(source)
    # Without optimizations, gRPC and Arrow compile in about half the time.
    command = ["go", "run", "-gcflags=all=-N -l -dwarf=false", "."]
    return run(command, cwd=folder, env={**os.environ, "CGO_ENABLED": "0"})


def address(server):
    return server.url.partition("://")[2]


def jdbc_url(server):
    security = f"tlsRootCerts={server.ca_file}" if server.ca_file else "useEncryption=false"
    return f"jdbc:arrow-flight-sql://{address(server)}?{security}"
