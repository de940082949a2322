// Puts the page of `drydock serve` together. Its address says which part to show.

const PAGES = { team: teamPage, organizer: organizerPage };
const ROLE_LABELS = { team: "Your team", organizer: "Organizer" };

function signInPage() {
  const outcome = outcomeLine();
  const token = html("input", { type: "password", id: "token", required: "", autocomplete: "current-password", "aria-label": "Token", placeholder: "drydock_…" });
  async function signIn(event) {
    event.preventDefault();
    const value = token.value.trim();
    if (!/^\w+$/.test(value)) return outcome.tell("bad", "that is no token");
    const { data, problem } = await call("POST", "/session", { headers: { Authorization: `Bearer ${value}` } });
    if (problem) outcome.tell("bad", problem);
    else location.replace(`/${data.role}`);
  }
  const form = isSecureContext
    ? html("form", { class: "filters", onsubmit: signIn }, token, html("button", { class: "plain primary" }, "Sign in"))
    : html("p", { class: "notice" }, "This page did not come over HTTPS, so your token would be sent in clear. Ask the organizer for its https address.");
  return { parts: [section("sign-in", "Sign in", "With the token that the organizer gave you.", form, outcome)], draw() {} };
}

async function signOut() {
  await call("DELETE", "/session");
  location.assign("/");
}

function deadlineLine(phases) {
  const open = phases.find((phase) => phase.takes_entries);
  if (!open) return "No phase takes entries now.";
  const name = open.name == null ? "The challenge" : `The phase ${open.name}`;
  return open.closes ? [`${name} closes in `, timer(open.closes), `, at ${utc(open.closes)}.`] : `${name} is open.`;
}

function challengeHeader({ name, phases }) {
  const link = (href, label) => html("a", { href, "aria-current": location.pathname === href && "page" }, label);
  return [
    html("h1", {}, name),
    hint(deadlineLine(phases)),
    html("nav", { class: "pages top" },
      link("/", "Leaderboard"),
      session ? link(`/${session.role}`, ROLE_LABELS[session.role]) : link("/team", "Sign in"),
      session?.role === "organizer" && link("/jobs", "Jobs"),
      session && html("span", { class: "hint holder" }, `${session.name} · `, html("button", { class: "link", onclick: signOut }, "Sign out"))),
  ];
}

(async () => {
  await checkSession();
  const route = location.pathname.slice(1);
  const [header, content] = [html("header"), html("div")];
  const footer = html("footer", { class: "hint" }, "Hosted by drydock · ", html("a", { href: "/api/v1/openapi.json" }, "API"));
  document.body.append(html("main", { class: "hosting" }, header, content, footer), offline);

  let makePage, page;
  function draw() {
    if (!latest.challenge) return;
    const wanted = !route ? publicPage : session?.role === route ? PAGES[route] : signInPage;
    if (wanted !== makePage) fill(content, (page = (makePage = wanted)()).parts);
    document.title = printable(latest.challenge.name);
    redraw(header, [latest.challenge, session], () => challengeHeader(latest.challenge));
    page.draw(latest);
  }

  const phase = new URLSearchParams(location.search).get("phase");
  const isUnknown = phase != null && (await call("GET", `/leaderboard?phase=${encodeURIComponent(phase)}`)).status === 404;
  follow(isUnknown ? null : phase, draw);
  setInterval(() => document.querySelectorAll(".timer").forEach(tick), 1000);
})();
