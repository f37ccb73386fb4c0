"""Keys and sealed files. The `age` command and Python's tarfile are the oracles."""

import io
import os
import pty
import re
import shutil
import subprocess
import tarfile

import gates
import numpy as np
import onnx
import pytest
from oracle import assert_close, random_feed, run, to_proto
from paths import PROTECTED, ROOT

import graphlathe as gl

CHUNK = 65536
STORED = PROTECTED
needs_age = pytest.mark.skipif(not shutil.which("age"), reason="the age command is not installed")


def age(*arguments, **options):
    return subprocess.run(["age", *map(str, arguments)], check=True, capture_output=True, **options).stdout


def on_terminal(command, answers):
    """Runs a command that asks for passwords, and returns its exit status and all that it showed."""
    parent, child = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "GRAPHLATHE_PASSWORD"}
    # A session leader takes the first terminal that it opens for its own.
    adopt = ["sh", "-c", 'exec "$@" <>"$0" >&0 2>&0', os.ttyname(child)]
    with subprocess.Popen([*adopt, *map(str, command)], start_new_session=True, env=environment) as process:
        shown = b""
        for answer in answers:
            start = len(shown)
            while b": " not in shown[start:]:
                shown += os.read(parent, 4096)
            while os.isatty(child) and pty.tty.tcgetattr(child)[3] & pty.tty.ECHO and process.poll() is None:
                os.sched_yield()
            os.write(parent, answer.encode() + b"\n")
    os.close(child)
    os.close(parent)
    return process.returncode, shown


def make_model(width=200):
    rng = np.random.default_rng(0)
    return gates.perceptron(list(rng.normal(0, 0.1, (2, width, width))), list(rng.normal(size=(2, width))))


def model_of_size(size):
    model = make_model(4)
    while model.ByteSize() != size:
        model.doc_string = "x" * (len(model.doc_string) + size - model.ByteSize())
    return model.SerializeToString()


@pytest.fixture
def key(tmp_path):
    gl.keygen(tmp_path / "key")
    return tmp_path / "key"


