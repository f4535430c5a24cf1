"""The report's page in headless Chromium, on a recorded Bazel run and a machine with a CUDA device."""

import base64
import io
import os
import shutil
import sys
from xml.etree.ElementTree import Element, ElementTree, SubElement

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from testing.e2e import processes
from testing.unit.cli.reporting.samples import DATA

LONG_NAME = (
    "TestAttention.test_flash_attention_backward_matches_the_reference_with_dropout_and_a_sliding_window_at_the_end"
)
MARKUP = "<img src=x onerror=document.title='run'></script>"
DTYPES = ["bfloat16", "float16", "float32"]


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (program := os.environ.get("DEVTEST_CHROMIUM") or next(found, None)):
        pytest.fail("Chromium is missing: install it (apt install chromium), or name it in DEVTEST_CHROMIUM.")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


def add_case(suite, source, dtype, variant="", failure="", **properties):
    group, test = source.split(".")
    names = {"classname": f"{group}CUDA", "name": f"{test}{variant}_cuda_{dtype}", "source": source}
    case = SubElement(suite, "testcase", names, file="ops/gpu_test.py", device="cuda", dtype=dtype, time="0.25")
    holder = SubElement(case, "properties")
    for name, value in properties.items():
        SubElement(holder, "property", name=name, value=value)
    if failure:
        SubElement(case, "failure", message=failure).text = f"Traceback\n  in launch_{test}\n{failure}"


def write_report(folder, *inputs):
    result = processes.run([sys.executable, "-m", "devtest", "report", *inputs, "--html=page.html"], folder)
    assert result.returncode == 1, result.stdout
    return (folder / "page.html").as_uri()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder, suite = tmp_path_factory.mktemp("report"), Element("testsuite")
    shutil.copytree(DATA / "logs", folder / "logs")
    shutil.copyfile(DATA / "bazel_7_events.json", folder / "logs/.bazel-test-events.json")
    Image.new("RGB", (50, 8), "red").save(png := io.BytesIO(), "PNG")
    picture = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    add_case(suite, "TestSoftmax.test_rows", "float16", failure="value bug", picture=picture, replay="rerun it", k="v")
    add_case(suite, "TestSoftmax.test_markup", "float16", failure=MARKUP, picture="a.png")
    add_case(suite, LONG_NAME, "float32", failure="off by one")
    aspects = {"aspect/norm/values": "passed", "aspect/norm/vmap": "refused: no batching rule"}
    add_case(suite, "TestNorm.test_values", "float32", **aspects, **{"benchmark/norm/time": "12.3 µs"})
    for dtype in DTYPES:
        for size in (10, 2, 1, 33):
            add_case(suite, "TestAdd.test_sizes", dtype, f"_n_{size}")
        for number in range(130):
            add_case(suite, f"TestMany.test_{number}", dtype)
    ElementTree(suite).write(folder / "gpu.xml")
    return write_report(folder, "laptop=logs", "gpu=gpu.xml")


@pytest.fixture
def page(browser, url):
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        context.set_default_timeout(30_000)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: "page.html" in request.url or errors.append(request.url))
        page.goto(url)
        yield page
    assert errors == []


def cell(page, name):
    return page.locator(f'#grid button[aria-label^="{name}:"]')


def focused(page):
    return page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent")


def test_open_a_cell_expand_a_case_and_close(page):
    dialog, sizes = page.locator("dialog"), cell(page, "TestAdd.test_sizes cuda float16")
    sizes.click()
    expect(dialog.locator("summary b")).to_have_text(
        [f"TestAddCUDA.test_sizes_n_{size}_cuda_float16" for size in (1, 2, 10, 33)]
    )
    link = dialog.locator("a").nth(1)
    expect(link).to_be_hidden()
    dialog.locator("summary").nth(1).click()
    expect(link).to_be_visible()
    dialog.get_by_text("Close").click()
    expect(dialog).to_be_hidden()
    expect(sizes).to_be_focused()
    page.go_back()
    expect(dialog.locator("h2")).to_have_text("TestAdd.test_sizes · cuda · float16")
    expect(dialog).to_be_visible()
    page.mouse.click(2, 2)
    expect(dialog).to_be_hidden()
    assert "test=" not in page.url


