
// The three charts. Each line gives its value between two scrapes.

const SHOWN_S = 300;
/** The media allow 2% of replies to be late. Of their 60 ms, the network may take 43. */
const [LATE_S, BUDGET] = [0.017, 0.02];
const [REQUESTS, DURATIONS] = ["rta_requests_total", "rta_request_duration_seconds_bucket"];

const onChannel = (series) => series.filter(({ channel }) => [channel, ""].includes($("channel").value));

function perSecond(name, isWanted = () => true) {
  const total = ({ scrape }) => sum(onChannel(scrape.all(name)).filter(isWanted));
  return (earlier, later) => Math.max(0, total(later) - total(earlier)) / (later.time - earlier.time);
}

const durations = (...moments) => bucketsBetween(...moments.map(({ scrape }) => onChannel(scrape.all(DURATIONS))));
const latencyMs = (part) => (earlier, later) => quantile(durations(earlier, later), part) * 1000;

function budgetUsed(earlier, later) {
  const buckets = durations(earlier, later);
  return ((1 - buckets.find(([bound]) => bound === LATE_S)?.[1] / buckets.at(-1)?.[1]) / BUDGET) * 100;
}

const OPERATORS_CHARTS = {
  rate: {
    title: "Requests a second",
    lines: {
      all: perSecond(REQUESTS),
      "with a bid": perSecond(REQUESTS, (it) => it.outcome === "bid"),
      "without the store": perSecond(REQUESTS, (it) => it.degraded !== "none"),
    },
  },
  latency: { title: "Latency, ms", windowS: 5, lines: { p50: latencyMs(0.5), p99: latencyMs(0.99) } },
  budget: {
    title: "Timeout budget used",
    windowS: 60,
    leastTop: 100,
    lines: { "% of the late replies allowed, in the last minute": budgetUsed },
  },
};

/** Latency is of a whole channel, and so the operator's. */
const TENANTS_CHARTS = {
  rate: {
    title: "A second, summed over strategies",
    lines: { matched: perSecond("rta_matched_total"), bid: perSecond("rta_bids_total"), capped: perSecond("rta_capped_total") },
  },
  latency: {
    title: "Events a second",
    windowS: 5,
    lines: { shown: perSecond("rta_impressions_total"), clicked: perSecond("rta_clicks_total") },
  },
};

function shape(kind, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", kind);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

/** The latest moment that is at least so long before the one at `place`, or else the first. */
function momentBefore(history, place, seconds) {
  return history.findLast(({ time }) => time <= history[place].time - seconds) ?? history[0];
}

function drawChart(card, { title, lines, windowS = 0.5, leastTop = 0 }, history) {
  // Each moment remembers its values, since the series that they came from are soon dropped.
  const valueAt = (name, place) => {
    const [{ values }, key] = [history[place], `${$("channel").value}\n${card.id}\n${name}`];
    if (!values.has(key)) values.set(key, place ? lines[name](momentBefore(history, place, windowS), history[place]) : NaN);
    return values.get(key);
  };
  const drawn = Object.keys(lines).map((name, number) => {
    return { name, tone: ["first", "second", "third"][number], values: history.map((_, place) => valueAt(name, place)) };
  });
  const highest = Math.max(leastTop, ...drawn.flatMap(({ values }) => values.filter(Number.isFinite))) || 1;
  const top = [1, 2, 4, 6, 8, 10].map((step) => step * 10 ** Math.floor(Math.log10(highest))).find((it) => it >= highest);
  const [left, width, height, now] = [46, card.clientWidth - 34, 112, history.at(-1).time];
  const spanS = Math.max(30, now - history[0].time);
  const [x, y] = [(time) => width - ((now - time) / spanS) * (width - left), (value) => height - (value / top) * (height - 6)];

  const grid = [0, top / 2, top].flatMap((value) => [
    shape("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
    shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, rounded(value)),
  ]);
  const paths = drawn.map(({ tone, values }) => {
    const step = (value, place) => `${Number.isFinite(values[place - 1]) ? "L" : "M"}${x(history[place].time)},${y(value)}`;
    return shape("path", { class: tone, d: values.map((it, place) => (Number.isFinite(it) ? step(it, place) : "")).join("") });
  });
  const times = [
    shape("text", { x: left, y: height + 16 }, `${whole(spanS)} s ago`),
    shape("text", { x: width, y: height + 16, "text-anchor": "end" }, "now"),
  ];
  const legend = drawn.map(({ name, tone, values }) => {
    const figure = element("span", `figure ${tone}`, Number.isFinite(values.at(-1)) ? rounded(values.at(-1)) : "–");
    return element("span", "", figure, element("small", "", name));
  });
  const picture = shape("svg", { role: "img", "aria-label": title }, ...grid, ...times, ...paths);
  show(card, element("h2", "", title), element("div", "legend", ...legend), picture);
}

function drawCharts(history, isOperator) {
  const charts = isOperator ? OPERATORS_CHARTS : TENANTS_CHARTS;
  const cards = Object.keys(OPERATORS_CHARTS).map($);
  cards.forEach((card) => (card.hidden = !charts[card.id]));
  cards.filter((card) => !card.hidden).forEach((card) => drawChart(card, charts[card.id], history));
}