@pytest.fixture
def model(tmp_path):
    onnx.save(make_model(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def external(tmp_path):
    """A model with a file for each weight, one of them with a name too long for a plain tar header."""
    (tmp_path / "source").mkdir()
    proto = make_model()
    proto.graph.initializer[0].name = proto.graph.node[0].input[1] = "w" * 150
    path = tmp_path / "source" / "net.onnx"
    onnx.save(proto, path, save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    return path


@needs_age
def test_keys_are_age_identities(cli, tmp_path):
    path = tmp_path / "key"
    done = cli("keygen", "-o", path)
    assert subprocess.check_output(["age-keygen", "-y", path], text=True).strip() in done.stdout
    assert "AGE-SECRET" not in done.stdout + done.stderr
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_key_is_never_overwritten(cli, key, model):
    before = key.read_bytes()
    cli("keygen", "-o", key, status=1)
    for command in ("seal", "obfuscate", "unlock"):
        assert "output-is-key" in cli(command, model, "-o", key, "--key-file", key, status=2).stderr
    with pytest.raises(gl.UsageError, match="output-is-key"):
        gl.seal(model, key, key=key)
    assert key.read_bytes() == before


def test_bad_keys_are_refused_and_never_shown(cli, key, model, tmp_path):
    secret, public = key.read_text().split()[-1], key.read_text().split()[3]
    typo = secret[:-9] + ("Q" if secret[-9] != "Q" else "P") + secret[-8:]
    attempts = [["--key-file", secret], ["--recipient", secret], ["--recipient", public[:-1]], []]
    attempts.append(["--key-file", key, "--recipient", ""])
    for index, text in enumerate(["", "# nothing\n", typo, secret[:-1], public, "hunter2"]):
        (tmp_path / f"bad{index}").write_text(text)
        attempts.append(["--key-file", tmp_path / f"bad{index}"])
    for flags in attempts:
        done = cli("seal", model, "-o", tmp_path / "out", *flags, status=None)
        assert done.returncode in (1, 2)
        assert secret[16:40] not in done.stdout + done.stderr and "hunter2" not in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", " \r"])
def test_a_key_file_as_editors_and_shells_save_it(key, model, tmp_path, encoding, line_end):
    text = "\ufeff" * encoding.endswith("be") + "# Schlüssel\n" + key.read_text()
    (saved := tmp_path / "saved").write_bytes(text.replace("\n", line_end).encode(encoding))
    gl.seal(model, tmp_path / "sealed", key=saved)
    assert gl.unlock(tmp_path / "sealed", key=key).to_bytes() == model.read_bytes()
    with pytest.raises(gl.UsageError, match="output-is-key"):
        gl.seal(model, saved, key=key)


def test_a_password_as_it_comes_out_of_a_file():
    assert gl.unlock(STORED / "sealed_password.age", password="\ufefftest\r\n").to_bytes()
    for password in ("\n", "two\nlines", "test".encode("utf-16")):
        with pytest.raises(gl.UsageError, match="bad-key"):
            gl.unlock(STORED / "sealed_password.age", password=password)


HEADER_FAULTS = {
    "padding": ("sealed.age", rb"(X25519 \S+)", rb"\1=", "damaged-file"),
    "spare bits": ("sealed.age", rb"(X25519 \S{42})\S", rb"\1B", "damaged-file"),
    "spare argument": ("sealed.age", rb"(X25519 \S+)", rb"\1 x", "damaged-file"),
    "low order": ("sealed.age", rb"X25519 \S+", b"X25519 " + b"A" * 43, "low order"),
    "line ends": ("sealed.age", rb"\n", b"\r\n", "copied as text"),
    "later version": ("sealed.age", rb"/v1", b"/v2", "unsupported-version"),
    "many recipients": ("sealed.age", rb"\n--- ", b"\n" + b"-> x\n\n" * 1024 + b"--- ", r"\[limit\]"),
    "password among others": ("sealed_password.age", rb"\n--- ", b"\n-> x\n\n--- ", "damaged-file"),
    "leading zero": ("sealed_password.age", rb" 18\n", b" 018\n", "damaged-file"),
    "costly password": ("sealed_password.age", rb" 18\n", b" 23\n", r"\[limit\]"),
}


@pytest.mark.parametrize("name", HEADER_FAULTS)
def test_what_the_age_format_forbids_is_refused(name):
    file, pattern, replacement, cause = HEADER_FAULTS[name]
    secret = {"password": "test"} if "password" in file else {"key": STORED / "test.key"}
    with pytest.raises(gl.Error, match=cause):
        gl.unlock(re.sub(pattern, replacement, (STORED / file).read_bytes(), count=1), **secret)


@needs_age
@pytest.mark.parametrize("size", [1000, CHUNK - 1, CHUNK, CHUNK + 1, 4 * CHUNK, 64 * CHUNK, 257 * CHUNK + 5])
def test_age_and_we_open_each_other(key, tmp_path, size):
    content, plain, sealed, back = model_of_size(size), tmp_path / "plain", tmp_path / "sealed", tmp_path / "back"
    plain.write_bytes(content)
    for source in (plain, content):
        gl.seal(source, sealed, key=key)
        assert age("-d", "-i", key, sealed) == content
    for armor in ([], ["--armor"]):
        sealed.write_bytes(age("-e", "-i", key, *armor, plain))
        gl.unlock(sealed, back, key=key)
        assert back.read_bytes() == content
    assert gl.unlock(sealed.read_bytes(), key=key.read_text()).to_bytes() == content


@needs_age
def test_several_recipients(cli, model, tmp_path):
    paths, ours, theirs = [tmp_path / f"key{i}" for i in range(3)], tmp_path / "ours", tmp_path / "theirs"
    for path in paths:
        subprocess.run(["age-keygen", "-o", path], check=True, capture_output=True)
    publics = [subprocess.check_output(["age-keygen", "-y", path], text=True).strip() for path in paths]
    cli("seal", model, "-o", ours, "--key-file", paths[0], "--recipient", publics[1], "--recipient", publics[2])
    age("-e", *(part for public in publics for part in ("-r", public)), "-o", theirs, model)
    for path in paths:
        assert age("-d", "-i", path, ours) == gl.unlock(theirs, key=path).to_bytes() == model.read_bytes()
    gl.keygen(tmp_path / "stranger")
    assert (
        "wrong-key" in cli("unlock", ours, "-o", tmp_path / "out", "--key-file", tmp_path / "stranger", status=1).stderr
    )
    assert (
        gl.unlock(ours, key=(tmp_path / "stranger").read_text() + paths[2].read_text()).to_bytes() == model.read_bytes()
    )


@needs_age
def test_passwords(cli, key, model, tmp_path):
    ours, theirs, back, password = tmp_path / "ours", tmp_path / "theirs", tmp_path / "back", "süß und sauer"
    assert on_terminal([cli.path, "seal", model, "-o", ours, "--password"], [password, "other"])[0] == 2
    status, shown = on_terminal([cli.path, "seal", model, "-o", ours, "--password"], [password] * 2)
    assert status == 0 and password.encode() not in shown
    assert on_terminal(["age", "-d", "-o", back, ours], [password])[0] == 0
    assert back.read_bytes() == model.read_bytes()

    back.unlink()
    assert on_terminal(["age", "-p", "-o", theirs, model], [password] * 2)[0] == 0
    cli("unlock", theirs, "-o", back, "--password", env=os.environ | {"GRAPHLATHE_PASSWORD": password})
    assert back.read_bytes() == model.read_bytes()
    for wrong in ({"password": "other"}, {"key": key}):
        with pytest.raises(gl.Error, match="wrong-key"):
            gl.unlock(ours, **wrong)
    with pytest.raises(gl.UsageError, match="bad-recipient"):
        gl.seal(model, ours, password=password, recipients=gl.keygen().public_key)


@needs_age
def test_external_data_is_sealed_as_an_archive(key, external, tmp_path):
    sealed, back, feed = tmp_path / "sealed", tmp_path / "back.onnx", random_feed(external)
    gl.seal(external, sealed, key=key)
    with tarfile.open(fileobj=io.BytesIO(age("-d", "-i", key, sealed))) as archive:
        assert archive.getnames()[0] == external.name
        files = {name: archive.extractfile(name).read() for name in archive.getnames()}
    assert files == {path.name: path.read_bytes() for path in external.parent.iterdir()}

    contents = [sealed.read_bytes()]
    gl.seal(gl.obfuscate(external, key=key), sealed, key=key)
    contents.append(sealed.read_bytes())
    for form in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        with tarfile.open(tmp_path / "archive", "w", format=form) as archive:
            archive.addfile(tarfile.TarInfo("./folder/._net.onnx"))
            archive.add(external.parent, "./folder")
        contents.append(age("-e", "-i", key, tmp_path / "archive"))
    for content in contents:
        sealed.write_bytes(content)
        gl.unlock(sealed, back, key=key)
        assert_close(run(back, feed), run(external, feed), 0, 0)
        assert_close(gl.session(sealed, key=key).run(None, feed), run(external, feed))


@pytest.mark.parametrize("kind", ["model", "external"])
def test_any_change_is_refused(key, tmp_path, kind, request):
    source, sealed = request.getfixturevalue(kind), tmp_path / "sealed"
    if kind == "external":  # Bytes that no tensor lies in count too.
        with (source.parent / "layer0.bias").open("ab") as file:
            file.write(bytes(3 * CHUNK))
    gl.seal(source, sealed, key=key)
    good = sealed.read_bytes()
    start = good.index(b"\n", good.index(b"\n--- ") + 1) + 17
    edges = [edge + step for edge in range(start, len(good), CHUNK + 16) for step in (-1, 0, 1, 16, 17)]
    places = [*range(start), *edges, len(good) - 17, len(good) - 1]
    changed = [good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :] for at in places]
    changed += [good[:at] for at in places[1::3] + edges] + [good[:at] + b"A" + good[at:] for at in places[::5]]
    first, second, third = (start + index * (CHUNK + 16) for index in range(3))
    changed += [good + b"\0", good + good[-16:], good[:first] + good[second:third] + good[first:second] + good[third:]]
    before = sorted(tmp_path.iterdir())
    for content in changed:
        sealed.write_bytes(content)
        with pytest.raises(gl.Error):
            gl.unlock(sealed, tmp_path / "out", key=key)
        with pytest.raises(gl.Error):
            gl.session(content, key=key)
    assert sorted(tmp_path.iterdir()) == before


def test_what_cannot_be_sealed(cli, key, model, external, tmp_path):
    sealed, out, weights = tmp_path / "sealed", tmp_path / "out", external.parent / "layer0.bias"
    gl.seal(model, sealed, key=key)
    assert "already-sealed" in cli("seal", sealed, "-o", out, "--key-file", key, status=1).stderr
    assert "output-is-input" in cli("seal", external, "-o", weights, "--key-file", key, status=2).stderr
    assert "not-onnx" in cli("seal", external.parent, "-o", out, "--key-file", key, status=1).stderr
    cli("seal", key, "-o", out, "--key-file", key, status=1)
    for command in ("unlock", "simplify"):
        assert "--key-file" in cli(command, sealed, "-o", out, status=1).stderr
    assert not out.exists()


def test_sealing_and_unlocking_in_place(key, model):
    before = model.read_bytes()
    gl.seal(model, model, key=key)
    assert model.read_bytes().startswith(b"age-encryption.org/v1\n")
    gl.unlock(model, model, key=key)
    assert model.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "secrets"),
    [
        ("sealed.age", {"key": STORED / "test.key"}),
        ("sealed_archive.age", {"key": STORED / "test.key"}),
        ("sealed_armor.age", {"key": STORED / "test.key"}),
        ("sealed_password.age", {"password": "test"}),
        ("obfuscated_key.onnx", {"key": STORED / "test.key"}),
        ("obfuscated_predicate.onnx", {"predicate": "(x*x+x)%2==0"}),
        ("obfuscated_password_predicate.onnx", {"password": "test", "predicate": "not -abs(x)//1 > y**2 or x<y"}),
        ("varied_obfuscated.onnx", {"key": STORED / "test.key"}),
        ("varied_obfuscated.onnx", {"key": STORED / "varied.token"}),
        ("varied_both.age", {"key": STORED / "test.key", "predicate": "x*x>=0"}),
    ],
)
def test_files_of_the_first_release_open(name, secrets):
    """These files are never made anew: every release must open them."""
    original = "varied.onnx" if name.startswith("varied") else "original.onnx"
    assert to_proto(gl.unlock(STORED / name, **secrets)) == onnx.load(STORED / original)


def test_a_token_and_a_predicate_of_the_first_release_turn_the_gates():
    token = bytes.fromhex((STORED / "varied.token").read_text())
    assert gl.token(STORED / "varied_obfuscated.onnx", key=STORED / "test.key") == token
    feed = random_feed(STORED / "varied.onnx")
    gated = run(STORED / "varied_obfuscated.onnx", feed | {gates.TOKEN: np.frombuffer(token, np.uint8)})
    assert_close(gated, run(STORED / "varied.onnx", feed), atol=1e-4)
    feed = random_feed(STORED / "original.onnx")
    bound = gl.unlock(STORED / "obfuscated_predicate.onnx", predicate="(x*x+x)%2==0", keep_gates=True)
    assert_close(run(bound, feed), run(STORED / "original.onnx", feed), atol=1e-4)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_the_c_header_is_c():
    include = ROOT / "include"
    flags = ["-xc", "-std=c99", "-pedantic", "-Wall", "-Werror", "-fsyntax-only", f"-I{include}"]
    subprocess.run(["cc", *flags, include / "graphlathe" / "unlock.h"], check=True)
