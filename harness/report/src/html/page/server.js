// Asking `drydock view` for what report.html has built in.

/** How long the page waits between two looks at a job or a trial, in milliseconds. */
const POLL_PAUSE = 250;

const jobPage = (name) => `/jobs/${encodeURIComponent(name)}`;
const jobApi = (name) => `/api${jobPage(name)}`;
const trialApi = (jobName, name) => `${jobApi(jobName)}/trials/${encodeURIComponent(name)}`;

/** The server's refusal, as opposed to its silence. */
class Refusal extends Error {}

/** Fetches `url`. The answer is `null` if it is still at this `version`. */
async function ask(url, version) {
  const response = await fetch(url, { headers: version ? { "If-None-Match": `"${version}"` } : {} });
  if (response.status === 304) return null;
  if (!response.ok) throw new Refusal(await response.text());
  return response;
}

const askJson = async (url) => (await ask(url)).json();
const versionOf = (response) => response.headers.get("ETag").slice(1, -1);
const messageOf = (error) => (error instanceof Refusal ? error.message : "The viewer is not answering.");

const trouble = html("p", { class: "notice offline", role: "alert", hidden: "" });

/** Calls `look` now, and again after each pause for as long as `goesOn`. It rests while the tab is hidden. */
async function poll(look, { pause = POLL_PAUSE, goesOn = () => true } = {}) {
  let hasFailed = false;
  do {
    try {
      await look();
      if (hasFailed) trouble.hidden = true;
      hasFailed = false;
    } catch (error) {
      hasFailed = true;
      fill(trouble, messageOf(error)).hidden = false;
      console.error(error);
    }
    do await new Promise((resume) => setTimeout(resume, pause));
    while (document.hidden);
  } while (goesOn());
}

/** Shows a job's unfinished tries as `running` or `killed`. Says whether any trial's outcome changed. */
function applyStatus(job, { working, is_running, unread }) {
  const namesOf = (tries) => tries.map((it) => it.name).join("/");
  const hasChanged = namesOf(job.working) !== namesOf(working) || Boolean(job.is_running) !== is_running;
  for (const trial of job.working.map((it) => job.trialNamed(it.name))) {
    if (trial) trial.outcome = trial.storedOutcome;
  }
  for (const trial of working.map((it) => job.trialNamed(it.name))) {
    if (trial && (is_running || trial.seconds == null)) trial.outcome = is_running ? "running" : "killed";
  }
  Object.assign(job, { working, is_running, unread });
  return hasChanged;
}

/** Keeps the job `name` up to date, and calls `onLook(job, { isNew, hasOtherOutcomes })` after each look. */
function followJob(name, onLook) {
  let current, version;
  poll(async () => {
    const firstIndex = current ? null : ask(jobApi(name));
    const [status, first] = await Promise.all([askJson(`${jobApi(name)}/status`), firstIndex]);
    const response = first ?? (status.version === version ? null : await ask(jobApi(name)));
    if (response) [current, version] = [unpackJob(await response.json(), name), versionOf(response)];
    onLook(current, { isNew: response != null, hasOtherOutcomes: applyStatus(current, status) });
  });
}
