// The list of trials, and its filters.

const TRIALS_A_PAGE = 25;
/** A drop-down list has no more than this, and the one that is chosen. */
const MOST_OPTIONS = 2000;

function trialColumns() {
  return [
    job.hasSeveral && { title: job.is_batch ? "Submission" : "Agent", value: (it) => it.entry.name, class: "who" },
    {
      title: "Task", value: (it) => it.task.name, class: "who",
      cell: (it) => html("button", { class: "name" }, it.task.name),
    },
    job.attempts > 1 && { title: "Attempt", value: (it) => it.attempt, format: String, class: "minor" },
    {
      title: "Outcome", value: (it) => it.outcome,
      cell: (it) => [outcomeBadge(it), it.flags && html("span", { class: "badge warn", title: it.flags }, "flagged")],
    },
    ...(deepSearch ? matchColumns() : [
      { title: "Reward", value: (it) => it.points, format: show.score },
      { title: "Tokens", value: (it) => it.tokens || null, format: show.tokens, class: "minor" },
      { title: "Cost", value: (it) => it.cost, format: show.cost, class: "minor" },
      { title: "Time", value: (it) => it.seconds, format: show.time, class: "minor" },
      job.details !== "withheld" && { title: "Why", value: (it) => it.reason || null, class: "why minor" },
    ]),
  ];
}

/** A drop-down list that keeps the trials whose `key` has the chosen name. `choices` gives the names. */
function chooser(key, all, choices) {
  const element = html("select", { "aria-label": key, onchange: () => applyFilters(TRIALS_A_PAGE) });
  const nameOf = (choice) => choice?.name ?? choice;
  let names = [];
  const chosen = () => names[element.selectedIndex - 1];
  function choose(name) {
    names = [...new Set(choices().map(nameOf))].filter(Boolean).slice(0, MOST_OPTIONS);
    if (name && !names.includes(name)) names.push(name);
    redraw(element, [all(), ...names], (options) => options.map((text) => html("option", {}, text)));
    element.hidden = names.length < 2 && !name;
    if (chosen() !== name) element.selectedIndex = names.indexOf(name) + 1;
  }
  return {
    element,
    choose: (wanted) => choose(nameOf(wanted[key])),
    update: () => choose(chosen()),
    keep(some) {
      const name = chosen();
      return name ? some.filter((trial) => nameOf(trial[key]) === name) : some;
    },
  };
}

const choosers = [
  chooser("entry", () => (job.is_batch ? "All submissions" : "All agents"), () => entries),
  chooser("task", () => "All tasks", () => tasks),
  chooser("outcome", () => "All outcomes", () => trials.map((trial) => trial.outcome)),
];
const filterBox = html("input", {
  type: "search", placeholder: "Filter", "aria-label": "Filter", oninput: () => applyFilters(TRIALS_A_PAGE),
});
const matches = html("span", { class: "hint", role: "status" });
const clear = html("button", { class: "plain", onclick: () => showTrials({}) }, "Clear");
const trialHint = hint();
const trialList = html("div");
const trialSection = html("section", { id: "trials" },
  html("h2", {}, "Trials"), trialHint,
  html("div", { class: "filters" }, filterBox, choosers.map((it) => it.element), matches, clear),
  isServed && searchBar,
  trialList);
let trialTable;

/** Lists `count` of the trials that pass the filters, or as many as are listed now. */
function applyFilters(count) {
  const words = filterBox.value.toLowerCase().split(/\s+/).filter(Boolean);
  const mentions = ({ entry, task, outcome, flags, reason }) => {
    const about = [entry.name, task.name, task.category, outcome, flags && `flagged ${flags}`, reason];
    const text = about.join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const found = deepSearch ? trials.filter((trial) => deepSearch.found.has(trial.name)) : trials;
  const chosen = choosers.reduce((some, { keep }) => keep(some), found);
  const kept = words.length ? chosen.filter(mentions) : chosen;
  trialTable.setRows(kept, count);
  fill(matches, show.count(kept.length, "trial"));
  clear.hidden = kept === trials;
}

/** Goes to the trials with this `entry`, `task` and `outcome`, any of which may be left out. */
function showTrials(wanted) {
  filterBox.value = phraseBox.value = "";
  if (deepSearch) searchInside();
  for (const { choose } of choosers) choose(wanted);
  applyFilters(TRIALS_A_PAGE);
  trialSection.scrollIntoView();
}

function drawTrials() {
  trialSection.hidden = !trials.length;
  fill(trialHint, job.details === "withheld"
    ? "This is the public report, which leaves out logs, commands and messages."
    : "Pick a trial to see its timeline and its logs.");
  for (const { update } of choosers) update();
  const onPick = (trial) => openTrial(trial.name, { find: deepSearch?.phrase });
  trialTable = sortableTable(trialColumns(), trials, { id: "trials", pageSize: TRIALS_A_PAGE, onPick });
  applyFilters();
  refill(trialList, trialTable.element);
}
