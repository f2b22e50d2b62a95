
// The tables: each strategy's funnel, pace, shares, shards and hot devices.

const STAGES = {
  asked: "rta_asked_total",
  matched: "rta_matched_total",
  capped: "rta_capped_total",
  bid: "rta_bids_total",
  shown: "rta_impressions_total",
  clicked: "rta_clicks_total",
};
/** The stage of which each is a part. */
const WHOLES = { matched: "asked", capped: "matched", bid: "matched", shown: "bid", clicked: "shown" };
const [SHARD_COMMANDS, SHARD_DURATIONS] = ["rta_store_commands_total", "rta_store_duration_seconds_bucket"];

const tenantAnd = (tenant, name) => [element("span", "quiet", `${tenant} / `), name];

function drawFunnel(scrape, history) {
  const read = (from) => from.records(["tenant", "strategy", "channel"], { ...STAGES, paused: "rta_strategy_paused" });
  const earlier = $("funnel-span").value === "minute" ? read(momentBefore(history, history.length - 1, 60).scrape) : new Map();
  const wanted = $("funnel-filter").value.trim().toLowerCase();
  const isShown = (it) => it.asked !== undefined && `${it.tenant} / ${it.strategy}`.toLowerCase().includes(wanted);
  const records = onChannel([...read(scrape).values()]).filter(isShown).sort((a, b) => a.key.localeCompare(b.key, "en", { numeric: true }));
  const rows = records.map((record) => {
    const count = (stage) => Math.max(0, record[stage] - (earlier.get(record.key)?.[stage] ?? 0));
    const cell = (stage) => {
      if (record[stage] === undefined) return element("span", "quiet", "not tracked");
      const part = count(stage) / count(WHOLES[stage]);
      const share = Number.isFinite(part) ? [element("small", "", ` (${percent(part)})`)] : [];
      return [whole(count(stage)), ...share, bar(count(stage) / count("asked"), stage === "capped" ? "third" : "first")];
    };
    const name = [...tenantAnd(record.tenant, record.strategy), ...(record.paused ? [" ", tag("paused", "bad")] : [])];
    return [name, record.channel, ...Object.keys(STAGES).map(cell)];
  });
  const headings = Object.keys(STAGES).map((stage) => (WHOLES[stage] ? `${stage}, of ${WHOLES[stage]}` : stage));
  show($("funnel"), ...table(["strategy", "channel", ...headings], rows, "No strategy in force matches."));
}

function drawPace(scrape) {
  const columns = { goal: "rta_goal_events", done: "rta_goal_delivered_events", plan: "rta_goal_planned_events" };
  const records = scrape.records(["tenant", "strategy"], { ...columns, pace: "rta_pace_ratio" }).values();
  const rows = [...records].map(({ tenant, strategy, goal, done, plan, pace }) => [
    tenantAnd(tenant, strategy),
    [`${whole(done)} of ${whole(goal)}`, bar(done / goal, "first", plan / goal)],
    plan >= goal ? "all of it" : whole(plan),
    percent(pace),
  ]);
  show($("pace"), ...table(["strategy", "today, on all nodes", "allowed by now", "may bid on"], rows, "No strategy has a goal."));
}

function drawShares(scrape) {
  const records = scrape.records(["tenant", "category"], {
    share: "rta_share_ratio",
    target: "rta_share_target_ratio",
    boost: "rta_share_boost_ratio",
    rate: "rta_share_bid_ratio",
    lacksSupply: "rta_share_lacks_supply",
  });
  const rows = [...records.values()].map(({ tenant, category, share, target, boost, rate, lacksSupply }) => {
    const control = [boost !== 1 && `boosted × ${boost}`, rate < 1 && `held to ${percent(rate)}`, lacksSupply && "lacks supply"];
    const words = control.filter(Boolean).join(", ") || "neutral";
    return [tenantAnd(tenant, category), [percent(share), bar(share, "second", target)], percent(target), words];
  });
  show($("shares"), ...table(["category", "of today's impressions", "target", "control"], rows, "No tenant sets shares."));
}

function drawShards(scrape, history) {
  const moments = [momentBefore(history, history.length - 1, 5), history.at(-1)];
  const records = scrape.records(["shard"], { up: "rta_store_up", queued: "rta_store_queued", errors: "rta_store_errors_total" });
  const rows = [...records.values()].map(({ shard, up, queued, errors }) => {
    const isIts = (series) => series.shard === shard;
    const [earlier, later] = moments.map((moment) => sum(moment.scrape.all(SHARD_COMMANDS).filter(isIts)));
    const rate = Math.max(0, later - earlier) / (moments[1].time - moments[0].time);
    const p99 = quantile(bucketsBetween(...moments.map((it) => it.scrape.all(SHARD_DURATIONS).filter(isIts))), 0.99);
    const figures = [rate, p99 * 1000, queued, errors].map((it) => (Number.isFinite(it) ? rounded(it) : "–"));
    return [shard, up ? tag("up", "good") : tag("down", "bad"), ...figures];
  });
  const counts = whole(sum(scrape.all("rta_store_local_counts")));
  const isEmbedded = scrape.all("rta_store_partitions_up").length === 0;
  const none = isEmbedded ? `None: the embedded store has ${counts} counts.` : "No shard has been reached.";
  show($("shards"), ...table(["shard", "", "commands a second", "p99 ms", "queued", "errors"], rows, none));
}

/** `hot` is null where they are not looked for. */
function drawHot(hot) {
  const rows = (hot?.devices ?? []).slice(0, 5).map(({ md5, rate, is_hot, is_blocked }) => [
    element("code", "", md5),
    rounded(rate),
    is_blocked ? tag("blocked", "bad") : is_hot ? tag("hot", "third") : "",
  ]);
  const none = hot ? `No device comes near ${hot.rate} requests a second.` : "Set `rate` under [hot_devices] to look for them.";
  show($("hot"), ...table(["the busiest, by MD5", "requests a second", ""], rows, none));
}
