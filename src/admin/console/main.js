
// Signing in, and reading the server once a second.

const POLL_MS = 1000;
const PATIENCE_MS = 10_000;
/** The series that the charts and the tables look back at. */
const KEPT = [REQUESTS, DURATIONS, SHARD_COMMANDS, SHARD_DURATIONS];
const KEPT_FOR_A_MINUTE = [...KEPT, ...Object.values(STAGES)];

let [history, latest] = [[], null];

function remember(scrape) {
  const [time, startedAt] = [performance.now() / 1000, (it) => sum(it.all("process_start_time_seconds"))];
  // Counters start again from zero in a new process.
  if (latest && Math.abs(startedAt(latest.scrape) - startedAt(scrape)) > 1) history = [];
  history = history.filter((moment) => moment.time >= time - SHOWN_S);
  history.push({ time, scrape: scrape.part(KEPT_FOR_A_MINUTE), values: new Map() });
  const needed = history.indexOf(momentBefore(history, history.length - 1, 60));
  history.slice(0, needed).forEach((moment) => (moment.scrape = moment.scrape.part(KEPT)));
}

function draw() {
  const { scrape, status, hot, isOperator } = latest;
  document.body.classList.toggle("as-tenant", !isOperator);
  $("node").textContent = `${status.node} · version ${status.version} · policies from ${status.policy_source}`;
  const channels = [...new Set([REQUESTS, STAGES.asked].flatMap((name) => scrape.all(name)).map((it) => it.channel))];
  offer($("channel"), ["", ...channels], (channel) => channel || "all");
  offer($("explain-channel"), channels);
  const refusals = Object.entries(status.refused).map(([tenant, why]) => `Tenant ${tenant} was refused: ${why}`);
  show($("alerts"), ...refusals.map((text) => element("li", "", text)));
  $("alerts").hidden = refusals.length === 0;
  drawCharts(history, isOperator);
  drawFunnel(scrape, history);
  drawPace(scrape);
  drawShares(scrape);
  drawShards(scrape, history);
  drawHot(hot);
  followAudiences(status);
}

function setState(text, tone) {
  Object.assign($("state"), { textContent: text, className: `tag ${tone}` });
}

async function poll() {
  try {
    const options = { signal: AbortSignal.timeout(PATIENCE_MS) };
    const status = await callForJson("v1/status", [], options);
    const scrape = new Scrape(await (await call("metrics", [], options)).text());
    const isOperator = scrape.all("rta_build_info").length > 0;
    const looksForHot = isOperator && latest?.hot !== null;
    const unlessOff = (error) => (error.status === 404 ? null : Promise.reject(error));
    const hot = looksForHot ? await callForJson("v1/hot", [], options).catch(unlessOff) : null;
    remember(scrape);
    latest = { scrape, status, hot, isOperator };
    document.querySelector("main").hidden = $("channel-picker").hidden = false;
    $("sign-out").hidden = !sessionStorage.getItem("token");
    draw();
    setState("live", "good");
  } catch (error) {
    if (error.status === 401) return askForToken(error.message);
    setState(`stale: ${error instanceof Refused ? error.message : "the server does not answer"}`, "bad");
  }
  setTimeout(poll, POLL_MS);
}

function askForToken(reason) {
  $("sign-in-error").textContent = sessionStorage.getItem("token") ? reason : "";
  sessionStorage.removeItem("token");
  document.querySelector("main").hidden = $("channel-picker").hidden = $("sign-out").hidden = true;
  $("sign-in").hidden = false;
  $("token").focus();
  setState("signed out", "quiet");
}

/** Loading the page anew leaves nothing of the last token's on it. */
function useToken(token) {
  sessionStorage.setItem("token", token);
  location.reload();
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  // A header can hold nothing else, and a call with one would fail as if the server were down.
  if (/^[ -~]+$/.test($("token").value.trim())) return useToken($("token").value.trim());
  $("sign-in-error").textContent = "A token has ASCII letters, digits and signs alone.";
};
$("sign-out").onclick = () => useToken("");
$("builder-tenant").onchange = () => {
  write([]);
  draw();
};
$("channel").onchange = $("funnel-span").onchange = $("funnel-filter").oninput = draw;
poll();
