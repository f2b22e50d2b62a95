
// The audience builder. The text field holds the expression, and the buttons write in it.

const builder = { audiences: [], listed: null, counting: new AbortController(), timer: 0 };

const audiencesPath = () => `v1/tenants/${encodeURIComponent($("builder-tenant").value)}/audiences`;
const words = () => $("expression").value.match(/[()]|[^\s()]+/g) ?? [];
const needsOperand = () => /^(and|or|not|\(|)$/i.test(words().at(-1) ?? "");

/** Reads the list when the tenant, its policy or its index has changed. */
async function followAudiences(status) {
  if (offer($("builder-tenant"), status.tenants)) $("expression").value = "";
  const tenant = $("builder-tenant").value;
  const listed = JSON.stringify([tenant, status.policies[tenant]]);
  if (listed === builder.listed) return;
  builder.listed = listed;
  try {
    const audiences = tenant ? (await callForJson(audiencesPath())).audiences : [];
    if (listed !== builder.listed) return;
    builder.audiences = audiences;
    drawAudiences();
    recount();
  } catch (error) {
    [builder.listed, $("builder-error").textContent] = [null, error.message];
  }
}

function drawAudiences() {
  const wanted = $("audience-filter").value.trim().toLowerCase();
  const audiences = builder.audiences.filter(({ name }) => name.toLowerCase().includes(wanted));
  const buttons = audiences.slice(0, MOST_SHOWN).map(({ name, kind, ids }) => {
    const button = element("button", "", name, element("small", "", ` ${kind === "imported" ? whole(ids) : kind}`));
    if (kind !== "imported") Object.assign(button, { disabled: true, title: "Only imported audiences can be combined." });
    return Object.assign(button, { value: name, onclick: () => addWord(name) });
  });
  const rest = audiences.length - buttons.length;
  const note = buttons.length === 0 ? ["No audiences."] : rest > 0 ? [`${whole(rest)} more`] : [];
  $("audiences").replaceChildren(...buttons, ...note.map(quiet));
}

function addWord(word) {
  const followsOperand = !needsOperand() && !["and", "or", ")"].includes(word);
  write([...words(), ...(followsOperand ? ["and"] : []), word]);
}

function write(all) {
  $("expression").value = all.join(" ").replaceAll("( ", "(").replaceAll(" )", ")");
  recount();
}

function recount() {
  builder.counting.abort();
  clearTimeout(builder.timer);
  const { signal } = (builder.counting = new AbortController());
  [$("export").disabled, $("builder-error").textContent] = [true, ""];
  const depth = words().reduce((depth, word) => depth + (word === "(") - (word === ")"), 0);
  const hint = needsOperand() ? "Pick an audience." : depth > 0 ? "Go on, or close the bracket." : null;
  $("count").replaceChildren(quiet(hint ?? "Counting…"));
  if (hint) return;
  builder.timer = setTimeout(async () => {
    try {
      const { count } = await callForJson(`${audiencesPath()}/count`, { expression: $("expression").value }, { signal });
      $("count").replaceChildren(element("b", "", whole(count)), " ids");
      $("export").disabled = count === 0;
    } catch (error) {
      if (!signal.aborted) [$("count").textContent, $("builder-error").textContent] = ["", error.message];
    }
  }, 150);
}

$("export").onclick = async () => {
  const [label, download] = [$("export").textContent, `${$("builder-tenant").value}-md5.txt`];
  Object.assign($("export"), { inert: true, textContent: "Exporting…" });
  try {
    const file = await (await call(`${audiencesPath()}/export`, { expression: $("expression").value })).blob();
    const link = Object.assign(element("a", ""), { href: URL.createObjectURL(file), download });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  } catch (error) {
    $("builder-error").textContent = `Nothing was exported: ${error.message}`;
  }
  Object.assign($("export"), { inert: false, textContent: label });
};

for (const button of $("operators").children) button.onclick = () => addWord(button.textContent);
$("undo").onclick = () => write(words().slice(0, -1));
$("expression").oninput = recount;
$("audience-filter").oninput = drawAudiences;
