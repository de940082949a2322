// The organizer's page: held entries, the queue, spending and rulings.

const jobLink = (job, trial) => `/jobs/${encodeURIComponent(job)}${trial ? `#trial=${encodeURIComponent(trial)}` : ""}`;
const sum = (numbers) => numbers.reduce((total, number) => total + (number ?? 0), 0);

function overviewTiles({ scoring, problem, warnings, queue, running, held, spending }) {
  const left = sum(queue.map((it) => it.trials_left));
  const hasCost = spending.some((it) => it.spent_usd != null);
  return [
    problem && html("p", { class: "notice bad", role: "alert" }, `Scoring is stalled. Uploads are kept, and the server tries again by itself.\n${problem}`),
    html("section", { class: "tiles" },
      tile("Scoring", sentence(scoring).slice(0, -1), `${show.count(running.length, "trial")} running`),
      tile("In the queue", queue.length, `${show.count(left, "planned trial")} left`),
      tile("Held", held.length, "for your ruling"),
      tile("Spent", hasCost ? show.cost(sum(spending.map((it) => it.spent_usd))) : "–", "on the model, in all phases")),
    warnings.length > 0 && html("details", { class: "card screened warnings" },
      html("summary", {}, `${show.count(warnings.length, "warning")} from the last batch`),
      warnings.map((warning) => html("pre", {}, warning))),
  ];
}

function heldCard({ participant, submission, phase, job, reason, findings, trials }, startRuling) {
  const button = (label, ruling) =>
    html("button", { class: "plain", onclick: () => startRuling({ participant, submission, ...ruling }) }, label);
  const ofTrial = ([trial, flags]) => [
    html("h3", {}, "The trial ", html("a", { href: jobLink(job, trial) }, trial)),
    html("pre", {}, Object.entries(flags).map(([flag, causes]) => [flag, ...causes].join("\n  ")).join("\n")),
    html("div", { class: "filters" },
      button("Clear this trial", { trial, phase, verdict: "cleared" }), button("Zero this trial", { trial, phase, verdict: "zeroed" })),
  ];
  return html("details", { class: "card screened", open: "" },
    html("summary", {}, html("span", { class: "name" }, submission), html("span", { class: "badge warn" }, phase ? `held in ${phase}` : "held")),
    reason && !findings.length && hint(sentence(reason)),
    html("div", { class: "filters" }, button("Clear the entry", { verdict: "cleared" }), button("Disqualify it", { verdict: "disqualified" })),
    findings.map((finding) => findingBlock(submission, finding)),
    Object.entries(trials).map(ofTrial));
}

function queueSection({ queue, running }) {
  const byEntry = groupBy(running, (trial) => trial.submission);
  const ofQueue = [
    { title: "Entry", value: (it) => it.submission, class: "who" },
    { title: "Phase", value: (it) => it.phase, class: "minor" },
    { title: "Trials left", value: (it) => it.trials_left ?? -1, format: (left) => (left < 0 ? "not planned" : left) },
    { title: "Running", value: (it) => byEntry.get(it.submission)?.length ?? 0, format: String },
  ];
  const ofRunning = [
    { title: "Entry", value: (it) => it.submission, class: "who" },
    { title: "Task", value: (it) => it.task, class: "wrap" },
    { title: "For", value: (it) => it.started_at, cell: (it) => timer(it.started_at) },
  ];
  return html("div", { class: "pair" },
    section("queue", "Queue", "Teams take turns, however many entries each has.", table("queue", ofQueue, queue, "No entry is waiting.")),
    section("running", "Running", "A job's page, under Jobs, has their commands.", table("running", ofRunning, running, "No trial is running.")));
}

