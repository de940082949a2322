// The dialog that holds one trial, or two side by side. The address names them: `#trial=A&beside=B`.

/** Each group of the list of trials to put beside this one has at most this many. */
const MOST_CHOICES = 200;

/**
 * Where the dialog's trials come from. `jobs` gives the job of each pane, and `sequence` the links
 * that "Previous" and "Next" go through. The page of two jobs has its own.
 */
let trialSource = {
  jobs: () => [job, job],
  sequence: () => trialTable.rowsInOrder().map(({ name }) => ({ trial: name })),
  choices(name) {
    const trial = job.trialNamed(name);
    const others = (some) => some.filter((it) => it !== trial).slice(0, MOST_CHOICES);
    if (!trial || job.details === "withheld") return [];
    const elsewhere = trial.entry.trials.filter((it) => it.task !== trial.task);
    return [["This task", others(trial.task.trials)], ["Other tasks", others(elsewhere)]];
  },
};

let panes = [];

const dialog = html("dialog", {
  "aria-label": "Trial",
  onclick: (event) => event.target === dialog && dialog.close(),
  onclose() {
    if (dialog.open) return;
    panes = [];
    fill(dialog);
    if (link().trial) history.replaceState(null, "", location.href.split("#")[0]);
  },
});

/** A `+` stands for itself, as it does in the names of a matrix's trials. */
const link = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")));

function hashOf(parts) {
  const given = Object.entries(parts).filter(([, value]) => value);
  return `#${given.map(([key, value]) => `${key}=${encodeURIComponent(value)}`).join("&")}`;
}

/** `more` may name a trial to put `beside` it, and a phrase to `find`. */
function openTrial(trial, more = {}) {
  const hash = hashOf({ trial, ...more });
  // "Back" then leaves the dialog, and does not go through every trial that it has shown.
  if (dialog.open) location.replace(hash);
  else location.hash = hash;
}

/** The link of the trial after the open one, or with -1 before it. */
function neighbour(direction) {
  const { trial, beside, find } = link();
  const sequence = trialSource.sequence();
  const place = sequence.findIndex((it) => it.trial === trial);
  return place >= 0 && sequence[place + direction] && { beside, find, ...sequence[place + direction] };
}

function toNeighbour(direction) {
  const next = neighbour(direction);
  if (next) openTrial(next.trial, next);
}

function besideChooser({ trial, beside, find }) {
  const groups = trialSource.choices(trial).filter(([, some]) => some.length);
  const otherJob = trialSource.jobs()[1];
  const names = [null, ...groups.flatMap(([, some]) => some.map((it) => it.name))];
  const onchange = ({ target }) => openTrial(trial, { beside: names[target.selectedIndex], find });
  const option = ({ name, outcome }) =>
    html("option", { selected: name === beside }, `${trialTitle(otherJob, name)} (${outcome})`);
  return groups.length > 0 && html("select", { "aria-label": "Another trial to show beside this one", onchange },
    html("option", {}, beside ? "This trial alone" : "Side by side with…"),
    groups.map(([label, some]) => html("optgroup", { label }, some.map(option))));
}

const inEachPane = (act) => () => panes.forEach((pane) => act(pane.steps));
const KEYS = {
  j: inEachPane((steps) => steps.timeline.move(1)),
  k: inEachPane((steps) => steps.timeline.move(-1)),
  f: inEachPane((steps) => steps.timeline.move(1, hasFailed)),
  F: inEachPane((steps) => steps.timeline.move(-1, hasFailed)),
  n: inEachPane((steps) => steps.toMatch(1)),
  N: inEachPane((steps) => steps.toMatch(-1)),
  o: inEachPane((steps) => steps.timeline.press("summary")),
  r: inEachPane((steps) => steps.timeline.press("summary .link")),
  "/": () => (panes.find((it) => it.element.contains(document.activeElement)) ?? panes[0]).steps.box.select(),
  ArrowLeft: () => toNeighbour(-1),
  ArrowRight: () => toNeighbour(1),
};
const KEY_HINTS = [["j k", "step"], ["f", "failure"], ["/", "find"], ["o", "fold"], isServed && ["r", "raw"], ["← →", "trial"]];

addEventListener("keydown", (event) => {
  if (!dialog.open || event.ctrlKey || event.metaKey || event.altKey) return;
  const field = event.target.closest?.("input, select");
  if (field && event.key === "Escape") field.closest(".pane")?.querySelector(".body").focus();
  else if (!field && Object.hasOwn(KEYS, event.key)) KEYS[event.key]();
  else return;
  event.preventDefault();
});

function followLink() {
  const wanted = link();
  const names = [wanted.trial, wanted.trial && wanted.beside].filter((name) => name && (isServed || job.trialNamed(name)));
  if (!names.length) return dialog.close();
  panes = names.map((name, place) => trialPane(() => trialSource.jobs()[place], name, wanted.find));
  const stepper = (direction, label) =>
    html("button", { class: "plain", disabled: !neighbour(direction), onclick: () => toNeighbour(direction) }, label);
  fill(dialog,
    html("div", { class: "controls" },
      stepper(-1, "Previous"), stepper(1, "Next"), besideChooser(wanted),
      html("span", { class: "keys" }, KEY_HINTS.filter(Boolean).map(([keys, what]) => [html("kbd", {}, keys), what])),
      html("button", { class: "plain", onclick: () => dialog.close() }, "Close")),
    html("div", { class: "panes" }, panes.map((pane) => pane.element)));
  if (!dialog.open) dialog.showModal();
  panes[0].body.focus();
}

let followsLinks = false;

/** Call it whenever the trials' jobs have been drawn. The first time, it opens what the address names. */
function updateDialog() {
  panes.forEach((pane) => pane.drawHeader());
  if (followsLinks) return;
  followsLinks = true;
  addEventListener("hashchange", followLink);
  followLink();
}
