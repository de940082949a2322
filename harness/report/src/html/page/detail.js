// One trial, in a pane: its facts, its timeline beside its logs, and its files.

/** The details at hand, by trial. The page's own are parsed when the first is wanted. */
let storedDetails;

/** Each trial's `report.js` calls this. */
function receiveDetail(detail) {
  storedDetails.set(detail.name, detail);
}

async function loadStoredDetail(name) {
  storedDetails ??= new Map(embedded("details").map((detail) => [detail.name, detail]));
  if (job.details === "beside" && !storedDetails.has(name)) {
    await new Promise((done) => {
      const src = `./${encodeURIComponent(name)}/report.js`;
      document.head.append(html("script", { src, onload: done, onerror: done }));
    });
  }
  return storedDetails.get(name);
}

function whyNoDetail(trial) {
  if (trial.seconds == null && job.details !== "withheld") return "This trial had not ended when the report was made.";
  return {
    withheld: "The public report leaves out timelines and logs.",
    embedded: "This page had no room for this trial's timeline. The job's own report.html has it.",
    beside: `${trial.name}/report.js is not beside this page. ` +
      "`drydock report JOB --format html` makes a page that needs no other file.",
  }[job.details];
}

function paneHeading(job, name) {
  const trial = job.trialNamed(name);
  const working = job.is_running && job.working.find((it) => it.name === name);
  const about = trial && [
    `attempt ${trial.attempt}`,
    working ? PHASES[working.phase] : `reward ${show.score(trial.points)}`,
    trial.flags && `flagged ${trial.flags}`,
  ];
  return {
    title: trial?.task.name ?? name,
    outcome: trial?.outcome ?? (working && "running"),
    who: [job.name, trial?.entry.name].filter(Boolean).join(" · "),
    about: (about ?? []).filter(Boolean).map((it) => ` · ${it}`).join(""),
  };
}

const termList = (kind, pairs) => pairs.length > 0 &&
  html("dl", { class: kind }, pairs.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));

/** The first tab of a pane. `tools` finds and narrows its steps, and begins with `phrase`. */
function timelineTab(api, phrase) {
  let detail;
  const timeline = timelineView(api);
  const [top, empty, logs] = [html("div"), hint(), html("div", { class: "logs" })];
  const toLogs = html("button", { class: "link to-logs", onclick: () => logs.scrollIntoView() }, "Logs ↓");
  const element = html("div", {}, top,
    html("div", { class: "beside" }, html("div", {}, html("h3", {}, "Timeline", toLogs), empty, timeline.element), logs));
  const count = html("span", { class: "hint", role: "status" });
  const filter = html("select", { "aria-label": "Which steps", onchange: () => draw(detail) },
    Object.keys(STEP_FILTERS).map((name) => html("option", {}, name)));
  const box = html("input", {
    type: "search", placeholder: "Find", "aria-label": "Find in this trial",
    oninput() {
      draw(detail);
      toMatch(0);
    },
    onkeydown: (event) => event.key === "Enter" && toMatch(event.shiftKey ? -1 : 1),
  });
  box.value = phrase ?? "";
  const stepper = (direction, label, sign) =>
    html("button", { class: "plain", title: label, "aria-label": label, onclick: () => timeline.move(direction) }, sign);

  const marks = () => [...element.querySelectorAll("li:not([hidden]) mark, .logs mark")];

  function countMatches() {
    const all = marks();
    const place = all.findIndex((mark) => mark.hasAttribute("aria-current"));
    redraw(count, box.value && (all.length ? `${place + 1} of ${all.length}` : "not found"), String);
  }

  /** Goes to the next match, or with -1 to the one before, or with 0 to the first. */
  function toMatch(direction) {
    const all = marks();
    const from = all.findIndex((mark) => mark.hasAttribute("aria-current"));
    const next = all.at(direction && (Math.max(from, direction < 0 ? 0 : -1) + direction) % all.length);
    makeCurrent(element, "mark", next);
    makeCurrent(element, "li", next?.closest("li"));
    next?.closest("details")?.setAttribute("open", "");
    next?.scrollIntoView({ block: "center" });
    countMatches();
  }

  function draw(latest) {
    if (!(detail = latest)) return;
    const pattern = patternOf(box.value);
    const keeps = STEP_FILTERS[filter.value];
    redraw(top, [detail.facts, detail.messages], ([facts, messages]) => [termList("facts", facts), termList("messages", messages)]);
    timeline.draw(detail.steps, pattern, keeps);
    const none = detail.steps.length ? "No step is of this kind." : "No model call or command has been recorded.";
    fill(empty, !detail.steps.some(keeps) && none);
    redraw(logs, [detail.logs, box.value], () => detail.logs.length
      ? detail.logs.map(([title, text]) => [html("h3", {}, title), html("pre", {}, marked(text, pattern))])
      : [html("h3", {}, "Logs"), hint("Neither the verifier nor the agent has printed anything.")]);
    countMatches();
  }

  const tools = html("div", { class: "finder" },
    count, box, filter, stepper(-1, "Previous step (k)", "↑"), stepper(1, "Next step (j)", "↓"));
  return { element, tools, timeline, box, draw, toMatch };
}

