// Two jobs side by side, or two agents of one job. The figures are those of `drydock compare`.

const VERDICTS = {
  a_better: "A is better.",
  b_better: "B is better.",
  undecided: "These tasks do not show that either is better.",
  too_few_tasks: "There are too few tasks to tell which is better.",
};
const signed = orDash((lead) => `${lead > 0 ? "+" : ""}${show.score(lead)}`);

/** The job's entries that have trials, the best first. */
function rankedEntries({ standings, entries }) {
  return [...new Set([...standings.map((it) => it.entry), ...entries])].filter((it) => it?.trials.length);
}

/** The entry of each side: that which the address names, or else a likely one. */
function chooseEntries([a, b], query) {
  const [ofA, ofB] = [a, b].map(rankedEntries);
  const named = (some, name) => some.find((it) => it.name === name);
  const first = named(ofA, query.get("a_entry")) ?? ofA[0];
  const likely = a.name === b.name ? ofB.find((it) => it.name !== first?.name) : named(ofB, first?.name);
  return [first, named(ofB, query.get("b_entry")) ?? likely ?? ofB[0]];
}

function sideCard(letter, job, entry, scored, onChoose) {
  const choices = rankedEntries(job);
  const each = (total) => (total ? total / scored.trials : null);
  const facts = scored && [
    ["cost a trial", show.cost(each(scored.cost_usd))],
    ["tokens a trial", show.tokens(each(scored.input_tokens + scored.output_tokens))],
    ["time a trial", show.time(each(scored.seconds))],
  ];
  const onchange = ({ target }) => onChoose(choices[target.selectedIndex].name);
  return html("div", { class: "card side" },
    html("h2", {},
      html("span", { class: "badge" }, letter),
      html("a", { href: jobPage(job.name) }, job.name),
      job.is_running && outcomeBadge({ outcome: "running" })),
    job.hasSeveral
      ? html("select", { "aria-label": `Agent ${letter}`, onchange },
        choices.map((it) => html("option", { selected: it === entry }, it.name)))
      : hint([entry?.name, job.model].filter(Boolean).join(" · ")),
    html("p", { class: "figure" }, show.score(scored?.score)),
    facts && termList("facts", facts));
}

function comparisonVerdict({ verdict, difference, interval, sign_test_p, won, lost, tied }) {
  const bounds = interval ? `, 95% interval ${show.score(interval.low)} to ${show.score(interval.high)}` : "";
  return html("p", { class: "verdict" },
    html("b", {}, VERDICTS[verdict]),
    ` A − B is ${signed(difference)} over ${show.count(won.length + lost.length + tied.length, "task")}${bounds}.`,
    ` A won ${won.length}, lost ${lost.length} and tied ${tied.length} (sign test, p = ${sign_test_p.toFixed(3)}).`);
}

function settingsSection({ settings }) {
  const text = (value) => (value == null ? "–" : typeof value === "string" ? value : JSON.stringify(value));
  const columns = [
    { title: "Setting", value: (it) => it.name, class: "wrap" },
    { title: "A", value: (it) => text(it.a), class: "wrap" },
    { title: "B", value: (it) => text(it.b), class: "wrap" },
  ];
  return settings.length
    ? section("settings", "Settings", "Where the two differ.", sortableTable(columns, settings, { id: "settings", pageSize: 10 }).element)
    : section("settings", "Settings", "The agent and the settings are the same.");
}

/** A row for each task, with both sides' trials. Those on which the sides differ most come first. */
function taskPairs(sides, comparison) {
  const compared = ["won", "lost", "tied"].flatMap((kind) => comparison?.[kind] ?? []);
  const scores = new Map(compared.map((it) => [it.task, it]));
  const [ofA, ofB] = sides.map((entry) => groupBy(entry?.trials ?? [], (trial) => trial.task.name));
  const pairs = [...new Set([...ofA.keys(), ...ofB.keys()])].map((task) => {
    const { a, b } = scores.get(task) ?? {};
    return { task, scores: [a, b], lead: a == null ? null : a - b, trials: [ofA.get(task) ?? [], ofB.get(task) ?? []] };
  });
  return pairs.sort((x, y) => Math.abs(y.lead ?? 0) - Math.abs(x.lead ?? 0));
}

