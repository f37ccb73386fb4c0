"""Whatever happens while a command writes, nothing is lost. fault_shim.c makes it happen at each step in turn."""

import itertools
import os
import re
import resource
import shutil
import signal
import socket
import stat
import subprocess
import sys

import onnx
import oracle
import pytest
from faults import COMMANDS, KEY, LOCK, NEW, OLD, Bench, files_in, holds, resume
from paths import TESTS
from weighted import save_external, weights_of

import graphlathe as gl

each_command = pytest.mark.parametrize("name", COMMANDS)


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc") or "LD_PRELOAD" in os.environ:
        pytest.skip("the shim needs Linux, a C compiler, and to be the only preloaded library")
    library = tmp_path_factory.mktemp("shim") / "shim.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, TESTS / "support/fault_shim.c", "-ldl"], check=True)
    return library


@pytest.fixture
def bench(cli, tmp_path):
    return Bench(cli, tmp_path)


def fault_at_each_step(bench, shim, name, fault, output="out", system=None):
    for step in itertools.count(1):
        before = bench.reset(name)
        variables = {"FAULT": fault, "FAULT_AT": step, "FAULT_SYSTEM": system}
        status = bench.run(bench.words(name, output=output), shim, variables)
        after, found, where = files_in(bench.folder), holds(bench.folder / output), f"step {step}: {bench.said}"
        assert found == "new" if status == 0 or output == "in" else found in ("old", "new"), where
        assert output == "in" or all(after[each] == before[each] for each in before if each.startswith("in")), where
        assert after.get("report.html", b"</html>").rstrip().endswith(b"</html>"), where
        if "[fault]" not in bench.said:
            assert status == 0 and step > 3 and not bench.leftovers() and not any("spare" in each for each in after), (
                where
            )
            return
        if fault == "full":
            assert status == 0 or (status == 1 and "No space left on device" in bench.said), where
        else:
            assert status == -(signal.SIGKILL if fault == "kill" else signal.SIGINT) or name == "model.save", where
        if fault != "kill":
            assert not bench.leftovers(), where
            assert all(each.encode() in after[output] for each in after if "spare" in each), where
        for leftover in bench.temporary.iterdir():
            shutil.rmtree(leftover)


@each_command
@pytest.mark.parametrize("fault", ["kill", "interrupt", "full"])
def test_a_fault_at_any_step(bench, shim, name, fault):
    fault_at_each_step(bench, shim, name, fault)


@pytest.mark.parametrize("name", ["simplify", "simplify, external", "ship, sealed", "seal", "unlock, external"])
@pytest.mark.parametrize("fault", ["kill", "full"])
def test_a_fault_at_any_step_of_replacing_the_input(bench, shim, name, fault):
    fault_at_each_step(bench, shim, name, fault, output="in")


@pytest.mark.parametrize("system", ["named", "linkless"])
@pytest.mark.parametrize("fault", ["kill", "interrupt", "full"])
def test_a_fault_at_any_step_on_a_simpler_file_system(bench, shim, system, fault):
    fault_at_each_step(bench, shim, "ship, external", fault, system=system)


@pytest.mark.parametrize("system", [None, "named"])
@pytest.mark.parametrize("fault", ["kill", "interrupt", "full"])
def test_a_key_is_whole_or_absent(bench, shim, fault, system):
    for step in itertools.count(1):
        bench.reset("simplify")
        variables = {"FAULT": fault, "FAULT_AT": step, "FAULT_SYSTEM": system}
        status = bench.run([bench.cli.path, "keygen", "-o", "key"], shim, variables)
        if status == 0 or (bench.folder / "key").exists():
            assert re.fullmatch(
                r"# public key: age1\w{58}\nAGE-SECRET-KEY-1\w{58}\n", (bench.folder / "key").read_text()
            )
        assert all(path.stat().st_mode & 0o077 == 0 for path in [*bench.leftovers(), *bench.folder.glob("key")])
        assert not bench.leftovers() or (fault, system) == ("kill", "named")
        if "[fault]" not in bench.said:
            assert status == 0 and step > 3
            return


