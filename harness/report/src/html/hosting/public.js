// The page that anybody may see: the leaderboard, the phases and the rules.

function phaseBadge(phase, place, phases) {
  const isOver = phases[place + 1]?.has_opened || (phase.closes && secondsUntil(phase.closes) < 0);
  if (phase.takes_entries) return html("span", { class: "badge good" }, "open");
  if (!phase.has_opened) return html("span", { class: "badge" }, "to come");
  return html("span", { class: "badge" }, isOver ? "closed" : "opened");
}

const ENTRY_RULES = {
  chosen: "Each team goes on with the entry that it chose, or else its best.",
  best: "Each team goes on with its best entry.",
  latest: "Each team goes on with its latest entry.",
};

function phaseCard(phase, place, phases) {
  const quota = phase.entries_per_day;
  const facts = [
    phase.opens && `${phase.has_opened ? "Opened" : "Opens"} ${utc(phase.opens)}.`,
    phase.closes ? `${secondsUntil(phase.closes) < 0 ? "Closed" : "Closes"} ${utc(phase.closes)}.` : !phase.entry && "It has no deadline.",
    ENTRY_RULES[phase.entry],
    quota && `A team may send ${quota} ${quota === 1 ? "entry" : "entries"} a day, from midnight UTC.`,
    `An entry gets ${show.count(phase.attempts, "attempt")} at each task.`,
    phase.hidden && "Its tasks are hidden: only ranks and scores are shown.",
  ];
  return html("div", { class: "card tile" },
    html("h3", {}, phase.name ?? "The challenge", phaseBadge(phase, place, phases)),
    facts.filter(Boolean).map((fact) => html("p", {}, fact)));
}

const size = (bytes) => (bytes % 2 ** 20 ? show.bytes(bytes) : `${bytes / 2 ** 20} MiB`);

function rulesSection({ rules, model, trial_usd, participant_usd }) {
  const columns = [
    { title: "Agent", value: ([kind]) => kind, class: "who" },
    { title: "Archive", value: ([, it]) => it.max_zip_bytes, format: size },
    { title: "Unpacked", value: ([, it]) => it.max_unpacked_bytes, format: size },
    { title: "Files", value: ([, it]) => it.max_files, format: String },
    { title: "Archives inside", value: ([, it]) => (it.allow_nested_archives ? "allowed" : "not allowed"), class: "minor" },
  ];
  const about = [
    model ? `Agents use the model ${model}.` : "Agents get no model.",
    trial_usd != null && `A trial may spend ${show.cost(trial_usd)}.`,
    participant_usd != null && `A team may spend ${show.cost(participant_usd)} in each phase.`,
    rules.images.length > 0 && `A program may also start from these images: ${rules.images.join(", ")}.`,
    "Deadlines go by the server's clock, when an upload's last byte arrives.",
  ];
  const kinds = [["In Python", rules.python], ["With an agent.toml", rules.program]];
  return section("rules", "Rules", about.filter(Boolean).join(" "), table("rules", columns, kinds));
}

const howToEnter = () =>
  section("enter", "How to enter", "Ask the organizer for your team's token. Then sign in and upload a ZIP, or run:",
    html("pre", { class: "card" }, `drydock agent new my-agent\nDRYDOCK_TOKEN=… drydock submit my-agent --server ${location.origin} --wait`));

/** The report's own leaderboard, of a job that lists no trial. */
function liveLeaderboard(board, phases) {
  const { attempts, score_digits, reward_range, notes, leaderboard } = board;
  useJob({
    is_batch: true, hasSeveral: true, attempts, score_digits, reward_range,
    ranking: notes, standings: leaderboard, tasks: [], entries: [], trials: [],
  });
  const drawn = leaderboard.length ? leaderboardSection()
    : section("scores", "Leaderboard", "", html("p", { class: "card empty hint" }, "No entry has been scored yet."));
  if (!board.complete && leaderboard.length) drawn.firstChild.append(html("span", { class: "badge busy" }, "scoring"));
  const tab = ({ name }) =>
    html("a", { href: `/?phase=${encodeURIComponent(name)}`, "aria-current": name === board.phase?.name && "page" }, name);
  const opened = phases.filter((phase) => phase.has_opened);
  if (opened.length > 1) drawn.firstChild.after(html("nav", { class: "pages", "aria-label": "Phases" }, opened.map(tab)));
  return drawn;
}

function publicPage() {
  const [board, about] = [html("div"), html("div")];
  const draw = ({ challenge, leaderboard }) => {
    if (leaderboard) redraw(board, [leaderboard, challenge.phases], (data) => liveLeaderboard(...data));
    redraw(about, challenge, () => [
      section("phases", "Phases", "", html("div", { class: "tiles" }, challenge.phases.map(phaseCard))),
      rulesSection(challenge),
      challenge.phases.some((phase) => phase.takes_entries) && howToEnter(),
    ]);
  };
  return { parts: [board, about], draw };
}
