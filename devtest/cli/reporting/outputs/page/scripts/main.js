// Draws what the address asks for, and turns the user's choices into a new address.
const ROWS_A_PAGE = 15;
const SHORT = 16;
const form = find("form[role=search]");

function table(columns, rows) {
  const line = (tag, cells) => make("tr", {}, cells.map((text) => (text.length > SHORT ? make(tag, {}, wrappable(text)) : make(tag, { className: "short" }, text))));
  return make("div", { className: "list" }, make("table", {}, make("thead", {}, line("th", columns)), make("tbody", {}, rows.map((row) => line("td", row)))));
}

const listView = (list) => ({
  ...list,
  total: list.rows.length,
  select: (filter) => filter.rowsOf(list),
  draw: (rows, page, turnTo) => paged(rows, ROWS_A_PAGE, page, turnTo, (some) => table(list.columns, some)),
});

function casesView(title, tone, statuses) {
  const among = (cases) => cases.filter((each) => statuses.includes(each.status));
  return { title, tone, total: among(results).length, select: (filter) => worstFirst(among(filter.results)), draw: caseList };
}

const views = [
  ...data.trouble.map(listView),
  casesView("Failures", "bad", ["failed", "not run"]),
  casesView("Flaky cases", "caution", ["flaky"]),
  { title: "Matrix", tone: "plain", total: testOrder.size, select: (filter) => testsOf(filter.results), draw: matrix },
  ...data.lists.map(listView),
].filter((view) => view.total);

for (const view of views) {
  view.id = view.title.toLowerCase().replaceAll(" ", "-");
  view.heading = make("h2", { className: view.tone, tabIndex: -1 });
  view.body = make("div");
  view.section = make("section", { id: view.id }, view.heading, view.body);
  view.link = make("a", { className: view.tone, onclick: inThisTab(() => {
    go(addressWith({ section: view.id }));
    jumpTo(view);
  }) });
  find("main").append(view.section);
  find("nav").append(view.link);
}

function jumpTo(view) {
  view?.heading.focus({ preventScroll: true });
  view?.heading.scrollIntoView();
}

function showFilters(wanted, filter) {
  for (const field of CHOICES) {
    const [select, value] = [form.elements[field], wanted.get(field) ?? ""];
    // A link from another run may name what this one lacks.
    if (![...select.options].some((each) => each.value === value)) select.append(make("option", { value }, value));
    select.value = value;
    select.hidden = select.length < 3 && !value;
  }
  form.elements.text.value = wanted.get("text") ?? "";
  form.elements.nowhere.checked = Boolean(wanted.get("nowhere"));
  form.elements.nowhere.parentElement.hidden = !nowhere.size && !form.elements.nowhere.checked;
  form.elements.clear.hidden = !filter.isOn;
  find("output").value = filter.isOn ? `${number(filter.results.length)} of ${number(results.length)} cases` : "";
}

let shownFilters, shownSection, filter;

function show() {
  const wanted = address();
  const filters = hashOf(filtersWith({}));
  shownSection = wanted.get("section");
  if (filters !== shownFilters) {
    shownFilters = filters;
    filter = filterOf(wanted);
    showFilters(wanted, filter);
    views.forEach((view) => Object.assign(view, { items: view.select(filter), page: undefined }));
    find("#no-match").hidden = !filter.isOn || views.some((view) => view.items.length);
  }
  for (const view of views) {
    const { id, title, items, total } = view;
    view.link.href = hashOf(addressWith({ ...CLOSED, section: id }));
    const page = wanted.get(`${id}-page`);
    if (page === view.page) continue;
    view.page = page;
    const count = items.length < total ? ` (${number(items.length)} of ${number(total)})` : view.tone === "plain" ? "" : ` (${number(total)})`;
    view.heading.textContent = view.link.textContent = title + count;
    view.section.hidden = view.link.hidden = !items.length;
    const turnTo = (other) => go(addressWith({ [`${id}-page`]: other > 1 && other }));
    view.body.replaceChildren(...(items.length ? view.draw(items, page, turnTo) : []));
  }
  showDialog(wanted, filter);
}

for (const field of CHOICES) {
  const values = [...new Set(results.map((each) => each[field] || NONE))].sort(byName);
  form.elements[field].append(make("option", { value: "" }, `any ${field}`), ...values.map((value) => make("option", { value }, value)));
}

// A search is one step of the history, however many keys it took.
let typedInto;
form.addEventListener("input", ({ target }) => {
  const isTyping = target === form.elements.text;
  const value = target.type === "checkbox" ? target.checked && "1" : target.value;
  go(filtersWith({ [target.name]: value }), { replace: isTyping && typedInto === location.hash });
  typedInto = isTyping && value ? location.hash : undefined;
});
form.addEventListener("submit", (event) => event.preventDefault());
form.elements.clear.addEventListener("click", () => {
  go({});
  form.elements.text.focus();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target === form.elements.text || dialog.open) return;
  event.preventDefault();
  form.elements.text.focus();
});

// The browser scrolls the focus into view, and must know what the sticky bar covers.
const measureBar = () => document.documentElement.style.setProperty("--bar", `${find("#bar").offsetHeight}px`);
new ResizeObserver(measureBar).observe(find("#bar"));

function followAddress() {
  const before = shownSection;
  show();
  measureBar();
  if (shownSection !== before && !dialog.open) jumpTo(views.find((view) => view.id === shownSection));
}

addEventListener("moved", show);
addEventListener("hashchange", followAddress);
find("#needs-script").remove();
find("#bar").hidden = false;
followAddress();
