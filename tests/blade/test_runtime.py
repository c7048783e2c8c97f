import os
import subprocess
import sys

from tests.support import unavailable


def test_the_runtime_runs_in_an_empty_root_as_any_user(engine):
    if os.geteuid() != 0:
        unavailable("chroot takes root")
    built, root = engine.folder / "built", engine.folder / "root"
    subprocess.run([sys.executable, "-m", "harrow_blade.runtime", "build", built], check=True, umask=0o077)
    for folder in (root, root / "etc", root / "dev"):  # what a container runtime adds to any image
        folder.mkdir(0o755)
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    (root / "dev/null").touch(0o444)
    built.rename(root / "harrow")
    python = ["/harrow/ld.so", "--library-path", "/harrow/lib", "/harrow/bin/python", "-I"]
    engine.start_blade(
        program=["chroot", "--userspec=4321:4321", root, *python, "-m", "harrow_blade"],
        env={"PATH": "/usr/sbin:/usr/bin", "PYTHONHOME": "/maya", "LD_LIBRARY_PATH": "/maya/lib"},
    )
    assert engine.run(["TractorBuiltIn", "File", "list", "/"], tractor={})["log"] == "dev\netc\nharrow\n"
    assert engine.run(["TractorBuiltIn", "PrintEnv", "LD_LIBRARY_PATH"], tractor={})["log"] == "/maya/lib\n"
    assert engine.run(["TractorBuiltIn", "Echo", "é"], tractor={})["log"] == "é\n"
    assert engine.run([*python, "-c", "import ssl; ssl.create_default_context()"])["log"] == ""
    assert engine.run([*python, "-c", "print(404)"], fail_on=["40."])["cause"] == "pattern"
    assert engine.run("true")["cause"] == "launch"
