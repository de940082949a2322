// The job, unpacked from the index that `index.rs` wrote.

const embedded = (id) => JSON.parse(document.getElementById(id).textContent);

/** `drydock view` sends the page with no index, and the page asks for one. */
const storedIndex = embedded("index");
const isServed = storedIndex == null;

/** Links up the tasks, entries and trials of an index. `name` is the job's at the server. */
function unpackJob(index, name) {
  const tasks = index.tasks.map(([name, category, prefix]) => ({ name, category, prefix, trials: [] }));
  const entries = index.entries.map((name) => ({ name, trials: [] }));
  const standings = index.standings.map(([entry, placing]) => ({ ...placing, entry: entries[entry] }));
  const trials = index.trials.map(([entry, task, attempt, words, points, seconds, cost, tokens]) => {
    const [outcome, flags, reason, suffix] = words.map((place) => index.phrases[place]);
    const trial = {
      entry: entries[entry], task: tasks[task], name: tasks[task].prefix + suffix,
      attempt, outcome, storedOutcome: outcome, flags, reason, points, seconds, cost, tokens,
    };
    trial.entry.trials.push(trial);
    trial.task.trials.push(trial);
    return trial;
  });
  let byName;
  const trialNamed = (wanted) => (byName ??= new Map(trials.map((it) => [it.name, it]))).get(wanted);
  const hasSeveral = index.is_batch || entries.length > 1;
  return { ...index, name, tasks, entries, standings, trials, trialNamed, hasSeveral, working: [] };
}

/** The job that the page shows, and its parts. */
let job, tasks, entries, standings, trials;
/** Its reward range, widened to hold any reward outside it. */
let lowest, highest;

function useJob(unpacked) {
  job = unpacked;
  ({ tasks, entries, standings, trials } = job);
  [lowest, highest] = job.reward_range;
  for (const { points } of trials) {
    if (points != null) [lowest, highest] = [Math.min(lowest, points), Math.max(highest, points)];
  }
}

const NO_FAILURES = ["passed", "no single reward", "unfinished", "running", "killed"];
const isFailure = (trial) => !NO_FAILURES.includes(trial.outcome);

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

/** Where a score lies in that range, from 0 to 1. Halving keeps the widest range finite. */
const share = (score) =>
  Math.min(1, Math.max(0, (score / 2 - lowest / 2) / (highest / 2 - lowest / 2) || 0));

const TONES = {
  passed: "good", running: "busy", unfinished: "", "no single reward": "",
  killed: "warn", "partial reward": "warn", "infrastructure fault": "warn", "task cannot run": "warn",
};
const toneOf = ({ outcome }) => TONES[outcome] ?? "bad";
const outcomeBadge = (trial) => html("span", { class: `badge ${toneOf(trial)}` }, trial.outcome);