@pytest.mark.parametrize("rival_flags", [[], ["--external-data"]])
def test_a_rival_run_at_any_step(bench, shim, tmp_path, rival_flags):
    onnx.save(OLD, tmp_path / "rival")
    for first in bench.stopped_at_each_step("simplify, external", shim):
        with bench.start([*bench.words("simplify", str(tmp_path / "rival")), *rival_flags], shim) as rival:
            assert rival.stderr.readline() in (b"", b"[waiting]\n")
            assert holds(bench.folder / "out")
            assert resume(first) == "[fault]\n"
            rival.communicate(timeout=120)
        assert (first.returncode, rival.returncode) == (0, 0)
        assert holds(bench.folder / "out")
        assert sorted(os.listdir(bench.folder)) == ["in", "in.data", "out", "out.data"]


def test_an_input_is_never_read_with_the_data_of_its_successor(bench, shim, tmp_path):
    onnx.save(OLD, tmp_path / "other")
    (folder := tmp_path / "elsewhere").mkdir()
    for reader in bench.stopped_at_each_step("simplify, external", shim, output=folder / "result"):
        assert bench.run([*bench.words("simplify", str(tmp_path / "other"), "in"), "--external-data"]) == 0
        said = resume(reader)
        assert holds(folder / "result") == "new" if reader.returncode == 0 else "source-changed" in said


@pytest.mark.parametrize("name", ["simplify", "simplify, external", "convert", "seal", "unlock"])
@pytest.mark.parametrize("size", [0, 100])
def test_an_input_that_is_cut_short_at_any_step(bench, shim, name, size):
    noticed = False
    for process in bench.stopped_at_each_step(name, shim):
        for path in bench.folder.glob("in*"):
            os.truncate(path, size)
        said = resume(process)
        assert (process.returncode, holds(bench.folder / "out")) in ((0, "new"), (1, "old")), said
        assert "internal" not in said
        noticed |= "error[source-changed]" in said
    assert noticed


