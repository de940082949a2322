// Searching inside all of a job's trials. What it finds narrows the list of trials.

/** The search at hand: its `phrase`, and what it has `found` by trial. It is `null` if there is none. */
let deepSearch = null;

let searchTimer;
const phraseBox = html("input", {
  id: "inside", type: "search", "aria-label": "Search inside trials",
  placeholder: "Search inside trials, such as: pip install",
  oninput() {
    clearTimeout(searchTimer);
    searchTimer = setTimeout(searchInside, 300);
  },
  onkeydown: (event) => event.key === "Enter" && searchInside(),
});
const scopeBox = html("select", { "aria-label": "Where to search", onchange: searchInside },
  html("option", { value: "commands" }, "Commands and tool calls"),
  html("option", { value: "everything" }, "All steps and logs"));
const searchProgress = html("span", { class: "hint", role: "status" });
const searchBar = html("div", { class: "filters" }, phraseBox, scopeBox, searchProgress);

function goToSearch() {
  phraseBox.focus({ preventScroll: true });
  trialSection.scrollIntoView();
}

addEventListener("keydown", (event) => {
  if (event.key !== "/" || dialog.open || !phraseBox.isConnected || event.target.matches("input")) return;
  event.preventDefault();
  goToSearch();
});

async function searchInside() {
  clearTimeout(searchTimer);
  const phrase = phraseBox.value.trim();
  const own = (deepSearch = phrase ? { phrase, found: new Map() } : null);
  fill(searchProgress, own && "Searching…");
  if (!own) return drawTrials();
  try {
    for (let after = "", searched = 0; after != null; ) {
      const query = new URLSearchParams({ phrase, scope: scopeBox.value, after });
      const part = await askJson(`${jobApi(job.name)}/search?${query}`);
      if (deepSearch !== own) return;
      for (const [name, found] of Object.entries(part.found)) own.found.set(name, found);
      [after, searched] = [part.next, searched + part.searched];
      const all = show.count(searched + part.left, "trial");
      fill(searchProgress, part.left
        ? `Searched ${searched.toLocaleString("en")} of ${all}…`
        : `Found in ${own.found.size.toLocaleString("en")} of ${all}`);
      drawTrials();
    }
  } catch (error) {
    fill(searchProgress, messageOf(error));
  }
}

function matchColumns() {
  const pattern = patternOf(deepSearch.phrase);
  const found = (trial) => deepSearch.found.get(trial.name);
  return [
    { title: "Places", hint: "How many steps and logs have it", value: (it) => found(it)?.places, format: String, class: "minor" },
    { title: "First match", value: (it) => found(it)?.quote, cell: (it) => marked(found(it)?.quote ?? "", pattern), class: "quote" },
  ];
}
