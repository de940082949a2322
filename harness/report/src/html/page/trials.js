// The list of trials, and its filters.

const trialTable = sortableTable(
  [
    job.is_batch && { title: "Submission", value: (it) => it.entry.name, class: "who" },
    {
      title: "Task", value: (it) => it.task.name, class: "who",
      cell: (it) => html("button", { class: "name" }, it.task.name),
    },
    job.attempts > 1 && { title: "Attempt", value: (it) => it.attempt, format: String, class: "minor" },
    {
      title: "Outcome", value: (it) => it.outcome,
      cell: (it) => [outcomeBadge(it), it.flags && html("span", { class: "badge warn", title: it.flags }, "flagged")],
    },
    { title: "Reward", value: (it) => it.points, format: show.score },
    { title: "Tokens", value: (it) => it.tokens || null, format: show.tokens, class: "minor" },
    { title: "Cost", value: (it) => it.cost, format: show.cost, class: "minor" },
    { title: "Time", value: (it) => it.seconds, format: show.time, class: "minor" },
    job.details !== "withheld" && { title: "Why", value: (it) => it.reason || null, class: "why minor" },
  ],
  trials,
  { pageSize: 25, onPick: openTrial },
);

/** A drop-down list that keeps the trials whose `key` is the chosen one of `choices`. */
function chooser(key, all, choices, nameOf) {
  const element = html("select", { "aria-label": all, onchange: applyFilters },
    html("option", {}, all), choices.map((choice) => html("option", {}, nameOf(choice))));
  element.hidden = choices.length < 2;
  return {
    element,
    choose: (wanted) => (element.selectedIndex = choices.indexOf(wanted[key]) + 1),
    keep(some) {
      const chosen = choices[element.selectedIndex - 1];
      return chosen ? some.filter((trial) => trial[key] === chosen) : some;
    },
  };
}

const choosers = [
  chooser("entry", "All submissions", entries, (entry) => entry.name),
  chooser("task", "All tasks", tasks, (task) => task.name),
  chooser("outcome", "All outcomes", [...new Set(trials.map((trial) => trial.outcome))], String),
];
const search = html("input", { type: "search", placeholder: "Search", "aria-label": "Search", oninput: applyFilters });
const matches = html("span", { class: "hint", role: "status" });
const clear = html("button", { class: "plain", onclick: () => showTrials({}) }, "Clear");

function applyFilters() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const mentions = ({ entry, task, outcome, flags, reason }) => {
    const about = [entry.name, task.name, task.category, outcome, flags && `flagged ${flags}`, reason];
    const text = about.join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const chosen = choosers.reduce((some, { keep }) => keep(some), trials);
  const kept = words.length ? chosen.filter(mentions) : chosen;
  trialTable.setRows(kept);
  fill(matches, show.count(kept.length, "trial"));
  clear.hidden = kept === trials;
}

/** Goes to the trials with this `entry`, `task` and `outcome`, any of which may be left out. */
function showTrials(wanted) {
  search.value = "";
  for (const { choose } of choosers) choose(wanted);
  applyFilters();
  document.getElementById("trials").scrollIntoView();
}

function trialSection() {
  if (!trials.length) return null;
  applyFilters();
  const hint = job.details === "withheld"
    ? "This is the public report, which leaves out logs, commands and messages."
    : "Pick a trial to see its timeline and its logs.";
  return section("trials", "Trials", hint,
    html("div", { class: "filters" }, search, choosers.map((it) => it.element), matches, clear),
    trialTable.element);
}

