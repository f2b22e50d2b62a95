
// Calls to the admin API. Paths are relative, so that the page also works under a proxy's prefix.

class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The token lasts as long as the tab, and is sent in a header alone. */
async function call(path, parameters = [], options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const query = String(new URLSearchParams(parameters));
  const reply = await fetch(query ? `${path}?${query}` : path, { headers, cache: "no-store", ...options });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => ({}));
  throw new Refused(reply.status, body.error ?? `the server answered ${reply.status}`);
}

const callForJson = async (...words) => (await call(...words)).json();
