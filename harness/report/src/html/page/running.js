// The trials that are running, or were when their job was killed.

const PHASES = { starting: "starting", agent: "agent at work", grading: "grading" };

/** A line for each, by name. Lines stay in place, so that a click is not lost to an update. */
const workingLines = new Map();
const workingList = html("div", { class: "card" });
const workingHeading = html("div");
const runningSection = html("section", { id: "running", hidden: "" }, workingHeading, workingList);

/** Such as "hello-world #2 · codex". */
function trialTitle(job, name) {
  const trial = job.trialNamed(name);
  if (!trial) return name;
  const attempt = job.attempts > 1 || trial.attempt > 1 ? ` #${trial.attempt}` : "";
  return `${trial.task.name}${attempt}${job.hasSeveral ? ` · ${trial.entry.name}` : ""}`;
}

function drawRunning() {
  const { working, is_running } = job;
  // It stays between two trials, so that the page does not jump.
  runningSection.hidden = !is_running && !working.length;
  redraw(workingHeading, is_running, () => [
    html("h2", {}, is_running ? "Running now" : "Cut off"),
    hint(is_running
      ? "Each trial's phase, time and last command. Pick one to follow it."
      : "drydock was killed during these trials. `drydock resume` runs them again."),
  ]);
  const names = new Set(working.map((it) => it.name));
  for (const [name, line] of workingLines) {
    if (!names.has(name) && workingLines.delete(name)) line.remove();
  }
  for (const { name, phase, seconds, command } of working) {
    if (!workingLines.has(name)) {
      const cells = [html("span"), html("span"), html("time"), html("code")];
      workingLines.set(name, html("button", { class: "working", onclick: () => openTrial(name) }, cells));
      workingList.append(workingLines.get(name));
    }
    const [title, state, time, last] = workingLines.get(name).children;
    redraw(title, trialTitle(job, name), String);
    redraw(state, [is_running, phase], () =>
      html("span", { class: `badge ${is_running ? "busy" : "warn"}` }, is_running ? PHASES[phase] ?? "running" : "killed"));
    redraw(time, show.time(seconds && Math.floor(seconds)).replace(".0", ""), String);
    redraw(last, command ?? "", String);
  }
}
