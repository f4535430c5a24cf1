// Lists of cases, and the dialog that shows those of one cell or link.
const CASES_A_PAGE = 20;
const dialog = find("dialog");
// Which results the dialog shows. They name a case, so a link also works in a later run's report.
const OPEN_KEYS = { test: "source", case: "name", file: "file", on: "device", as: "dtype", at: "machine", target: "target" };
const CLOSED = Object.fromEntries(Object.keys(OPEN_KEYS).map((key) => [key, ""]));

const cellAddress = ({ source, file, device, dtype }) => ({ ...CLOSED, test: source, file: file || NONE, on: device || NONE, as: dtype || NONE });
const caseAddress = ({ name, file, machine, target }) => ({ case: name, file, at: data.machines.length > 1 && machine, target });

function replayLine(command) {
  const text = make("pre", {}, command);
  const copy = ({ target }) => {
    // The selection is what remains to a page that may not use the clipboard.
    getSelection().selectAllChildren(text);
    navigator.clipboard?.writeText(command).then(() => (target.textContent = "Copied"), () => {});
  };
  return make("div", { className: "replay" }, make("button", { onclick: copy }, "Copy"), text);
}

function picture(place) {
  const image = make("img", { src: data.images[place], alt: "Where the output is wrong" });
  return make("figure", {}, image, make("figcaption", {}, "The output, with its last axis across. Wrong elements are red."));
}

function caseEntry(each, open) {
  const place = [each.target !== each.name && (each.target || each.file), data.machines.length > 1 && each.machine, `${each.seconds} s`];
  const summary = make("summary", {},
    badge(each.status),
    make("b", {}, wrappable(each.name)),
    make("small", {}, wrappable(place.filter(Boolean).join(" · "))),
    each.message && make("span", { className: "message" }, clipped(each.message)));
  const link = caseAddress(each);
  const text = each.details || each.message;
  const properties = propertiesOf(each).flatMap(([name, value]) => [make("dt", {}, wrappable(name)), make("dd", {}, value)]);
  return make("details", { open }, summary,
    make("div", { className: "evidence" }, each.pictures?.map(picture), text && make("pre", {}, text)),
    properties.length > 0 && make("dl", {}, properties),
    each.replay && replayLine(each.replay),
    make("a", { href: hashOf(link), onclick: inThisTab(() => go(addressWith({ ...CLOSED, ...link }))) }, "Link to this case"));
}

const worstFirst = (cases) => cases.toSorted((a, b) => a.rank - b.rank || (a.file === b.file ? byName(a.name, b.name) : byName(a.file, b.file)));

function caseList(cases, page, turnTo) {
  return paged(cases, CASES_A_PAGE, page, turnTo, (some) => {
    const entries = some.map((each) => caseEntry(each, cases.length <= 3));
    return withArrowKeys(make("div", {}, entries), entries.map((entry) => [{ element: entry.firstChild, column: 0 }]));
  });
}

let shownInDialog;

function showDialog(wanted, filter) {
  const asked = Object.entries(OPEN_KEYS).map(([key, field]) => [field, wanted.get(key)]).filter(([, value]) => value);
  const isOpen = Boolean(wanted.get("test") || wanted.get("case"));
  const key = isOpen && JSON.stringify([asked, filtersWith({})]);
  if (key === shownInDialog) return;
  shownInDialog = key;
  if (!isOpen) return dialog.close();
  const cases = worstFirst(filter.results.filter((each) => asked.every(([field, value]) => (each[field] || NONE) === value)));
  const title = ["test", "case", "on", "as"].map((each) => wanted.get(each)).filter((each) => each && each !== NONE);
  const body = dialog.querySelector(".cases");
  const turnTo = (page) => body.replaceChildren(...caseList(cases, page, turnTo));
  dialog.querySelector("h2").replaceChildren(...wrappable(title.join(" · ")));
  if (cases.length) turnTo(1);
  else body.replaceChildren(make("p", {}, "This report has no such case."));
  dialog.showModal();
  (body.querySelector("summary") ?? dialog.querySelector("button")).focus({ preventScroll: true });
  body.scrollTop = 0;
}

const closeDialog = () => go(addressWith(CLOSED));
dialog.querySelector("button").addEventListener("click", closeDialog);
dialog.addEventListener("cancel", closeDialog);
// The dialog's content fills it, so only a click on the backdrop has the dialog itself as its target.
dialog.addEventListener("click", ({ target }) => {
  if (target === dialog) closeDialog();
});
