// Text reaches the page only through `make`, as text nodes. No list draws more than one page of its rows.
const data = JSON.parse(document.getElementById("data").textContent);
const TEXT_FIELDS = ["file", "source", "name", "device", "dtype", "machine", "target", "message", "details", "replay"];
const SYMBOLS = { failed: "✗", "not run": "!", flaky: "~", passed: "✓", "expected failure": "xf", skipped: "○" };
const NONE = "(none)";
const MOST_COLUMNS = 120;
const byName = new Intl.Collator("en", { numeric: true }).compare;
const find = (selector) => document.querySelector(selector);
const number = (count) => count.toLocaleString("en");
const keyOf = (...parts) => parts.join("\0");
const classOf = (status) => status.replace(" ", "-");
const clipped = (text) => (text.length > 400 ? `${text.slice(0, 400)}…` : text);

const results = data.results.map((row) => {
  const result = { rank: row[0], status: data.statuses[row[0]], seconds: row[1] };
  TEXT_FIELDS.forEach((field, index) => (result[field] = data.texts[row[index + 2]]));
  result.test = keyOf(result.file, result.source);
  result.column = keyOf(result.device, result.dtype);
  return result;
});

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function paged(items, size, draw) {
  const holder = make("div");
  const show = (start, focused) => {
    const end = Math.min(start + size, items.length);
    const moves = { First: 0, Previous: Math.max(0, start - size), Next: end, Last: items.length - 1 - ((items.length - 1) % size) };
    const buttons = Object.entries(moves).map(([label, to]) =>
      make("button", { disabled: to === start || to >= items.length, onclick: () => show(to, label) }, label));
    const pager = make("div", { className: "pager" }, buttons, `${number(start + 1)}–${number(end)} of ${number(items.length)}`);
    holder.replaceChildren(...(items.length > size ? [pager] : []), draw(items.slice(start, end)));
    buttons.find((button) => button.textContent === focused)?.focus();
  };
  show(0);
  return holder;
}

function section(title, tone, count, body) {
  return make("section", {}, make("h2", { className: tone }, tone === "plain" ? title : `${title} (${number(count)})`), body);
}

function listSection({ title, tone, columns, rows }) {
  const line = (tag, cells) => make("tr", {}, cells.map((text) => make(tag, {}, clipped(text))));
  const draw = (some) => make("table", {}, make("thead", {}, line("th", columns)), make("tbody", {}, some.map((row) => line("td", row))));
  return section(title, tone, rows.length, paged(rows, 15, draw));
}

function replay(command) {
  const text = make("pre", {}, command);
  const copy = ({ target }) => {
    // The selection is what remains to a page that is not served securely, which has no clipboard.
    getSelection().selectAllChildren(text);
    navigator.clipboard?.writeText(command).then(() => (target.textContent = "Copied"));
  };
  return make("div", { className: "replay" }, make("button", { onclick: copy }, "Copy"), text);
}

function caseList(cases) {
  const entry = (each) => {
    const place = [each.target || each.file, data.machines.length > 1 && each.machine, `${each.seconds} s`];
    const summary = make("summary", {},
      make("span", { className: `badge ${classOf(each.status)}` }, each.status),
      make("b", {}, clipped(each.name)),
      make("small", {}, place.filter(Boolean).join(" · ")),
      make("span", {}, clipped(each.message)));
    const details = each.details || each.message;
    return make("details", { open: cases.length <= 3 }, summary, each.replay && replay(each.replay), details && make("pre", {}, details));
  };
  return paged(cases.toSorted((a, b) => a.rank - b.rank), 20, (some) => make("div", {}, some.map(entry)));
}

function openCases(title, cases) {
  find("dialog > div").replaceChildren(make("h2", {}, clipped(title)), caseList(cases));
  find("dialog").showModal();
}

function cell(cases) {
  if (!cases) return make("td");
  const counts = [...Map.groupBy(cases, (each) => each.rank)].sort(([a], [b]) => a - b).map(([rank, some]) => [data.statuses[rank], some.length]);
  const worst = counts[0][0];
  // A case that one machine skipped and another ran is covered.
  const ran = new Set(cases.filter((each) => each.status !== "skipped").map((each) => each.name));
  const isPartial = ["passed", "expected failure"].includes(worst) && cases.some((each) => !ran.has(each.name));
  const { source, device, dtype } = cases[0];
  const title = [counts.map(([status, count]) => `${count} ${status}`).join(", "), clipped(cases.find((each) => each.message)?.message ?? "")];
  const button = make("button", {
    className: `badge ${isPartial ? "partly" : classOf(worst)}`,
    title: title.join("\n").trim(),
    ariaLabel: `${device} ${dtype}: ${title[0]}`,
    onclick: () => openCases([source, device, dtype].filter(Boolean).join(" · "), cases),
  }, counts.map(([status, count]) => (cases.length > 1 ? `${SYMBOLS[status]}\u2009${number(count)}` : SYMBOLS[status])).join(" "));
  return make("td", {}, button);
}

