"""`--report`."""

import os
from html.parser import HTMLParser

import onnx
import pytest
from oracle import parse

import graphlathe as gl


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += f"{data}|"


def chain(length):
    steps = " ".join(f"a{i} = Neg(x{i}) b{i} = Neg(a{i}) x{i + 1} = Sin(b{i})" for i in range(length))
    return parse(f"g (float[n] x0) => (float[n] x{length}) {{ {steps} }}")


def test_like_changes_are_drawn_once(tmp_path):
    gl.ship(chain(500), tmp_path / "out.onnx", report=tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert page.tags.count("figure") == 1 and page.tags.count("rect") == 4 + 2
    for text in ("1500 → 500", "500 places", "|Neg|1000|0|", "neg-neg|500", "verified: the same results", "FLOPs"):
        assert text in page.text


def test_names_stay_text_and_nothing_is_loaded(tmp_path):
    model, name = chain(1), "</title></svg><script>alert(1)</script><img src=x onerror='y'>&lt;"
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[2].name = name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    gl.ship(model, tmp_path / "out.onnx", report=tmp_path / "report.html", verify=False)
    page = Page(tmp_path / "report.html")
    assert name in page.text
    assert not {"script", "img", "link"} & set(page.tags) and not {"src", "href", "onerror"} & page.attributes


def test_a_run_that_does_not_verify_is_reported_too(cli, tmp_path):
    onnx.save(chain(1), tmp_path / "in.onnx")
    environment = os.environ | {"GRAPHLATHE_PYTHON": "false"}
    cli("ship", "in.onnx", "-o", "out.onnx", "--report", "report.html", cwd=tmp_path, env=environment, status=3)
    assert "cannot-verify" in Page(tmp_path / "report.html").text


@pytest.mark.parametrize(("report", "status"), [("in.onnx", 2), ("./out.onnx", 2), ("absent/report.html", 1)])
def test_a_report_that_cannot_be_had_stops_the_run(cli, tmp_path, report, status):
    onnx.save(chain(1), tmp_path / "in.onnx")
    cli("simplify", "in.onnx", "-o", "out.onnx", "--report", report, cwd=tmp_path, status=status)
    assert os.listdir(tmp_path) == ["in.onnx"] and onnx.load(tmp_path / "in.onnx") == chain(1)


def test_a_change_with_two_readers_counts_once(tmp_path):
    steps = " ".join(
        f"a{i} = Neg(x{i}) b{i} = Abs(a{i}) s{i} = Sin(b{i}) x{i + 1} = Add(s{i}, b{i})" for i in range(13)
    )
    model = parse(f"g (float[n] x0) => (float[n] x13) {{ {steps} }}")
    (tmp_path / "my.rules").write_text("abs-neg exact: Abs(Neg(A)) = Abs(A)")
    gl.ship(model, tmp_path / "out.onnx", report=tmp_path / "report.html", verify=False, rules=tmp_path / "my.rules")
    page = Page(tmp_path / "report.html")
    assert page.tags.count("figure") == 1 and "13 places" in page.text
