
// Reading /metrics, which has only its own series for a tenant.

class Scrape {
  #series = new Map();

  constructor(text) {
    for (const [, name, written = "", value] of text.matchAll(/(?:^|\n)(\w+)(?:\{([^\n]*)\})? (\S+)/g)) {
      const unescaped = (text) => text.replace(/\\(.)/g, (_, letter) => (letter === "n" ? "\n" : letter));
      const labels = [...written.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map(([, key, text]) => [key, unescaped(text)]);
      if (!this.#series.has(name)) this.#series.set(name, []);
      this.#series.get(name).push({ ...Object.fromEntries(labels), value: Number(value) });
    }
  }

  all(name) {
    return this.#series.get(name) ?? [];
  }

  /** One record for each set of these labels. Its figures are named by `columns`, and are summed over other labels. */
  records(labels, columns) {
    const records = new Map();
    for (const [column, name] of Object.entries(columns)) {
      for (const series of this.all(name)) {
        const key = labels.map((label) => series[label]).join("\n");
        if (!records.has(key)) records.set(key, { key, ...Object.fromEntries(labels.map((it) => [it, series[it]])) });
        records.get(key)[column] = (records.get(key)[column] ?? 0) + series.value;
      }
    }
    return records;
  }

  /** Only the series of these names, which is all that is worth keeping of an earlier scrape. */
  part(names) {
    const part = new Scrape("");
    names.forEach((name) => part.#series.set(name, this.all(name)));
    return part;
  }
}

const sum = (series) => series.reduce((total, { value }) => total + value, 0);

/** A histogram's cumulative counts between two scrapes, as [bound in seconds, count], in order. */
function bucketsBetween(earlier, later) {
  const counts = new Map();
  for (const [sign, series] of [[-1, earlier], [1, later]]) {
    for (const { le, value } of series) counts.set(le, (counts.get(le) ?? 0) + sign * value);
  }
  return [...counts].map(([le, count]) => [le === "+Inf" ? Infinity : Number(le), count]).sort((a, b) => a[0] - b[0]);
}

/** In seconds, spread evenly within a bucket as Prometheus does. NaN with no requests. */
function quantile(buckets, part) {
  const wanted = part * buckets.at(-1)?.[1];
  if (!(wanted > 0)) return NaN;
  const place = buckets.findIndex(([, count]) => count >= wanted);
  const [[low, before], [high, count]] = [buckets[place - 1] ?? [0, 0], buckets[place]];
  return high === Infinity ? low : low + ((high - low) * (wanted - before)) / (count - before);
}
