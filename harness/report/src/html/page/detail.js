// One trial, in a dialog: its timeline beside the verifier's log. The address names the open trial.

const TRIAL_LINK = "#trial=";
const STEP_TITLES = {
  system: "System prompt", user: "Prompt", tool_result: "Tool result", reasoning: "Reasoning",
  model: "Model", command: "Command", failed_command: "Command", failed_call: "Model call",
};

const dialog = html("dialog", {
  "aria-label": "Trial",
  onclick: (event) => event.target === dialog && dialog.close(),
  onclose: () => !dialog.open && linkedTrial() && history.replaceState(null, "", location.href.split("#")[0]),
});

/** The details at hand, by trial. The page's own are parsed when the first is wanted. */
let details;

/** Each trial's `report.js` calls this. */
function receiveDetail(detail) {
  details.set(detail.name, detail);
}

async function loadDetail(name) {
  details ??= new Map(embedded("details").map((detail) => [detail.name, detail]));
  if (job.details === "beside" && !details.has(name)) {
    await new Promise((done) => {
      const src = `./${encodeURIComponent(name)}/report.js`;
      document.head.append(html("script", { src, onload: done, onerror: done }));
    });
  }
  return details.get(name);
}

function stepItem({ at, kind, note, text, output }) {
  if (kind === "gap") return html("li", { class: kind }, text);
  const heading = [
    html("b", {}, STEP_TITLES[kind]),
    html("span", {}, note),
    html("time", {}, show.time(at)),
  ];
  const open = !["system", "tool_result", "reasoning"].includes(kind);
  return html("li", { class: kind },
    html("details", { open }, html("summary", {}, heading),
      text && html("pre", { class: "said" }, text),
      output && html("pre", {}, output)));
}

function detailBody({ messages, facts, steps, logs }) {
  const pair = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  const nothing = (text) => html("p", { class: "hint" }, text);
  return [
    html("dl", { class: "facts" }, facts.map(pair)),
    messages.length > 0 && html("dl", { class: "messages" }, messages.map(pair)),
    html("div", { class: "beside" },
      html("div", {}, html("h3", {}, "Timeline"),
        steps.length
          ? html("ol", { class: "timeline" }, steps.map(stepItem))
          : nothing("No model call or command was recorded.")),
      html("div", { class: "logs" },
        logs.length
          ? logs.map(([title, text]) => [html("h3", {}, title), html("pre", {}, text)])
          : [html("h3", {}, "Logs"), nothing("Neither the verifier nor the agent printed anything.")])),
  ];
}

function whyNoDetail(trial) {
  if (trial.seconds == null) return "This trial had not ended when the report was made.";
  return {
    withheld: "The public report leaves out timelines and logs.",
    embedded: "This page had no room for this trial's timeline. The job's own report.html has it.",
    beside: `${trial.name}/report.js is not beside this page. ` +
      "`drydock report JOB --format html` makes a page that needs no other file.",
  }[job.details];
}

function openTrial(trial) {
  location.hash = TRIAL_LINK + encodeURIComponent(trial.name);
}

function linkedTrial() {
  if (!location.hash.startsWith(TRIAL_LINK)) return undefined;
  const name = new URLSearchParams(location.hash.slice(1)).get("trial");
  return trials.find((trial) => trial.name === name);
}

async function followLink() {
  const trial = linkedTrial();
  if (!trial) return dialog.close();
  const body = html("div", { class: "body", tabindex: -1, autofocus: "" });
  fill(dialog,
    html("header", {},
      html("div", {},
        html("h2", {}, trial.task.name, outcomeBadge(trial)),
        html("p", { class: "hint" },
          html("bdi", {}, trial.entry.name), ` · attempt ${trial.attempt} · reward ${show.score(trial.points)}`,
          trial.flags && ` · flagged ${trial.flags}`)),
      html("button", { class: "plain", onclick: () => dialog.close() }, "Close")),
    body);
  if (!dialog.open) dialog.showModal();
  const detail = trial.seconds != null && (await loadDetail(trial.name));
  fill(body, detail ? detailBody(detail) : html("p", {}, whyNoDetail(trial)));
}