def test_filters_follow_back_and_reload(page):
    search, device, failures = (
        page.get_by_label("Search"),
        page.get_by_label("Device", exact=True),
        page.locator("#failures h2"),
    )
    device.select_option("cuda")
    expect(failures).to_have_text("Failures (3 of 6)")
    search.press_sequentially("LAUNCH_test_rows")
    expect(failures).to_have_text("Failures (1 of 6)")
    page.reload()
    expect(search).to_have_value("LAUNCH_test_rows")
    expect(page.locator("#grid tbody th[scope=row]")).to_have_text(["TestSoftmax.test_rows"])
    page.go_back()
    expect(failures).to_have_text("Failures (3 of 6)")
    assert (search.input_value(), device.input_value()) == ("", "cuda")
    page.get_by_text("Clear filters").click()
    expect(failures).to_have_text("Failures (6)")
    assert device.input_value() == ""


def test_lists_are_searched(page):
    rows = page.locator("#targets-that-ran-nowhere tbody tr")
    expect(rows).to_have_count(4)
    page.get_by_label("Search").fill("magma tagged")
    expect(rows).to_have_text(["//demo:linalg_test_cuda_magmaSKIPPED, tagged cuda, gpu, magma"])
    page.get_by_label("Search").fill("no such thing")
    expect(page.get_by_text("Nothing matches")).to_be_visible()


def test_a_failures_link_opens_it_with_its_picture(page, url):
    entry = page.locator("#failures details", has_text="test_rows")
    entry.locator("summary").click()
    link = entry.get_by_text("Link to this case")
    link.click()
    expect(page.locator("dialog pre").first).to_contain_text("in launch_test_rows")
    other = page.context.new_page()
    other.goto(url + link.get_attribute("href"))
    expect(other.locator("dialog img")).to_have_js_property("naturalWidth", 50)
    expect(other.locator("dialog dl")).to_have_text("kv")
    expect(other.locator("dialog .replay pre")).to_have_text("rerun it")
    other.goto(f"{url}#case=gone")
    expect(other.locator("dialog")).to_contain_text("no such case")


def test_a_real_runs_picture_and_aspects_reach_the_page(page, tmp_path):
    source = """
        import torch
        from devtest import Input, Operator, instantiate_operator_tests, run_tests

        def double(x):
            return torch.cat([x[:, :-1] * 2, x[:, -1:]], 1)

        operator = Operator(
            double, lambda x: x * 2, lambda n: dict(x=Input((8, n))), sizes=dict(n=[16]), dtypes=[torch.float32]
        )
        instantiate_operator_tests([operator], globals())
        run_tests()
    """
    processes.write(tmp_path, {"a_test.py": source})
    processes.run(
        [sys.executable, "a_test.py", "-k", "test_values", "--xml_output_file=a.xml"], tmp_path, **processes.NO_GPU
    )
    page.goto(write_report(tmp_path, "a.xml"))
    expect(page.locator("#failures img")).to_be_visible()
    assert page.locator("#failures img").evaluate("(image) => image.naturalWidth / image.naturalHeight") == 2
    expect(page.locator("#operators tbody tr").first).to_have_text("doublecpufailedvalues")


def test_sections_and_pages_have_addresses(page):
    page.locator("nav").get_by_text("Matrix").click()
    page.locator("#matrix").get_by_text("Next").click()
    page.reload()
    expect(cell(page, "TestMany.test_129 cuda float32")).to_be_attached()
    expect(page.locator("#matrix h2")).to_be_in_viewport()
    page.go_back()
    expect(cell(page, "TestMany.test_0 cuda float32")).to_be_attached()


