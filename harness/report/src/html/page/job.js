// The job, unpacked from the index that `index.rs` wrote.

const embedded = (id) => JSON.parse(document.getElementById(id).textContent);
const job = embedded("index");

const tasks = job.tasks.map(([name, category, prefix]) => ({ name, category, prefix, trials: [] }));
const entries = job.entries.map((name) => ({ name, trials: [] }));
const standings = job.standings.map(([entry, placing]) => ({ ...placing, entry: entries[entry] }));

const trials = job.trials.map(([entry, task, attempt, words, points, seconds, cost, tokens]) => {
  const [outcome, flags, reason, suffix] = words.map((place) => job.phrases[place]);
  const trial = {
    entry: entries[entry], task: tasks[task], name: tasks[task].prefix + suffix,
    attempt, outcome, flags, reason, points, seconds, cost, tokens,
  };
  trial.entry.trials.push(trial);
  trial.task.trials.push(trial);
  return trial;
});

const isFailure = (trial) => !["passed", "no single reward", "unfinished"].includes(trial.outcome);

/** The mean of the trials that have points, or null. */
function meanPoints(some) {
  const scored = some.filter((trial) => trial.points != null);
  return scored.length ? scored.reduce((sum, it) => sum + it.points / scored.length, 0) : null;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

/** The reward range, widened to hold any reward outside it. */
const [lowest, highest] = trials.reduce(
  ([low, high], { points }) => [Math.min(low, points ?? low), Math.max(high, points ?? high)],
  job.reward_range,
);

/** Where a score lies in that range, from 0 to 1. Halving keeps the widest range finite. */
const share = (score) =>
  Math.min(1, Math.max(0, (score / 2 - lowest / 2) / (highest / 2 - lowest / 2) || 0));

function outcomeBadge({ outcome }) {
  const tones = { passed: "good", unfinished: "", "partial reward": "warn", "no single reward": "", "infrastructure fault": "warn", "task cannot run": "warn" };
  return html("span", { class: `badge ${tones[outcome] ?? "bad"}` }, outcome);
}

