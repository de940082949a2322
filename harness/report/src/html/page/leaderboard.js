// The leaderboard, or the one agent's score, and the scores by key and by category.

function intervalBar({ score, interval }) {
  if (score == null) return null;
  const { low, high } = interval ?? { low: score, high: score };
  return html("div", { class: "interval" },
    html("div", { class: "track", "--low": share(low), "--high": share(high), "--at": share(score) }),
    interval && html("span", {}, `${show.score(low)}–${show.score(high)}`));
}

function standingName({ participant, submission, status, reason, flags }) {
  const tone = { held: "warn", disqualified: "bad", rejected: "bad" }[status] ?? "";
  const remark = [submission !== participant && submission, reason].filter(Boolean).join(" · ");
  return [
    html("button", { class: "name" }, participant),
    status !== "scored" && html("span", { class: `badge ${tone}` }, status.replace("_", " ")),
    Object.entries(flags).map(([flag, count]) =>
      html("span", { class: "badge warn", title: `In ${show.count(count, "trial")}` }, `${flag} (${count})`)),
    remark && html("div", { class: "remark", title: remark }, remark),
  ];
}

const pickStanding = ({ entry }) => entry?.trials.length && showTrials({ entry });

function leaderboardSection() {
  if (!job.hasSeveral && job.is_running && trials.every((trial) => trial.seconds == null)) return null;
  const k = job.attempts;
  const columns = [
    { title: "#", value: (it) => it.rank, class: "rank" },
    {
      title: job.is_batch ? "Participant" : "Agent",
      value: (it) => it.participant, cell: standingName, class: "who",
    },
    { title: "Score", value: (it) => it.score, format: (score) => show.score(score, job.score_digits), class: "score" },
    standings.some((it) => it.estimate != null) && {
      title: "So far", hint: "The mean of the trials that it had before it was stopped",
      value: (it) => it.estimate, format: show.score,
    },
    !job.is_batch && {
      title: "So far", hint: "The mean of the trials that have ended",
      value: (it) => (it.status === "incomplete" ? meanPoints(it.entry.trials) : null), format: show.score,
    },
    standings.some((it) => it.too_close_to_next != null) && {
      title: "Lead", hint: "Whether the trials show that it is better than the next rank",
      value: (it) => it.too_close_to_next == null ? null : Number(!it.too_close_to_next),
      format: (isClear) => (isClear == null ? "–" : isClear ? "clear" : "too close"),
    },
    job.is_batch && { title: "Entries", hint: "How many its participant has had", value: (it) => it.entries || null, format: (count) => String(count ?? "–") },
    { title: "95% interval", value: (it) => it.interval?.low, cell: intervalBar, class: "bar" },
    k > 1 && {
      title: `pass@${k}`, hint: "The share of tasks passed in at least one attempt",
      value: (it) => it.pass_at_k[k], format: show.score,
    },
    k > 1 && {
      title: `pass^${k}`, hint: "The share of tasks passed in every attempt",
      value: (it) => it.pass_hat_k[k], format: show.score,
    },
    { title: "Tokens", value: (it) => it.input_tokens + it.output_tokens || null, format: show.tokens },
    { title: "Cost", value: (it) => it.cost_usd, format: show.cost },
    { title: "Time", value: (it) => it.seconds || null, format: show.time },
  ];
  const kinds = { wilson: "Wilson", student_t: "Student's t" };
  const kind = kinds[standings.find((it) => it.interval)?.interval.kind];
  const title = job.is_batch ? "Leaderboard" : job.hasSeveral ? "Scores" : "Score";
  const about = [
    "The score is the mean over tasks of the mean over attempts.",
    kind && `Bars are 95% ${kind} intervals, with each task as one observation.`,
    ...job.ranking,
    standings.some((it) => it.usage_is_self_reported) && "Some usage is the agent's own claim.",
  ];
  return section("scores", title, about.filter(Boolean).join(" "),
    sortableTable(columns, standings, { id: "scores", pageSize: 25, onPick: pickStanding }).element);
}

function rewardSection() {
  if (!job.reward_means.length) return null;
  const columns = [
    { title: "Key", value: ([key]) => key, class: "who" },
    { title: "Mean", value: ([, mean]) => mean, format: show.score },
  ];
  return section("rewards", "Rewards", "The mean of each number that the tests wrote.",
    sortableTable(columns, job.reward_means, { id: "rewards", pageSize: 10 }).element);
}

function categorySection() {
  const byCategory = groupBy(tasks.filter((task) => task.category), (task) => task.category);
  const rows = standings.filter((it) => it.status === "scored");
  if (byCategory.size < 2 || !rows.length) return null;
  const columns = [...byCategory.keys()].sort(collator.compare).map((name) => ({
    title: name,
    hint: show.count(byCategory.get(name).length, "task"),
    value: ({ categories }) => (Object.hasOwn(categories, name) ? categories[name] : null),
    format: (score) => html("span", shade(score), show.score(score)),
  }));
  const who = { title: job.is_batch ? "Participant" : "Agent", value: (it) => it.participant, class: "who" };
  return section("categories", "Categories", "The score on each category's tasks.",
    sortableTable([who, ...columns], rows, { id: "categories", pageSize: 10, onPick: pickStanding }).element);
}

