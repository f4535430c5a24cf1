from xml.etree import ElementTree

from devtest.results import CaseId, Result, Status
from devtest.runner.output import junit

RUN = CaseId("f.py", "", "//f")


def test_xml_keeps_any_text_as_text(tmp_path):
    text = '<b>&"]]> é \x1b[31m\x00\ud800'
    case = CaseId("f.py", "T", text, "T.test", "cpu", "half")
    junit.write(
        tmp_path / "a.xml",
        "//f",
        [Result(case, Status.FAILED, 1, text, text), Result(RUN, Status.SKIPPED, 0, "why")],
        [],
    )
    root = ElementTree.parse(tmp_path / "a.xml").getroot()
    shown = '<b>&"]]> é \\x1b[31m\\x00\\ud800'
    assert (root.find(".//testcase").get("name"), root.find(".//failure").text) == (shown, shown)
    assert root.find(".//skipped").get("message") == "why"
    assert [root.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["2", "1", "0", "1"]
