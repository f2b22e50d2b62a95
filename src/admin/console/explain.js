
// The form for explain, and its answer.

let explaining = new AbortController();

function askToExplain(signal) {
  const [channel, captured] = [["channel", $("explain-channel").value], $("captured").value.trim()];
  if (captured) {
    const body = Uint8Array.from(atob(captured), (letter) => letter.charCodeAt(0));
    return callForJson("v1/explain/request", [channel], { method: "POST", body, signal });
  }
  const ids = [...$("ids").children].map((line) => [...line.children].map((field) => field.value.trim()));
  const given = [channel, ["os", $("os").value], ["ip", $("ip").value.trim()], ...ids].filter(([, value]) => value);
  return callForJson("v1/explain", given, { signal });
}

function finding({ tenant, strategy, bids, decided_by, reason, audiences, caps, price }) {
  const membership = ({ name, is_member }) => `${is_member === null ? "not looked up:" : is_member ? "in" : "not in"} ${name}`;
  const details = [
    ...Object.entries(price ?? {}).map((pair) => pair.join(" ")),
    ...caps.map(({ name, used, limit }) => `cap ${name}: ${used === null ? "not read" : `${used} of ${limit}`}`),
    ...audiences.map(membership),
  ];
  const [name, verdict] = [element("b", "", ...tenantAnd(tenant, strategy)), bids ? "bids" : `skips: ${decided_by}`];
  const heading = element("p", "", name, " ", tag(verdict, bids ? "good" : "quiet"));
  return element("div", "finding", heading, element("p", "", ...withCode(reason)), element("small", "", details.join(" · ")));
}

function drawExplanation({ channel, outcome, notes, ids, strategies, reply, decoded_reply }) {
  const idRows = ids.map(({ kind, md5, dropped, is_counted, audiences }) => [
    kind,
    element("code", "", md5 ?? "–"),
    dropped ? tag(`dropped: ${dropped.replaceAll("_", " ")}`, "bad") : is_counted ? "used; caps count under it" : "used",
    audiences.join(", "),
  ]);
  const findings = strategies.toSorted((a, b) => b.bids - a.bids).slice(0, MOST_SHOWN).map(finding);
  const rest = strategies.length - findings.length;
  $("explanation").replaceChildren(
    element("h2", "", `On ${channel}: ${outcome.replace("_", " ")}`),
    ...notes.map((note) => element("p", "third", ...withCode(note))),
    ...table(["id", "MD5", "", "in"], idRows, "The request has no id."),
    ...findings,
    ...(rest > 0 ? [quiet(`${whole(rest)} more are not shown. \`rta-edge explain\` lists them all.`)] : []),
    element("p", "", "Reply: ", element("code", "", JSON.stringify(decoded_reply))),
    element("p", "quiet", "In Base64: ", element("code", "", reply)),
  );
}

$("explain").onsubmit = async (event) => {
  event.preventDefault();
  explaining.abort();
  const { signal } = (explaining = new AbortController());
  [$("explanation").hidden, $("explain-error").textContent] = [true, ""];
  try {
    drawExplanation(await askToExplain(signal));
    $("explanation").hidden = false;
    $("explanation").scrollIntoView({ block: "nearest" });
  } catch (error) {
    const isNotBase64 = error.name === "InvalidCharacterError";
    if (!signal.aborted) $("explain-error").textContent = isNotBase64 ? "The captured request is not Base64." : error.message;
  }
};

$("another-id").onclick = () => {
  const field = $("ids").appendChild($("ids").firstElementChild.cloneNode(true)).lastElementChild;
  field.value = "";
  field.focus();
};