const nowhere = new Set(data.nowhere.map((test) => keyOf(...test)));

function grid(tests) {
  // Only this page's columns: tuples of dtypes can make hundreds in all.
  const every = [...new Set(tests.flatMap((cases) => cases.map((each) => each.column)))];
  const columns = every.map((key) => key.split("\0")).sort((a, b) => byName(a[0], b[0]) || byName(a[1], b[1])).slice(0, MOST_COLUMNS);
  const devices = [...Map.groupBy(columns, ([device]) => device)];
  const head = make("thead", {},
    make("tr", {}, make("th", { rowSpan: 2 }), devices.map(([device, some]) => make("th", { colSpan: some.length }, device || "no device"))),
    make("tr", {}, columns.map(([, dtype]) => make("th", { title: dtype }, dtype || "no dtype"))));
  const rows = tests.flatMap((cases, index) => {
    const { file, source, test } = cases[0];
    const cells = Map.groupBy(cases, (each) => each.column);
    const name = make("th", { scope: "row", title: source, className: nowhere.has(test) ? "caution" : "" }, clipped(source));
    const row = make("tr", {}, name, columns.map((column) => cell(cells.get(keyOf(...column)))));
    if (file === (tests[index - 1]?.[0].file ?? "")) return row;
    return [make("tr", { className: "file" }, make("th", { title: file }, file), make("td", { colSpan: columns.length })), row];
  });
  const cut = every.length > MOST_COLUMNS && make("p", {}, `These are ${MOST_COLUMNS} of ${every.length} columns: choose a device or a dtype.`);
  return make("div", { className: "scroll" }, cut, make("table", {}, head, make("tbody", {}, rows)));
}

function setUpMatrix() {
  const form = find("#matrix form");
  const choices = ["status", "device", "dtype", "machine"];
  for (const field of choices) {
    const values = [...new Set(results.map((each) => each[field] || NONE))].sort(byName);
    form.elements[field].append(make("option", { value: "" }, `any ${field}`), ...values.map((value) => make("option", { value }, value)));
    form.elements[field].hidden = values.length < 2;
  }
  const tests = [...Map.groupBy(results, (each) => each.test).values()];
  tests.sort(([a], [b]) => (a.file === b.file ? byName(a.source, b.source) : byName(a.file, b.file)));
  const update = () => {
    const words = form.elements.text.value.toLowerCase().split(/\s+/).filter(Boolean);
    const chosen = choices.map((field) => [field, form.elements[field].value]).filter(([, value]) => value);
    const searched = (each) => (each.searched ??= keyOf(each.test, each.name, each.target, each.message).toLowerCase());
    const matches = (each) => chosen.every(([field, value]) => (each[field] || NONE) === value) && words.every((word) => searched(each).includes(word));
    const candidates = form.elements.nowhere.checked ? tests.filter(([first]) => nowhere.has(first.test)) : tests;
    const shown = candidates.map((cases) => cases.filter(matches)).filter((cases) => cases.length);
    find("output").value = `tests: ${number(shown.length)}, cases: ${number(shown.reduce((sum, cases) => sum + cases.length, 0))}`;
    find("#grid").replaceChildren(shown.length ? paged(shown, 100, grid) : make("p", {}, "No case matches."));
  };
  form.oninput = update;
  form.onsubmit = (event) => event.preventDefault();
  const key = (className, text) => make("span", { className: `badge ${className}` }, text);
  find("#legend").append(...data.statuses.map((status) => key(classOf(status), `${SYMBOLS[status]} ${status}`)),
    key("partly", "✓ ○ some skipped everywhere"), "Click a cell for its cases.");
  find("#matrix").hidden = false;
  update();
}

function casesSection(title, tone, statuses) {
  const cases = results.filter((each) => statuses.includes(each.status));
  return cases.length ? [section(title, tone, cases.length, caseList(cases))] : [];
}

find("#before").append(
  ...data.overview.map(listSection),
  ...casesSection("Failures", "bad", ["failed", "not run"]),
  ...casesSection("Flaky cases", "caution", ["flaky"]),
  ...data.untested.map(listSection));
if (results.length) setUpMatrix();
find("#after").append(...data.background.map(listSection));
document.querySelectorAll("section:not([hidden]) > h2").forEach((heading) => {
  heading.id = `${heading.textContent.replace(/ \(.*/, "").toLowerCase().replaceAll(" ", "-")}-section`;
  find("nav").append(make("a", { href: `#${heading.id}`, className: heading.className }, heading.textContent));
});
find("dialog").onclick = ({ target, currentTarget }) => target === currentTarget && currentTarget.close();
find("#needs-script").remove();
