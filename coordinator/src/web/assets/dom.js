// Builds elements and spells figures. Whatever comes from the server becomes a text node, never markup.

/** `make("td.number", {title}, "text", child)`. Children that are null or false are left out. */
export function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

/** Each column is `[heading, row => cell, class]`. */
export function table(columns, rows, whenEmpty) {
  const cells = (tag, content) => columns.map((column) => make(`${tag}.${column[2] ?? ""}`, content(column)));
  const body = rows.map((row) => make("tr", cells("td", ([, cell]) => cell(row))));
  if (rows.length === 0) body.push(make("tr", make("td.empty", { colSpan: columns.length }, whenEmpty)));
  return make("table", make("thead", make("tr", cells("th", ([heading]) => heading))), make("tbody", body));
}

export function bar(share) {
  const filled = make("span");
  filled.style.width = `${Math.min(100, Math.max(0, 100 * share || 0))}%`;
  return make("span.bar", filled);
}

export function badge(word) {
  const element = make("span.badge", word);
  element.dataset.kind = word;
  return element;
}

export function figure(label, value) {
  return make("div.card.figure", make("span.faint", label), make("strong", value));
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const exact = (number) => Math.round(number).toLocaleString("en");

export const count = (number) => (number < 10000 ? exact(number) : compact.format(number));

export const plural = (number, noun) => `${exact(number)} ${noun}${number === 1 ? "" : "s"}`;

export function bytes(number) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  return `${threeDigits.format(number / 1024 ** power)} ${units[power]}`;
}

export function time(milliseconds) {
  if (milliseconds < 10) return `${milliseconds.toFixed(1)} ms`;
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  if (milliseconds < 60000) return `${threeDigits.format(milliseconds / 1000)} s`;
  const seconds = Math.round(milliseconds / 1000);
  return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
}

export function moment(milliseconds) {
  const date = new Date(milliseconds);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}
