// The first page of `drydock view`: the folder's jobs, the newest first.

const comparisonLink = (a, b) => `/compare?${new URLSearchParams({ a, b })}`;
const backToJobs = () => html("nav", {}, html("a", { href: "/jobs" }, "← All jobs"));

function jobState({ error, is_running, was_killed, complete }) {
  if (error) return ["unreadable", "bad"];
  if (is_running) return ["running", "busy"];
  if (was_killed) return ["killed", "warn"];
  return complete ? ["complete", "good"] : ["unfinished", ""];
}

/** A job's score, or the range of a matrix's. */
function listedScore({ score, scores = {} }) {
  const all = score == null ? Object.values(scores) : [score];
  return all.length ? [...new Set([Math.min(...all), Math.max(...all)])] : [];
}

function jobColumns(picked, onPicked) {
  const local = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
  const pick = ({ name, error }) => html("input", {
    type: "checkbox", "aria-label": `Compare ${name}`, checked: picked.has(name), disabled: error != null,
    onclick(event) {
      event.stopPropagation();
      if (!picked.delete(name)) picked.add(name);
      onPicked();
    },
  });
  const who = ({ challenge, agents }) => (challenge ? `challenge ${challenge}` : agents?.join(", ") || null);
  return [
    { title: "", value: (it) => Number(picked.has(it.name)), cell: pick, class: "pick" },
    {
      title: "Job", value: (it) => it.name, class: "who",
      cell: ({ name, error }) => [
        html("a", { class: "name", href: jobPage(name), onclick: (event) => event.stopPropagation() }, name),
        error && html("div", { class: "remark" }, error),
      ],
    },
    {
      title: "State", value: (it) => jobState(it)[0],
      cell: (it) => html("span", { class: `badge ${jobState(it)[1]}` }, jobState(it)[0]),
    },
    { title: "Agent", value: who, class: "wrap minor" },
    { title: "Model", value: (it) => it.models?.join(", ") || null, class: "wrap minor" },
    {
      title: "Trials", value: (it) => it.trials, format: String, class: "minor",
      cell: ({ trials_ended, trials }) => trials != null &&
        [...new Set([trials_ended, trials])].map((it) => it.toLocaleString("en")).join(" / "),
    },
    {
      title: "Score", value: (it) => listedScore(it).at(-1), format: show.score, class: "score",
      cell: (it) => listedScore(it).map((score) => show.score(score)).join("–") || "–",
    },
    { title: "Cost", value: (it) => it.spent_usd, format: show.cost, class: "minor" },
    {
      title: "Started", value: (it) => Date.parse(it.started_at) || null, class: "minor",
      format: orDash((time) => local.format(time)),
    },
  ];
}

function showJobList(page) {
  let jobs = [];
  const picked = new Set();
  const [where, list] = [hint(), html("div")];
  const filter = html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter", oninput: draw });
  const compare = html("button", { class: "plain", onclick: () => location.assign(comparisonLink(...picked)) });

  function drawCompare() {
    compare.disabled = picked.size !== 2;
    fill(compare, compare.disabled ? "Tick two jobs to compare" : "Compare");
  }

  function draw() {
    const words = filter.value.toLowerCase().split(/\s+/);
    const about = (it) => [it.name, it.challenge, it.agents, it.models, jobState(it)[0]].join(" ").toLowerCase();
    const kept = jobs.filter((it) => words.every((word) => about(it).includes(word)));
    const options = { id: "jobs", pageSize: 50, onPick: ({ name }) => location.assign(jobPage(name)) };
    const none = jobs.length ? "No job matches." : "There is no job here yet. One will appear as soon as it starts.";
    redraw(list, [kept, none], () => kept.length
      ? sortableTable(jobColumns(picked, drawCompare), kept, options).element
      : html("p", { class: "card empty" }, none));
  }

  document.title = "Jobs · drydock";
  drawCompare();
  fill(page,
    html("header", {}, html("h1", {}, "Jobs"), where),
    html("section", { id: "jobs" }, html("div", { class: "filters" }, filter, compare), list));
  poll(async () => {
    const listed = await askJson("/api/jobs");
    if (listed.only) return location.replace(jobPage(listed.only) + location.hash);
    const started = (it) => Date.parse(it.started_at) || 0;
    jobs = listed.jobs.sort((a, b) => started(b) - started(a) || collator.compare(b.name, a.name));
    redraw(where, listed.folder, String);
    draw();
  }, { pause: 1000 });
}
