// Building blocks. All text enters the page through `fill`, as text.

const UNPRINTABLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

/** Spells out control and direction characters. */
function printable(value) {
  const spell = (character) => `\\u{${character.charCodeAt(0).toString(16)}}`;
  return String(value).replaceAll("\r\n", "\n").replace(UNPRINTABLE, spell);
}

/** Replaces an element's content. `null`, `false` and "" are skipped. */
function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child == null || child === false || child === "") continue;
    element.append(child instanceof Node ? child : printable(child));
  }
  return element;
}

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, printable(value));
  }
  return fill(element, children);
}

const html = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const section = (id, title, about, ...content) =>
  html("section", { id }, html("h2", {}, title), hint(about), content);

const hint = (...text) => html("p", { class: "hint" }, text);

/** Like `fill`, but what the reader had scrolled or unfolded in the old content stays so in the new. */
function refill(element, ...children) {
  const states = (selector, read) => [...element.querySelectorAll(selector)].map(read);
  const scrolled = states(".scroll, pre", (it) => [it.scrollLeft, it.scrollTop]);
  const unfolded = states("details", (it) => it.open);
  fill(element, children);
  states("details", (it, place) => (it.open = unfolded[place] ?? it.open));
  states(".scroll, pre", (it, place) => scrolled[place]?.some(Boolean) && it.scrollTo(...scrolled[place]));
  return element;
}

const drawnFrom = new WeakMap();

/** Refills an element with what `draw` gives, unless it was last drawn from equal `data`. */
function redraw(element, data, draw) {
  const key = JSON.stringify(data);
  if (drawnFrom.get(element) !== key) refill(element, draw(data));
  drawnFrom.set(element, key);
}

/** Finds `phrase` in any letter case. An empty phrase gives `null`. */
const patternOf = (phrase) => (phrase ? new RegExp(`(${phrase.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i") : null);

const MOST_MARKS = 100;

/** `text`, with the first matches of a `patternOf` marked. */
function marked(text, pattern) {
  if (!pattern) return text;
  const parts = text.split(pattern);
  const rest = parts.splice(2 * MOST_MARKS).join("");
  return [parts.map((part, place) => (place % 2 ? html("mark", {}, part) : part)), rest];
}

const orDash = (format) => (value) => (value == null ? "–" : format(value));
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

const show = {
  score: (score, digits = 3) => orDash((it) => (Math.abs(it) < 1e9 ? it.toFixed(digits) : it.toExponential(3)))(score),
  cost: orDash((cost) => `$${cost.toFixed(cost > 0 && cost < 1 ? 4 : 2)}`),
  tokens: orDash(compact.format),
  time: orDash((seconds) => {
    const whole = Math.round(seconds);
    if (whole < 60) return `${whole < 10 ? seconds.toFixed(1) : whole} s`;
    if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
    return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
  }),
  bytes: orDash((bytes) => {
    const power = Math.min(3, Math.floor(Math.log10(bytes || 1) / 3));
    return `${+(bytes / 1000 ** power).toPrecision(3)} ${["B", "KB", "MB", "GB"][power]}`;
  }),
  count: (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`,
};

const collator = new Intl.Collator(undefined, { numeric: true });

/** How the reader left each table, by its `id`. A live page makes its tables anew. */
const tableStates = new Map();

/**
 * A table that sorts by any column and grows a page at a time. A column has a `title`, the `value`
 * to sort by, and perhaps a `format` for it, a whole `cell` and a `class`. Empty ones are dropped.
 */
function sortableTable(wanted, everyRow, { id, pageSize, onPick }) {
  const columns = wanted.filter((it) => it && everyRow.some((row) => it.value(row) != null));
  let { shown = pageSize, direction = 1, title } = tableStates.get(id) ?? {};
  let [rows, sortedBy] = [everyRow, columns.find((column) => column.title === title)];
  let inOrder;

  function sortBy(column) {
    const first = column.format ? -1 : 1;
    direction = column === sortedBy ? -direction : first;
    sortedBy = column;
    draw();
  }

  function order(rowA, rowB) {
    const [a, b] = [sortedBy.value(rowA), sortedBy.value(rowB)];
    if (a == null || b == null) return (a == null) - (b == null);
    return direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
  }

  const classOf = (column) => `${column.format ? "number" : ""} ${column.class ?? ""}`;
  const content = ({ cell, format, value }, row) =>
    cell ? cell(row) : format ? format(value(row)) : value(row);
  const line = (row) =>
    html("tr", { onclick: () => onPick?.(row) },
      columns.map((column) => html("td", { class: classOf(column) }, content(column, row))));

  const headings = columns.map((column) =>
    html("th", { class: classOf(column), scope: "col" },
      html("button", { onclick: () => sortBy(column), title: column.hint }, column.title)));
  const body = html("tbody");
  const more = html("button", { class: "more", onclick: () => draw(shown + 4 * pageSize) });

  function draw(count = shown) {
    shown = count;
    tableStates.set(id, { shown, direction, title: sortedBy?.title });
    headings.forEach((heading, place) => {
      heading.ariaSort = columns[place] !== sortedBy ? null : direction > 0 ? "ascending" : "descending";
    });
    inOrder = sortedBy ? [...rows].sort(order) : rows;
    fill(body, inOrder.slice(0, shown).map(line));
    fill(more, `Show more (${(rows.length - shown).toLocaleString("en")} left)`);
    more.hidden = rows.length <= shown;
  }

  draw();
  const table = html("table", { class: "rows" }, html("thead", {}, html("tr", {}, headings)), body);
  return {
    element: html("div", { class: "card" }, html("div", { class: "scroll" }, table), more),
    rowsInOrder: () => inOrder,
    setRows(next, count = shown) {
      rows = next;
      draw(count);
    },
  };
}