function spendingSection({ spending, teams }, { participant_usd }) {
  const ofPhases = [
    { title: "Phase", value: (it) => it.phase },
    { title: "Job", value: (it) => it.job, cell: (it) => html("a", { href: jobLink(it.job) }, it.job), class: "wrap" },
    { title: "Spent", value: (it) => it.spent_usd, format: show.cost },
    { title: "Limit", value: (it) => it.limit_usd, format: show.cost },
  ];
  const tokens = new Map(teams.map((team) => [team.name, team]));
  const names = new Set([...tokens.keys(), ...spending.flatMap((it) => Object.keys(it.by_participant))]);
  const usedIn = ({ by_participant }, name) => (Object.hasOwn(by_participant, name) ? by_participant[name] : null);
  const ofTeams = [
    { title: "Team", value: (name) => name, class: "who", cell: (name) => [name, " ", tokens.get(name)?.is_revoked && html("span", { class: "badge bad" }, "revoked")] },
    { title: "Entries", value: (name) => tokens.get(name)?.entries, format: orDash(String) },
    ...spending.filter((it) => it.spent_usd != null).map((phase) => ({ title: phase.phase ?? "Used", value: (name) => usedIn(phase, name), format: show.cost })),
  ];
  const budget = participant_usd == null ? "No team has a budget." : `Each may spend ${show.cost(participant_usd)} in a phase.`;
  return html("div", { class: "pair" },
    section("spending", "Spending", "A job's page has every trial, with its commands and files.", table("spending", ofPhases, spending, "No job has begun.")),
    section("teams", "Teams", budget, table("teams", ofTeams, [...names], ["Give a team its token with ", html("code", {}, "drydock team add"), "."])));
}

function rulingTable(rulings, onLift) {
  const lifter = ({ id, via_server }) => (via_server ? html("button", { class: "link", onclick: () => onLift(id) }, "Lift") : hint("in the file"));
  const columns = [
    { title: "Team", value: (it) => it.ruling.participant, class: "who" },
    { title: "On", value: ({ ruling }) => ruling.trial ?? ruling.submission ?? "all its entries", class: "wrap" },
    { title: "Verdict", value: (it) => it.ruling.verdict },
    { title: "Reason", value: (it) => it.ruling.reason, class: "wrap" },
    { title: "Made", value: (it) => utc(it.at), class: "minor" },
    { title: "Lift", value: (it) => Number(it.via_server), cell: lifter },
  ];
  return table("rulings", columns, rulings.toReversed(), "No ruling is in force.");
}

/** It is made once, so that no update takes away what the organizer is typing. */
function rulingForm(outcome) {
  const field = (name, label, attributes) => html("label", {}, hint(label), html("input", { name, ...attributes }));
  const verdicts = ["cleared", "disqualified", "admitted", "zeroed", "rerun"];
  async function rule(event) {
    event.preventDefault();
    const ruling = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
    const { problem } = await call("POST", "/rulings", { body: JSON.stringify(ruling) });
    if (problem) return outcome.tell("bad", problem);
    outcome.tell("good", "the ruling is made");
    form.reset();
  }
  const form = html("form", { class: "card ruling", onsubmit: rule },
    field("participant", "Team", { required: "" }),
    field("submission", "Entry", { placeholder: "all its entries" }),
    field("trial", "Trial", { placeholder: "the whole entry" }),
    field("phase", "The trial's phase", { placeholder: "only if two have it" }),
    html("label", {}, hint("Verdict"), html("select", { name: "verdict" }, verdicts.map((it) => html("option", {}, it)))),
    field("reason", "Reason", { required: "" }),
    html("button", { class: "plain primary" }, "Make the ruling"));
  form.start = (ruling) => {
    form.reset();
    for (const [name, value] of Object.entries(ruling)) form.elements[name].value = value ?? "";
    form.elements.reason.focus();
  };
  return form;
}

function organizerPage() {
  const [tiles, held, queue, spending, rulings] = Array.from({ length: 5 }, () => html("div"));
  const outcome = outcomeLine();
  const form = rulingForm(outcome);
  async function lift(id) {
    const { problem } = await call("DELETE", `/rulings/${id}`);
    outcome.tell(problem ? "bad" : "good", problem ?? "the ruling is lifted");
  }
  const draw = ({ challenge, organizer }) => {
    if (!organizer) return;
    redraw(tiles, organizer, overviewTiles);
    redraw(held, organizer.held, (entries) => entries.length > 0 &&
      section("held", "Held entries", "They have no rank until you decide.", entries.map((entry) => heldCard(entry, form.start))));
    redraw(queue, [organizer.queue, organizer.running], () => queueSection(organizer));
    redraw(spending, [organizer.spending, organizer.teams, challenge], () => spendingSection(organizer, challenge));
    redraw(rulings, organizer.rulings, (list) => rulingTable(list, lift));
  };
  const ruling = section("rulings", "Rulings", "A team sees that you ruled, and never your reason. Of two that disagree, the later counts.", form, outcome, rulings);
  return { parts: [tiles, held, ruling, queue, spending], draw };
}