def test_properties_are_listed_and_markup_stays_text(page):
    expect(page.locator("#operators td")).to_have_text(
        ["norm", "cuda", "passed", "values", "norm", "cuda", "refused", "vmap"]
    )
    expect(page.locator("#what-aspects-left-out")).to_contain_text("no batching rule")
    expect(page.locator("#benchmarks")).to_contain_text("12.3 µs")
    entry = page.locator("#failures details", has_text="test_markup")
    expect(entry.locator(".message")).to_have_text(MARKUP)
    expect(entry.locator("img")).to_have_count(0)


IS_FOCUS_IN_SIGHT = """() => {
  const { left, top, right, bottom } = document.activeElement.getBoundingClientRect();
  const points = [[left + 3, top + 3], [right - 3, bottom - 3]];
  return points.every((point) => document.activeElement.contains(document.elementFromPoint(...point)));
}"""


@pytest.mark.parametrize("width", [420, 1280])
def test_the_keyboard(page, width):
    page.set_viewport_size({"width": width, "height": 720})
    assert page.locator("#grid button").count() > 250
    assert page.locator("#grid [tabindex='0'], #failures summary[tabindex='0']").count() == 2
    cell(page, "TestMany.test_2 cuda bfloat16").focus()
    for keys, expected in [
        (["ArrowRight", "ArrowDown"], "TestMany.test_3 cuda float16"),
        (["PageDown"] * 5 + ["End"], "TestMany.test_53 cuda float32"),
        (["PageUp"] * 4 + ["ArrowUp", "Home"], "TestMany.test_12 cuda bfloat16"),
        (["Enter", "Escape"], "TestMany.test_12 cuda bfloat16"),
    ]:
        for key in keys:
            page.keyboard.press(key)
        assert focused(page) == f"{expected}: 1 passed"
        assert page.evaluate(IS_FOCUS_IN_SIGHT)
    page.locator("#failures summary").last.focus()
    page.keyboard.press("Home")
    assert page.evaluate(IS_FOCUS_IN_SIGHT)
    page.keyboard.press("Enter")
    expect(page.locator("#failures details").first).to_have_attribute("open", "")
    page.keyboard.press("/")
    assert focused(page) == "Search"


WORDS_BROKEN_IN_TWO = """() => {
  const [walker, broken] = [document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) {
    for (const { 0: word, index } of walker.currentNode.data.matchAll(/[A-Za-z]+/g)) {
      const range = new Range();
      range.setStart(walker.currentNode, index);
      range.setEnd(walker.currentNode, index + word.length);
      if (range.getClientRects().length > 1) broken.push(word);
    }
  }
  return broken;
}"""


@pytest.mark.parametrize("width", [420, 1280])
def test_names_are_whole_and_the_page_fits(page, width):
    page.set_viewport_size({"width": width, "height": 720})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(WORDS_BROKEN_IN_TWO) == []
    name = page.locator("#grid th", has_text=LONG_NAME)
    assert name.evaluate("(name) => name.scrollWidth <= name.clientWidth && name.clientWidth < innerWidth / 2")


def test_a_failure_among_hundreds_of_columns_is_in_sight(page, tmp_path):
    suite = Element("testsuite")
    for number in range(300):
        add_case(suite, "TestCast.test_pairs", f"pair{number}", failure="wrong" if number == 250 else "")
    ElementTree(suite).write(tmp_path / "a.xml")
    page.goto(write_report(tmp_path, "a.xml") + "#section=matrix")
    expect(page.locator("#grid button")).to_have_count(300)
    expect(page.locator("#grid button.failed")).to_be_in_viewport()
    page.locator("#grid").evaluate("(grid) => grid.scrollBy(1000, 0)")
    box = page.locator("#grid .corner").bounding_box()
    assert (
        page.evaluate("([x, y]) => document.elementFromPoint(x + 20, y + 30).className", [box["x"], box["y"]])
        == "corner"
    )
