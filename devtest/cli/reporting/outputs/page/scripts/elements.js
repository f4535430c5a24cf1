// Text reaches the page only through `make`, as text nodes.
const LONGEST_LINE = 400;
const find = (selector) => document.querySelector(selector);
const number = (count) => count.toLocaleString("en");
const clipped = (text) => (text.length > LONGEST_LINE ? `${text.slice(0, LONGEST_LINE)}…` : text);
const badge = (status, text = status) => make("span", { className: `badge ${classOf(status)}` }, text);
const classOf = (status) => status.replaceAll(" ", "-");

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** Lets a name wrap between its parts. Only a part that is longer than any word may wrap inside. */
function wrappable(text) {
  const parts = text.split(/(?<=[\w\])][_./:,]+)(?=[A-Za-z])|(?=\[)/);
  return parts.flatMap((part) => part.split(/(\S{28})(?=\S{4})/u).filter(Boolean)).flatMap((part, index) => (index ? [make("wbr"), part] : part));
}

/** Draws one page of `items`, below buttons that call `turnTo` with another page's number. */
function paged(items, size, wanted, turnTo, draw) {
  const last = Math.max(1, Math.ceil(items.length / size));
  const page = Math.min(Math.max(Math.trunc(wanted) || 1, 1), last);
  const some = items.slice((page - 1) * size, page * size);
  if (last === 1) return [draw(some)];
  const buttons = Object.entries({ First: 1, Previous: page - 1, Next: page + 1, Last: last }).map(([name, to]) => {
    const onclick = ({ target }) => {
      const holder = target.closest(".pager").parentElement;
      turnTo(to);
      (holder.querySelector(`.pager [name=${name}]:enabled`) ?? holder.querySelector(".pager :enabled")).focus();
    };
    return make("button", { name, onclick, disabled: to === page || to < 1 || to > last }, name);
  });
  const first = (page - 1) * size + 1;
  return [make("div", { className: "pager" }, buttons, `${number(first)}–${number(first + some.length - 1)} of ${number(items.length)}`), draw(some)];
}

/** Makes a group one stop for the Tab key. `rows` holds, for each row, its {element, column}s. */
function withArrowKeys(group, rows) {
  const places = new Map(rows.flatMap((row, y) => row.map(({ element }, x) => [element, [y, x]])));
  let current = rows[0][0].element;
  places.forEach((_, element) => (element.tabIndex = element === current ? 0 : -1));
  group.addEventListener("focusin", ({ target }) => {
    if (!places.has(target)) return;
    current.tabIndex = -1;
    (current = target).tabIndex = 0;
  });
  group.addEventListener("keydown", (event) => {
    if (!places.has(event.target) || event.altKey || event.metaKey) return;
    const [y, x] = places.get(event.target);
    const row = rows[y];
    const distance = (each) => Math.abs(each.column - row[x].column);
    const inRow = (to) => rows[Math.min(Math.max(to, 0), rows.length - 1)].reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const isWhole = event.ctrlKey || rows.length === places.size;
    const moves = {
      ArrowLeft: row[x - 1] ?? row[x], ArrowRight: row[x + 1] ?? row[x],
      ArrowUp: inRow(y - 1), ArrowDown: inRow(y + 1), PageUp: inRow(y - 10), PageDown: inRow(y + 10),
      Home: (isWhole ? rows[0] : row)[0], End: (isWhole ? rows.at(-1) : row).at(-1),
    };
    if (!moves[event.key]) return;
    event.preventDefault();
    moves[event.key].element.focus({ preventScroll: true });
    moves[event.key].element.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
  return group;
}
