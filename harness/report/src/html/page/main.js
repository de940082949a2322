// Puts the page together. From disk it shows its own job; from `drydock view`, what its address names.

const jobHeader = html("header");
const overview = html("div");

function drawHeader() {
  const about = [
    show.count(job.task_count, "task"),
    `${show.count(job.attempts, "attempt")} each`,
    job.model,
    `${job.started_at.slice(0, 16).replace("T", " ")} UTC`,
  ];
  const verdict = job.is_partial
    ? `Reading the results of ${show.count(job.unread, "more trial")}. Scores come when all are read.`
    : job.verdict;
  job.hasUnscored ??= job.is_partial || trials.some((trial) => trial.points == null);
  const canCompare = isServed && entries.length > 1;
  redraw(jobHeader, [job.title, about, verdict, job.is_running, job.hasUnscored, canCompare], () => [
    isServed && backToJobs(),
    html("h1", {}, job.title, job.is_running && outcomeBadge({ outcome: "running" })),
    hint(about.filter(Boolean).join(" · "),
      isServed && [" · ", html("button", { class: "link", onclick: goToSearch }, "Search trials")],
      canCompare && [" · ", html("a", { href: comparisonLink(job.name, job.name) }, "Compare two agents")]),
    html("p", { class: job.hasUnscored ? "notice" : null }, verdict),
  ]);
}

function drawOverview() {
  refill(overview, !job.is_partial && [
    leaderboardSection(),
    screeningSection(),
    rewardSection(),
    heatSection(),
    html("div", { class: "pair" }, costSection(), causeSection()),
    categorySection(),
  ]);
}

function showJob(page, latest, { isNew, hasOtherOutcomes }) {
  if (isNew) useJob(latest);
  drawHeader();
  if (isServed) drawRunning();
  if (isNew) drawOverview();
  if (isNew || hasOtherOutcomes) drawTrials();
  if (!page.firstChild) {
    document.title = printable(`${job.title} · drydock`);
    const footer = html("footer", { class: "hint" }, `Made by drydock ${job.version}`);
    fill(page, jobHeader, runningSection, overview, trialSection, footer);
  }
  updateDialog();
}

{
  const page = html("main");
  const [, route, name] = location.pathname.split("/");
  document.body.append(page, dialog, trouble);
  if (!isServed) showJob(page, unpackJob(storedIndex), { isNew: true });
  else if (route === "jobs" && name) followJob(decodeURIComponent(name), (...looked) => showJob(page, ...looked));
  else if (route === "compare") showComparison(page);
  else showJobList(page);
}
