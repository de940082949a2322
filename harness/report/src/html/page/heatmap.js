// Agents by tasks, or for one agent, attempts by tasks.

/** Up to this many tasks, cells have room for their figures and headings lie flat. */
const FEW_TASKS = 8;
/** With more tasks there is no map, and with more attempts they share a row. */
const [MOST_TASKS, MOST_ATTEMPTS] = [2000, 20];
/** About how many cells are drawn at first. The other rows wait for a click. */
let heatCells = 3000;

/** The attributes that colour an element by a score. */
const shade = (score) =>
  score == null
    ? { class: "heat pending" }
    : { class: `heat ${share(score) > 0.6 ? "strong" : ""}`, "--heat": share(score) };

function heatRows() {
  if (!job.hasSeveral && job.attempts <= MOST_ATTEMPTS) {
    const byAttempt = groupBy(trials, (trial) => trial.attempt);
    return [...byAttempt].map(([attempt, some]) => ({ name: `attempt ${attempt}`, trials: some }));
  }
  const ranked = new Set([...standings.map((it) => it.entry).filter(Boolean), ...entries]);
  return [...ranked].filter((entry) => entry.trials.length);
}

function heatCell(row, task, some, roomy) {
  if (!some) return html("td");
  const score = meanPoints(some);
  const flagged = some.some((trial) => trial.flags);
  const outcomes = [...groupBy(some, (trial) => trial.outcome)].map(([it, all]) => `${all.length} ${it}`);
  const title = `${row.name} · ${task.name}: ${show.score(score)} (${outcomes.join(", ")})`;
  const onclick = () => (some.length > 1 ? showTrials({ entry: some[0].entry, task }) : openTrial(some[0].name));
  const cell = html("td", { ...shade(score), title, onclick }, roomy && score != null && +score.toPrecision(2));
  cell.classList.toggle("flagged", flagged);
  return cell;
}

function heatSection() {
  if (!trials.length || tasks.length > MOST_TASKS) return null;
  const ease = new Map(tasks.map((task) => [task, meanPoints(task.trials) ?? lowest]));
  const columns = tasks.filter((task) => task.trials.length).sort((a, b) => ease.get(b) - ease.get(a));
  const roomy = columns.length <= FEW_TASKS;
  const heading = (task) =>
    html("th", { scope: "col" },
      html("button", { title: task.name, onclick: () => showTrials({ task }) }, task.name));
  const line = (row) => {
    const byTask = groupBy(row.trials, (trial) => trial.task);
    return html("tr", {},
      html("th", { scope: "row", title: row.name }, row.name),
      columns.map((task) => heatCell(row, task, byTask.get(task), roomy)));
  };
  const rows = heatRows();
  const shown = Math.max(5, Math.ceil(heatCells / columns.length));
  const showMore = () => {
    heatCells *= 4;
    drawOverview();
  };
  const unscored = trials.some((it) => it.outcome === "no single reward") ? "no score" : "unfinished";
  const key = (attributes, text) => html("span", {}, html("i", attributes), text);
  return section("tasks", "Tasks", "The mean reward on each task, easiest first. Pick a cell to see its trials.",
    html("div", { class: "card" },
      html("div", { class: "scroll tall" },
        html("table", { class: `heatmap ${roomy ? "roomy" : "dense"}` },
          html("thead", {}, html("tr", {}, html("td"), columns.map(heading))),
          html("tbody", {}, rows.slice(0, shown).map(line)))),
      rows.length > shown && html("button", { class: "more", onclick: showMore }, `Show more (${rows.length - shown} left)`),
      html("div", { class: "legend" },
        [lowest, lowest / 2 + highest / 2, highest].map((it) => key(shade(it), +it.toPrecision(3))),
        trials.some((it) => it.points == null) && key(shade(null), unscored),
        trials.some((it) => it.flags) && key({ class: "heat flagged" }, "flagged"))));
}

