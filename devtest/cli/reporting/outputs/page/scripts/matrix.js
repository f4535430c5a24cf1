// The table of tests by device and dtype.
const SYMBOLS = { failed: "✗", "not run": "!", flaky: "~", passed: "✓", "expected failure": "xf", skipped: "○" };
const PASSED_RANK = data.statuses.indexOf("passed");
const MOST_ROWS = 100;
const MOST_CELLS = 5000;
// Past this many columns, a failure could lie far off the screen.
const WIDE = 24;

const testOrder = new Map([...new Map(results.map((each) => [each.test, each])).values()]
  .sort((a, b) => (a.file === b.file ? byName(a.source, b.source) : byName(a.file, b.file)))
  .map((each, index) => [each.test, index]));

function cellButton(cases) {
  const counts = [...Map.groupBy(cases, (each) => each.rank)].sort(([a], [b]) => a - b).map(([rank, some]) => [data.statuses[rank], some.length]);
  const worst = counts[0][0];
  // A case that one machine skipped and another ran is covered.
  const ran = new Set(cases.filter((each) => each.status !== "skipped").map((each) => each.name));
  const isPartial = ["passed", "expected failure"].includes(worst) && cases.some((each) => !ran.has(each.name));
  const { source, device, dtype } = cases[0];
  const tally = counts.map(([status, count]) => `${count} ${status}`).join(", ");
  return make("button", {
    className: `badge ${isPartial ? "partly" : classOf(worst)}`,
    title: `${tally}\n${clipped(cases.find((each) => each.message)?.message ?? "")}`.trim(),
    ariaLabel: `${[source, device, dtype].filter(Boolean).join(" ")}: ${tally}`,
    onclick: () => go(addressWith(cellAddress(cases[0]))),
  }, counts.map(([status, count]) => (cases.length > 1 ? `${SYMBOLS[status]}\u2009${number(count)}` : SYMBOLS[status])).join(" "));
}

/** Only those of these tests: tuples of dtypes can make hundreds in all. */
function columnsOf(tests) {
  const cases = tests.flatMap((cells) => [...cells.values()].flat());
  const columns = [...new Map(cases.map((each) => [each.column, each])).values()];
  const first = new Set(columns.length > WIDE ? cases.filter((each) => each.rank < PASSED_RANK).map((each) => each.column) : []);
  return columns.sort((a, b) => first.has(b.column) - first.has(a.column) || byName(a.device, b.device) || byName(a.dtype, b.dtype));
}

function matrixHead(columns) {
  const devices = [];
  columns.forEach(({ device }, index) => {
    if (device === columns[index - 1]?.device) devices.at(-1).colSpan += 1;
    else devices.push(make("th", { className: "device" }, device || "no device"));
  });
  return make("thead", {},
    make("tr", {}, make("th", { rowSpan: 2, className: "corner" }, "test"), devices),
    make("tr", {}, columns.map(({ dtype }) => make("th", { scope: "col" }, wrappable(dtype || "no dtype")))));
}

/** Each test is a map from a column to its cases. */
function matrixTable(tests) {
  const columns = columnsOf(tests);
  const body = make("tbody");
  let lastFile = "";
  const stops = tests.map((cells) => {
    const { file, source, test } = cells.values().next().value[0];
    if (file !== lastFile) body.append(make("tr", { className: "file" }, make("th", {}, make("div", {}, wrappable(file))), make("td", { colSpan: columns.length })));
    lastFile = file;
    const buttons = columns.map(({ column }) => cells.has(column) && cellButton(cells.get(column)));
    const name = make("th", { scope: "row", className: nowhere.has(test) ? "caution" : "" }, make("div", {}, wrappable(source)));
    body.append(make("tr", {}, name, buttons.map((button) => make("td", {}, button))));
    return buttons.map((element, column) => ({ element, column })).filter(({ element }) => element);
  });
  const grid = make("div", { id: "grid" }, make("table", { role: "grid" }, matrixHead(columns), body));
  // The browser scrolls the focus into view, and must know what the sticky headings cover.
  new ResizeObserver(() => {
    const corner = grid.querySelector(".corner");
    grid.style.scrollPadding = `${corner.offsetHeight + 6}px 6px 6px ${corner.offsetWidth + 6}px`;
  }).observe(grid);
  return withArrowKeys(grid, stops);
}

/** One item for each row of the matrix. */
function testsOf(cases) {
  const tests = [...Map.groupBy(cases, (each) => each.test)].sort(([a], [b]) => testOrder.get(a) - testOrder.get(b));
  return tests.map(([, some]) => Map.groupBy(some, (each) => each.column));
}

function matrix(tests, page, turnTo) {
  const widest = tests.reduce((most, cells) => Math.max(most, cells.size), 1);
  const rows = Math.min(MOST_ROWS, Math.ceil(MOST_CELLS / widest));
  const legend = make("p", { className: "legend" },
    data.statuses.map((status) => badge(status, `${SYMBOLS[status]} ${status}`)),
    badge("partly", "✓ ○ some skipped everywhere"), "Click a cell for its cases, or use the arrow keys and Enter.");
  return [legend, ...paged(tests, rows, page, turnTo, matrixTable)];
}
