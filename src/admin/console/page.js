
// Making elements. Users' names only ever go in as text.

const $ = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

const quiet = (text) => element("p", "quiet", ...withCode(text));
/** The server puts names between backticks. */
const withCode = (text) => text.split(/`([^`]*)`/).map((part, place) => (place % 2 ? element("code", "", part) : part));
const tag = (text, tone) => element("span", `tag ${tone}`, text);
const whole = (number) => Math.round(number).toLocaleString("en");
const rounded = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });
const percent = (part) => `${(part * 100).toFixed(1)}%`;

/** Past this many rows or buttons, a filter serves better than a longer page. */
const MOST_SHOWN = 200;

/** Each cell is a text, an element, or a list of those. */
function table(headings, rows, ifEmpty) {
  if (rows.length === 0) return [quiet(ifEmpty)];
  const row = (kind) => (cells) => element("tr", "", ...cells.map((cell) => element(kind, "", ...[cell].flat())));
  const made = element("table", "", row("th")(headings), ...rows.slice(0, MOST_SHOWN).map(row("td")));
  return rows.length > MOST_SHOWN ? [made, quiet(`${whole(rows.length - MOST_SHOWN)} more are not shown.`)] : [made];
}

/** `part` fills it, and `mark` is where it should be. */
function bar(part, tone, mark) {
  const place = (value) => percent(Math.min(1, value || 0));
  const made = element("div", `bar ${tone}`, element("div", ""));
  made.firstChild.style.width = place(part);
  if (mark !== undefined) made.appendChild(element("span", "")).style.left = place(mark);
  return made;
}

/** Leaves what is there while the user has some of it selected, to copy it. */
function show(place, ...children) {
  const selection = getSelection();
  if (selection.isCollapsed || !place.contains(selection.anchorNode)) place.replaceChildren(...children);
}

/** Keeps the choice, and an open list, unless the values have changed. Returns whether the choice has. */
function offer(select, values, label = (value) => value) {
  const chosen = select.value;
  if ([...select.options].map((option) => option.value).join("\n") !== values.join("\n") || !select.length) {
    select.replaceChildren(...values.map((value) => new Option(label(value), value, false, value === chosen)));
  }
  return select.value !== chosen;
}
