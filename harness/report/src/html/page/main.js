// Puts the page together.

function pageHeader() {
  const about = [
    show.count(job.task_count, "task"),
    `${show.count(job.attempts, "attempt")} each`,
    job.model,
    `${job.started_at.slice(0, 16).replace("T", " ")} UTC`,
  ];
  const unfinished = trials.some((trial) => trial.points == null);
  return html("header", {},
    html("h1", {}, job.title),
    html("p", { class: "hint" }, about.filter(Boolean).join(" · ")),
    html("p", { class: unfinished ? "notice" : null }, job.verdict));
}

document.title = printable(`${job.title} · drydock`);
document.body.append(
  html("main", {},
    pageHeader(),
    leaderboardSection(),
    screeningSection(),
    rewardSection(),
    heatSection(),
    html("div", { class: "pair" }, costSection(), causeSection()),
    categorySection(),
    trials.length ? trialSection() : null,
    html("footer", { class: "hint" }, `Made by drydock ${job.version}`)),
  dialog,
);
addEventListener("hashchange", followLink);
followLink();