def test_a_source_that_changed_after_loading(tmp_path):
    onnx.save(NEW, tmp_path / "in.onnx")
    model = gl.load(tmp_path / "in.onnx")
    onnx.save(OLD, tmp_path / "in.onnx")
    with pytest.raises(gl.Error, match="changed since it was loaded"):
        model.save(tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


@each_command
def test_a_read_only_folder(bench, shim, name):
    before = bench.reset(name)
    bench.folder.chmod(0o555)
    status = bench.run(bench.words(name), shim, {"FAULT": "unprivileged"})
    bench.folder.chmod(0o755)
    assert status == 1 and "write-failed" in bench.said and "Permission denied" in bench.said
    assert files_in(bench.folder) == before


@pytest.mark.parametrize("name", ["simplify", "unlock, external"])
def test_a_limit_on_the_size_of_files(bench, name):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    before = bench.reset(name)
    assert bench.run(bench.words(name), preexec_fn=limit) == 1 and "write-failed" in bench.said
    assert files_in(bench.folder) == before


@each_command
def test_outputs_that_cannot_be(bench, name):
    bench.reset(name)
    (bench.folder / "folder").mkdir()
    shutil.copy(KEY, bench.folder / "key")
    before = files_in(bench.folder)
    causes = {"folder": "is a folder", "new/": "is a folder", "absent/out": "does not exist", "x" * 300: "too long"}
    causes |= {"key": "output-is-key"} | ({"in.data": "output-is-input"} if "in.data" in before else {})
    for output, cause in causes.items():
        assert bench.run(bench.words(name, output=output)) in (1, 2) and cause in bench.said, output
        assert files_in(bench.folder) == before


@each_command
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_output_is_the_input(bench, name, link):
    before = bench.reset(name)
    if link:
        link(bench.folder / "in", bench.folder / "other")
    output = "other" if link else "in"
    assert bench.run(bench.words(name, output=output)) == 0, bench.said
    assert holds(bench.folder / output) == holds(bench.folder / "in") == "new"
    assert not link or before.items() <= files_in(bench.folder).items()


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_another_name_of_a_replaced_input_keeps_its_data(bench, link):
    bench.reset("simplify, external")
    (bench.folder / "in").rename(bench.folder / "kept")
    link(bench.folder / "kept", bench.folder / "in")
    data = (bench.folder / "in.data").stat().st_ino
    assert bench.run(bench.words("simplify")[:3] + ["in", "-o", "in"]) == 0
    assert holds(bench.folder / "in") == "new" and (bench.folder / "in.data").stat().st_ino == data


@pytest.mark.parametrize("is_link", [False, True])
def test_the_data_of_an_input_is_not_overwritten(cli, tmp_path, is_link):
    source, data = save_external(NEW, tmp_path / "in.onnx", location="out.onnx.data"), tmp_path / "out.onnx.data"
    if is_link:
        data.symlink_to(data.rename(tmp_path / "blob"))
    before = data.lstat().st_ino
    cli("simplify", source, "-o", tmp_path / "out.onnx")
    assert data.lstat().st_ino == before and holds(tmp_path / "out.onnx") == "new"


@pytest.mark.parametrize("how", ["relative", "absolute", "link", "linked folder"])
@pytest.mark.parametrize("name", ["simplify", "seal", "obfuscate"])
def test_external_data_may_not_leave_the_folder(bench, tmp_path, how, name):
    bench.reset(name)
    model = onnx.load(save_external(NEW, tmp_path / "outside"), load_external_data=False)
    (bench.folder / "link").symlink_to(tmp_path / "outside.data")
    (bench.folder / "up").symlink_to(tmp_path)
    places = {"relative": "../outside.data", "absolute": tmp_path / "outside.data", "linked folder": "up/outside.data"}
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = str(places.get(how, how))
    (bench.folder / "in").write_bytes(model.SerializeToString())
    assert bench.run(bench.words(name)) == 1 and "outside the model's folder" in bench.said
    assert holds(bench.folder / "out") == "old"


def test_the_links_of_a_model_cache_work_and_its_blobs_stay(cli, tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    source = save_external(NEW, tmp_path / "snapshot/m.onnx")
    for name, blob in (("m.onnx", "aa"), ("m.onnx.data", "bb")):
        (tmp_path / "snapshot" / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    blobs = files_in(tmp_path / "blobs")
    for output in (tmp_path / "out.onnx", source):
        cli("simplify", source, "-o", output)
        oracle.assert_same_results(NEW, output)
    assert files_in(tmp_path / "blobs") == blobs and sorted(os.listdir(source.parent)) == ["m.onnx", "m.onnx.data"]


ODD_NAMES = ["my models/größe 模型 نموذج", "$(x) '\"%s{}\n/-o"] + (
    ["caf\udce9/\udcff"] if sys.platform == "linux" else []
)


@each_command
def test_odd_names(bench, name):
    for odd in ODD_NAMES:
        bench.reset(name)
        folder = (bench.folder / odd).parent
        folder.mkdir()
        for path in bench.folder.glob("in*"):
            path.rename(folder / path.name)
        (folder / "in").rename(bench.folder / f"{odd}.in")
        assert bench.run(bench.words(name, f"{odd}.in", odd)) == 0, bench.said
        assert holds(bench.folder / odd) == "new"


@pytest.mark.parametrize("odd", ODD_NAMES)
def test_odd_names_are_verified(cli, tmp_path, odd):
    (tmp_path / odd).parent.mkdir()
    (source := tmp_path / f"{odd}.in").write_bytes(NEW.SerializeToString())
    flags = ["--external-data", "--report", tmp_path / f"{odd}.html"]
    assert cli.json("ship", source, "-o", tmp_path / odd, *flags)["ok"] and holds(tmp_path / odd) == "new"


@pytest.mark.parametrize("name", [name for name in COMMANDS if COMMANDS[name][0] != "external"] + ["seal", "extract"])
def test_a_pipe_as_input(bench, name):
    bench.reset(name)
    content = NEW.SerializeToString() if COMMANDS[name][0] == "external" else (bench.folder / "in").read_bytes()
    assert bench.run(bench.words(name, "/dev/stdin"), feed=content) == 0, bench.said
    assert holds(bench.folder / "out") == "new" and not bench.leftovers()


@pytest.mark.parametrize(
    "line",
    [
        "cat in | $0 ship /dev/stdin -o out",
        "mkfifo pipe; cat in > pipe & $0 simplify pipe -o out --verify",
        "$0 ship in -o out --no-verify && $0 verify <(cat in) <(cat out)",
        "$0 simplify in -o two --external-data && $0 ship /dev/stdin -o out < two",
        f"$0 seal <(cat in) -o sealed {LOCK} && $0 unlock <(cat sealed) -o out --key-file <(cat key)",
    ],
)
def test_pipes_as_a_shell_makes_them(cli, tmp_path, line):
    (tmp_path / "in").write_bytes(NEW.SerializeToString())
    shutil.copy(KEY, tmp_path / "key")
    done = subprocess.run(["bash", "-c", line, cli.path], cwd=tmp_path, capture_output=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    assert holds(tmp_path / "out") == "new"


def test_a_socket_as_input_and_output(bench):
    bench.reset("simplify")
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(NEW.SerializeToString())
        ours.shutdown(socket.SHUT_WR)
        assert bench.run(bench.words("simplify", "/dev/fd/0", "/dev/fd/1"), stdin=theirs, stdout=theirs) == 0, (
            bench.said
        )
        assert weights_of(onnx.ModelProto.FromString(ours.recv(1 << 16))) == weights_of(NEW)


def test_an_input_without_end(cli):
    assert "this is a device" in cli("info", "/dev/zero", status=1).stderr


@each_command
def test_a_pipe_as_output(bench, name):
    bench.reset(name)
    os.mkfifo(bench.folder / "pipe")
    with bench.start(bench.words(name, output="pipe")) as process:
        reader = subprocess.run(["cat", bench.folder / "pipe"], capture_output=True, timeout=120, check=True)
        assert process.wait() == 0
    (bench.folder / "result").write_bytes(reader.stdout)
    assert holds(bench.folder / "result") == "new" and stat.S_ISFIFO((bench.folder / "pipe").lstat().st_mode)


def test_devices_and_stdout_as_output(bench):
    """Through links of our own, so that a run that wrongly replaces its output harms no file of the system."""
    bench.reset("simplify, external")
    for name, target in {"null": os.devnull, "stdout": "/dev/stdout"}.items():
        (bench.folder / name).symlink_to(target)
    assert bench.run(bench.words("simplify", output="null")) == 0
    assert bench.run([*bench.words("simplify", output="null"), "--external-data"]) == 1 and "two files" in bench.said
    talking = [bench.cli.path, "simplify", "in", "-o", "stdout"]
    assert bench.run(talking) == 0
    piped = bench.printed
    with (bench.folder / "result").open("wb") as file:
        assert bench.run(talking, stdout=file) == 0
    assert holds(bench.folder / "result") == "new" and (bench.folder / "result").read_bytes() == piped
    assert bench.run(talking, preexec_fn=lambda: os.close(1)) == 1 and "write-failed" in bench.said
    assert (bench.folder / "null").is_symlink() and (bench.folder / "stdout").is_symlink()


@pytest.mark.parametrize("name", ["ship, external", "report", "seal"])
def test_closed_standard_streams(bench, name):
    bench.reset(name)
    talking = [word for word in bench.words(name) if word != "--quiet"]
    assert bench.run(talking, preexec_fn=lambda: os.closerange(0, 3)) in (0, 1)
    assert holds(bench.folder / "out") == "new"


@pytest.mark.parametrize("waits_for", ["the verifier", "a reader"])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_any_wait(bench, waits_for, ending):
    name = "ship, external" if waits_for == "the verifier" else "ship, sealed"
    bench.reset(name)
    for pipe in ("started", "pipe"):
        os.mkfifo(bench.folder / pipe)
    *start, reply = bench.verifier.read_text().splitlines()
    ending_line = "exec sleep 1000" if waits_for == "the verifier" else reply
    bench.verifier.write_text("\n".join([*start, "echo $$ > started", ending_line]))
    with bench.start(bench.words(name, output="out" if waits_for == "the verifier" else "pipe")) as process:
        child = int((bench.folder / "started").read_text())
        while (
            waits_for == "a reader" and subprocess.run(["kill", "-0", str(child)], capture_output=True).returncode == 0
        ):
            pass
        process.send_signal(ending)
        assert process.wait(timeout=120) == -ending
    assert holds(bench.folder / "out") == "old" and not bench.leftovers()
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)