/** The trial `name` of the job that `jobNow` gives. It follows the trial for as long as it is on the page. */
function trialPane(jobNow, name, phrase) {
  const api = isServed && trialApi(jobNow().name, name);
  const steps = timelineTab(api, phrase);
  const header = html("header");
  const body = html("div", { class: "body", tabindex: -1 });
  const files = html("div");
  let [tab, hasDetail, version] = ["Timeline", false, null];

  const tabButtons = ["Timeline", ...(api ? Object.keys(FILE_TABS) : [])].map((title) =>
    html("button", { onclick: () => showTab(title) }, title));
  const toolbar = html("div", { class: "toolbar", hidden: "" }, html("div", { class: "tabs" }, tabButtons), steps.tools);
  const element = html("div", { class: "pane" }, header, toolbar, body);

  async function drawFiles() {
    const wanted = tab;
    const listing = await askJson(`${api}/files`).catch((error) => messageOf(error));
    if (wanted !== tab) return;
    if (typeof listing === "string") return redraw(files, listing, hint);
    redraw(files, [tab, FILE_TABS[tab].files(listing), !listing.changed], () => {
      fill(files);
      return fileList(FILE_TABS[tab], listing, api);
    });
  }

  function showTab(title) {
    tab = title;
    tabButtons.forEach((button) => (button.ariaPressed = button.textContent === tab));
    steps.tools.hidden = tab !== "Timeline";
    if (tab !== "Timeline") redraw(files, null, () => null);
    fill(body, tab === "Timeline" ? steps.element : files);
    if (tab !== "Timeline") drawFiles();
  }

  function showDetail(detail) {
    steps.draw(detail);
    if (!hasDetail) {
      [hasDetail, toolbar.hidden] = [true, false];
      showTab(tab);
      if (phrase) steps.toMatch(0);
    } else if (tab !== "Timeline") drawFiles();
  }

  // The newest step of a running trial is kept in view, until the reader scrolls it out.
  let followsEnd = !phrase;
  const gapBelow = () => steps.timeline.element.getBoundingClientRect().bottom - body.getBoundingClientRect().bottom;
  let lastTop = 0;
  body.addEventListener("scroll", () => {
    followsEnd = gapBelow() <= 0 || (followsEnd && body.scrollTop >= lastTop);
    lastTop = body.scrollTop;
  });
  new ResizeObserver(() => {
    const isRunning = jobNow().is_running && jobNow().working.some((it) => it.name === name);
    if (followsEnd && isRunning && tab === "Timeline") body.scrollTop += Math.max(0, gapBelow() + 16);
  }).observe(steps.timeline.element);

  const drawHeader = () => redraw(header, paneHeading(jobNow(), name), ({ title, outcome, who, about }) => [
    html("h2", {}, title, outcome && outcomeBadge({ outcome })),
    hint(html("bdi", {}, who), about),
  ]);

  async function look() {
    try {
      const response = await ask(api, version);
      if (!response) return;
      showDetail(await response.json());
      version = versionOf(response);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      // Between two tries a trial has no folder, and the last one stays in view.
      if (!hasDetail) fill(body, html("p", {}, error.message));
    }
  }

  async function load() {
    const trial = job.trialNamed(name);
    const detail = trial.seconds != null && (await loadStoredDetail(name));
    if (detail) showDetail(detail);
    else fill(body, html("p", {}, whyNoDetail(trial)));
  }

  drawHeader();
  if (api) poll(look, { goesOn: () => element.isConnected });
  else load();
  return { element, body, steps, drawHeader };
}
