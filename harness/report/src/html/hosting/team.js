// A team's page: its quota and budget, the upload, its entries and its choice for the final.

const STATUS_TONES = { scored: "good", queued: "busy", incomplete: "busy", held: "warn", over_budget: "warn", disqualified: "bad", rejected: "bad" };

function entryStatus({ status, reason }) {
  const label = status === "incomplete" ? "scoring" : status.replace("_", " ");
  const remark = reason ?? (status === "not_picked" ? "another entry of your team did better" : null);
  return [html("span", { class: `badge ${STATUS_TONES[status] ?? ""}` }, label), remark && html("div", { class: "remark" }, remark)];
}

function teamTiles({ quota, budget, choice, entries }) {
  const chosen = entries.find((entry) => entry.id === choice?.entry)?.submission ?? "Your best entry";
  return html("section", { class: "tiles" },
    quota && tile("Entries left today", `${quota.limit - quota.used} of ${quota.limit}`, `The day ends ${utc(quota.resets_at)}.`),
    budget && tile("Budget left", show.cost(Math.max(0, budget.limit_usd - budget.used_usd)),
      `${show.cost(budget.used_usd)} of ${show.cost(budget.limit_usd)} is used.`),
    choice && tile(`Goes on to the phase ${choice.phase}`, chosen,
      choice.can_change ? `You can choose until ${utc(choice.closes)}.` : "This can no longer be changed here."));
}

function uploadSection() {
  const outcome = outcomeLine();
  const file = html("input", { type: "file", id: "archive", required: "", accept: ".zip,.tar,.tgz,.gz", "aria-label": "Your agent's archive" });
  const button = html("button", { class: "plain primary" }, "Upload");

  async function upload(event) {
    event.preventDefault();
    const { python, program } = latest.challenge.rules;
    const limit = Math.max(python.max_zip_bytes, program.max_zip_bytes);
    if (file.files[0].size > limit) return outcome.tell("bad", `not entered: an archive may have at most ${size(limit)}`);
    button.disabled = true;
    outcome.tell("busy", "uploading");
    const { status, data, problem } = await call("POST", "/entries", { body: file.files[0] });
    button.disabled = false;
    if (!status || status >= 500) return outcome.tell("bad", `${problem}. Upload it again: the same code counts once`);
    if (problem) return outcome.tell("bad", `not entered: ${problem}`);
    outcome.tell("good", `${status === 201 ? "entered" : "this code was entered before,"} as ${data.submission}`);
    file.value = "";
  }

  const form = html("form", { class: "filters", onsubmit: upload }, file, button);
  const closed = html("p", { class: "card empty hint" }, "No phase takes entries now.");
  const element = section("upload", "Send an entry",
    ["A ZIP or a tarball of your agent, as ", html("code", {}, "drydock agent pack"), " writes it. One that is refused uses no quota."], form, closed, outcome);
  element.setOpen = (isOpen) => ([form.hidden, closed.hidden] = [!isOpen, isOpen]);
  return element;
}

function entryColumns({ choice }, digits, onChoose) {
  const canGoOn = ({ status }) => !["withdrawn", "late", "over_quota", "duplicate", "disqualified", "rejected"].includes(status);
  const chooser = (entry) => entry.id === choice.entry
    ? [html("span", { class: "badge good" }, "chosen"), choice.can_change && html("button", { class: "link", onclick: () => onChoose(null) }, "Take back")]
    : choice.can_change && canGoOn(entry) && html("button", { class: "link", onclick: () => onChoose(entry.id) }, "Choose");
  return [
    { title: "Entry", value: (it) => it.submission, class: "who name" },
    { title: "Phase", value: (it) => it.phase, class: "minor" },
    { title: "Sent", value: (it) => utc(it.arrived_at), class: "minor" },
    { title: "Status", value: (it) => it.status, cell: entryStatus, class: "wrap" },
    { title: "Score", value: (it) => it.score, format: (score) => show.score(score, digits), class: "score" },
    { title: "Rank", value: (it) => it.rank, format: orDash(String), class: onChoose && "minor" },
    choice && onChoose && { title: "Final", value: (it) => Number(it.id === choice.entry), cell: chooser, class: "actions" },
  ];
}

/** Links to the team's report of each phase that has something to show. */
function feedbackLinks({ entries, finals }, phases) {
  const hasRun = (phase) => [...entries, ...finals].some((it) => it.phase === phase.name && !["queued", "withdrawn"].includes(it.status));
  const link = ({ name }) => html("a", { href: `/api/v1/team/report?format=html${name == null ? "" : `&phase=${encodeURIComponent(name)}`}` },
    name == null ? "Your trials, commands and logs →" : `Your trials, commands and logs in the phase ${name} →`);
  return html("nav", { class: "pages", id: "feedback" }, phases.filter((phase) => !phase.hidden && hasRun(phase)).map(link));
}

function teamPage() {
  const [tiles, upload, entries, outcome] = [html("div"), uploadSection(), html("div"), outcomeLine()];
  async function choose(entry) {
    const { problem } = await call("PUT", "/team/choice", { body: JSON.stringify({ entry }) });
    if (problem) outcome.tell("bad", problem);
    else outcome.hidden = true;
  }
  const draw = ({ challenge: { phases }, leaderboard, team }) => {
    upload.setOpen(phases.some((phase) => phase.takes_entries));
    if (!team) return;
    const digits = Math.max(3, leaderboard?.score_digits ?? 0);
    redraw(tiles, team, teamTiles);
    redraw(entries, [team, phases, digits], () => [
      team.finals.length > 0 && section("finals", "The final", "", table("finals", entryColumns(team, digits), team.finals)),
      section("entries", "Your entries", "If you have several, one set of trials picks the best, and another scores it.",
        table("entries", entryColumns(team, digits, choose), team.entries.toReversed(), "Your team has sent no entry yet."),
        feedbackLinks(team, phases)),
    ]);
  };
  return { parts: [tiles, upload, entries, outcome], draw };
}
