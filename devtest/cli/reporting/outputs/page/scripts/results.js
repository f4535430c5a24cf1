// The results that __init__.py packed, and which of them a filter lets through.
const data = JSON.parse(document.getElementById("data").textContent);
const TEXT_FIELDS = ["file", "source", "name", "device", "dtype", "machine", "target", "message", "details", "replay"];
const CHOICES = ["status", "device", "dtype", "machine"];
const NONE = "(none)";
const byName = new Intl.Collator("en", { numeric: true }).compare;
const keyOf = (...parts) => parts.join("\0");
const nowhere = new Set(data.nowhere.map((test) => keyOf(...test)));

const results = data.results.map(([rank, seconds, ...texts], index) => {
  const result = { rank, status: data.statuses[rank], seconds, texts, pictures: data.pictures[index] };
  TEXT_FIELDS.forEach((field, place) => (result[field] = data.texts[texts[place]]));
  result.test = keyOf(result.file, result.source);
  result.column = keyOf(result.device, result.dtype);
  return result;
});

function propertiesOf(result) {
  const texts = result.texts.slice(TEXT_FIELDS.length).map((each) => data.texts[each]);
  return texts.flatMap((name, index) => (index % 2 ? [] : [[name, texts[index + 1]]]));
}

let lowerTexts;

function filterOf(wanted) {
  const words = (wanted.get("text") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const chosen = CHOICES.map((field) => [field, wanted.get(field)]).filter(([, value]) => value);
  const isNowhereOnly = Boolean(wanted.get("nowhere"));
  // Many results share each text, so each text is searched once.
  const hits = words.map((word) => (lowerTexts ??= data.texts.map((text) => text.toLowerCase())).map((text) => text.includes(word)));
  return {
    isOn: words.length > 0 || chosen.length > 0 || isNowhereOnly,
    results: results.filter((each) =>
      chosen.every(([field, value]) => (each[field] || NONE) === value) &&
      hits.every((hit) => each.texts.some((text) => hit[text])) &&
      (!isNowhereOnly || nowhere.has(each.test))),
    rowsOf: ({ title, columns, rows }) => rows.filter((row) =>
      chosen.every(([field, value]) => row[columns.indexOf(field)] === value) &&
      words.every((word) => row.some((text) => text.toLowerCase().includes(word))) &&
      (!isNowhereOnly || title.endsWith("ran nowhere"))),
  };
}