/** The link to a task's trials. The side that did worse shows a failure, and the other a pass, if it has one. */
function pairLink({ trials, lead }) {
  const typical = (some, isWorse) => (some.find((it) => isFailure(it) === isWorse) ?? some[0])?.name;
  return { trial: typical(trials[0], lead < 0), beside: typical(trials[1], lead > 0) };
}

function pairTable(pairs, jobs) {
  const open = (pair, chosen) => {
    const { trial, beside } = { ...pairLink(pair), ...chosen };
    if (trial) openTrial(trial, { beside });
    else location.assign(jobPage(jobs[1].name) + hashOf({ trial: beside }));
  };
  const attempts = (pair, side) => pair.trials[side].slice(0, 20).map((trial) => {
    const onclick = (event) => {
      event.stopPropagation();
      open(pair, { [side ? "beside" : "trial"]: trial.name });
    };
    const sign = trial.outcome === "passed" ? "✓" : isFailure(trial) ? "✕" : "·";
    const title = `Attempt ${trial.attempt}: ${trial.outcome}`;
    return html("button", { class: `badge attempt ${toneOf(trial)}`, title, "aria-label": title, onclick }, sign);
  });
  const columns = [
    { title: "Task", value: (it) => it.task, cell: (it) => html("button", { class: "name" }, it.task), class: "who" },
    ...["A", "B"].flatMap((title, side) => [
      { title, value: (it) => it.scores[side], format: show.score },
      { title: `${title}'s trials`, value: (it) => it.trials[side].length, cell: (it) => attempts(it, side), class: "wrap minor" },
    ]),
    {
      title: "A − B", value: (it) => it.lead,
      format: (lead) => html("span", { class: `lead ${lead > 0 ? "good" : lead < 0 ? "bad" : ""}` }, signed(lead)),
    },
  ];
  return sortableTable(columns, pairs, { id: "pairs", pageSize: 50, onPick: open });
}

function showComparison(page) {
  const query = new URLSearchParams(location.search);
  const jobs = [];
  let [sides, table, isStale] = [[], null, false];
  trialSource = {
    jobs: () => jobs,
    sequence: () => table.rowsInOrder().map(pairLink).filter((it) => it.trial),
    choices(name) {
      const task = jobs[0].trialNamed(name)?.task.name;
      return [["B's attempts", sides[1]?.trials.filter((it) => it.task.name === task) ?? []]];
    },
  };

  const choose = (key) => (name) => {
    query.set(key, name);
    history.replaceState(null, "", `?${query}`);
    isStale = true;
  };

  async function draw() {
    sides = chooseEntries(jobs, query);
    const asked = new URLSearchParams({ a: jobs[0].name, b: jobs[1].name });
    ["a_entry", "b_entry"].forEach((key, side) => jobs[side].hasSeveral && sides[side] && asked.set(key, sides[side].name));
    const { comparison, warnings } = await askJson(`/api/comparison?${asked}`);
    table = pairTable(taskPairs(sides, comparison), jobs);
    refill(page,
      html("header", {}, backToJobs(), html("h1", {}, "Side by side"),
        hint("Scores and usage are over the tasks that both have finished.")),
      html("div", { class: "sides" },
        sideCard("A", jobs[0], sides[0], comparison?.a, choose("a_entry")),
        sideCard("B", jobs[1], sides[1], comparison?.b, choose("b_entry"))),
      comparison && comparisonVerdict(comparison),
      warnings.map((warning) => html("p", { class: "notice" }, warning)),
      comparison && settingsSection(comparison),
      section("pairs", "Tasks", "The largest differences first. Pick a task to see a trial of each side.", table.element));
    updateDialog();
  }

  document.title = printable(`${query.get("a")} and ${query.get("b")} · drydock`);
  ["a", "b"].forEach((key, side) => followJob(query.get(key) ?? "", (latest, { isNew, hasOtherOutcomes }) => {
    jobs[side] = latest;
    isStale ||= isNew || hasOtherOutcomes;
    panes.forEach((pane) => pane.drawHeader());
  }));
  poll(async () => {
    if (!isStale || !jobs[0] || !jobs[1]) return;
    isStale = false;
    await draw().catch((error) => {
      isStale = true;
      throw error;
    });
  }, { pause: 100 });
}
