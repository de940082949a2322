// What screening found, with each matching passage beside its source.

function excerptPane(owner, { file, line, text }) {
  const place = [owner, line == null ? file : `${file}, line ${line}`].filter(Boolean).join(" · ");
  return html("div", {}, hint(place), html("pre", {}, text));
}

function findingBlock(submission, { summary, source, passages }) {
  return [
    html("h3", {}, summary[0].toUpperCase() + summary.slice(1)),
    passages.map((passage) =>
      html("div", { class: "passage" }, excerptPane(submission, passage.found), excerptPane(source, passage.source))),
  ];
}

function screenedCard({ submission, cleared, findings }, place) {
  const badge = cleared == null
    ? html("span", { class: "badge warn" }, "held")
    : html("span", { class: "badge good", title: cleared }, "cleared");
  return html("details", { class: "card screened", open: place < 3 && cleared == null },
    html("summary", {}, html("span", { class: "name" }, submission), badge),
    findings.map((finding) => findingBlock(submission, finding)));
}

function screeningSection() {
  if (!job.screening.length) return null;
  const about = "A held submission runs once a ruling clears it. Its passages are on the left, and what they match is on the right.";
  return section("screening", "Screening", about, job.screening.map(screenedCard));
}
