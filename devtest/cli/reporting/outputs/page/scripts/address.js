// The address holds all that the page shows: its filters, the page of each list, and the open cell or case.
const FILTERS = ["text", "status", "device", "dtype", "machine", "nowhere"];
const address = () => new URLSearchParams(location.hash.slice(1));

function hashOf(values) {
  const kept = Object.entries(values).filter(([, value]) => value);
  return `#${String(new URLSearchParams(kept)).replaceAll("%2F", "/").replaceAll("%3A", ":")}`;
}

/** The present filters, with changes. */
function filtersWith(changes) {
  const now = address();
  return { ...Object.fromEntries(FILTERS.map((name) => [name, now.get(name)])), ...changes };
}

/** The whole present address, with changes. An empty value takes its key out. */
const addressWith = (changes) => ({ ...Object.fromEntries(address()), ...changes });

/** A link's click handler, which leaves opening another tab or window to the browser. */
const inThisTab = (follow) => (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  follow();
};

function go(values, { replace = false } = {}) {
  const hash = hashOf(values);
  if (hash !== (location.hash || "#")) history[replace ? "replaceState" : "pushState"](null, "", hash);
  dispatchEvent(new Event("moved"));
}
