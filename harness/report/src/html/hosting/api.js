// Talking to `drydock serve`. The token is in a cookie that no script can read.

/** The last event of each name: `challenge`, `leaderboard`, and `team` or `organizer`. */
const latest = {};
/** Who is signed in, or null. */
let session = null;
/** How far the server's clock is ahead of this machine's, in milliseconds. */
let clockOffset = 0;

const RECONNECT_PAUSE = 3000;
const offline = html("p", { class: "notice offline", role: "alert", hidden: "" }, "The server is not answering. Trying again…");

/** Sends a request. The answer has the `status` and the `data`, or a `problem` in words. */
async function call(method, path, { body, headers } = {}) {
  try {
    const response = await fetch(`/api/v1${path}`, { method, body, headers });
    clockOffset = Date.parse(response.headers.get("Date")) - Date.now() || 0;
    const data = await response.json().catch(() => null);
    const problem = response.ok ? null : data?.message ?? `the server answered ${response.status}`;
    return { status: response.status, data, problem };
  } catch {
    return { problem: "the server is not answering" };
  }
}

/** Asks who is signed in. It stays as it is if the server does not say. */
async function checkSession() {
  const { status, data } = await call("GET", "/session");
  if (status === 200 || status === 401) session = status === 200 ? data : null;
}

let stream;

/** Follows the status stream, and calls `onChange` after each event. It rests while the tab is hidden. */
function follow(phase, onChange) {
  stream?.close();
  const own = (stream = new EventSource(`/api/v1/events${phase == null ? "" : `?phase=${encodeURIComponent(phase)}`}`));
  for (const name of ["challenge", "leaderboard", "team", "organizer"]) {
    own.addEventListener(name, (event) => {
      latest[name] = JSON.parse(event.data);
      onChange();
    });
  }
  own.onopen = () => (offline.hidden = true);
  own.onerror = async () => {
    offline.hidden = false;
    await checkSession();
    onChange();
    // A browser comes back by itself after a broken connection, but not after a refusal.
    if (own.readyState === EventSource.CLOSED) setTimeout(() => own === stream && follow(phase, onChange), RECONNECT_PAUSE);
  };
  document.onvisibilitychange = () => (document.hidden ? own.close() : follow(phase, onChange));
}

const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${/[.?]$/.test(text) ? "" : "."}`;
const utc = orDash((time) => `${time.slice(0, 16).replace("T", " ")} UTC`);
const secondsUntil = (time) => (Date.parse(time) - Date.now() - clockOffset) / 1000;

/** A line that tells what came of a request. */
function outcomeLine() {
  const line = html("p", { role: "status", hidden: "" });
  line.tell = (tone, text) => Object.assign(fill(line, sentence(text)), { className: `notice ${tone}`, hidden: false });
  return line;
}

/** The time from or until `time`, which keeps counting by the server's clock. */
const timer = (time) => tick(html("time", { class: "timer", datetime: time }));

function tick(element) {
  const seconds = Math.abs(secondsUntil(element.dateTime));
  return fill(element, seconds > 172800 ? `${Math.floor(seconds / 86400)} days` : show.time(Math.round(seconds)).replace(".0 ", " "));
}

const table = (id, columns, rows, empty) =>
  rows.length ? sortableTable(columns, rows, { id, pageSize: 25 }).element : html("p", { class: "card empty hint" }, empty);

const tile = (title, figure, about) =>
  html("div", { class: "card tile" }, hint(title), html("p", { class: "figure" }, figure), hint(about));
