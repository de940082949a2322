// Score against cost, and failures by cause.

/** What a submission can spend, in order of preference. The first that is known is plotted. */
const MEASURES = [
  { name: "cost", of: (it) => it.cost_usd, tick: (cost) => `$${+cost.toPrecision(3)}`, format: show.cost },
  { name: "tokens", of: (it) => it.input_tokens + it.output_tokens, tick: show.tokens, format: show.tokens },
  { name: "time", of: (it) => it.seconds, tick: (seconds) => `${compact.format(seconds)} s`, format: show.time },
];

/** Round numbers from 0 to just past `most`. */
function ticksUpTo(most) {
  const unit = 10 ** Math.floor(Math.log10(most / 5));
  const step = unit * [1, 2, 5, 10].find((factor) => unit * factor * 5 >= most);
  return Array.from({ length: Math.floor(most / step) + 2 }, (_, place) => place * step);
}

/** The points that no cheaper one matches, cheapest first. */
function frontier(points) {
  const best = [];
  for (const point of [...points].sort((a, b) => a.x - b.x || a.y - b.y)) {
    if (!best.length || point.y < best.at(-1).y) best.push(point);
  }
  return best;
}

/** Names beside the points, for as many as have room. */
function pointLabels(points, width) {
  const taken = [];
  return points.map(({ x, y, standing }) => {
    const letters = [...standing.participant];
    const name = letters.length > 18 ? `${letters.slice(0, 17).join("")}…` : standing.participant;
    const length = 7 * name.length;
    const flipped = x + 10 + length > width;
    const left = flipped ? x - 10 - length : x + 10;
    if (taken.some((it) => Math.abs(it.y - y) < 14 && it.left < left + length && left < it.right)) return null;
    taken.push({ y, left, right: left + length });
    const anchor = { x: x + (flipped ? -9 : 9), "text-anchor": flipped ? "end" : "start" };
    return svg("text", { class: "label", y: y - 5, ...anchor }, name);
  });
}

function costSection() {
  const ranked = standings.filter((it) => it.rank != null);
  const measure = MEASURES.find(({ of }) => ranked.some((it) => of(it) > 0));
  if (ranked.length < 2 || !measure) return null;
  const plotted = ranked.filter((it) => measure.of(it) >= 0);
  const width = Math.min(520, Math.max(300, innerWidth - 48));
  const [height, left, right, top, bottom] = [270, 44, width - 24, 24, 240];
  const ticks = ticksUpTo(Math.max(...plotted.map(measure.of)));
  const across = (spent) => left + ((right - left) * spent) / ticks.at(-1);
  const up = (part) => bottom - (bottom - top) * part;
  const points = plotted.map((it) => ({ standing: it, x: across(measure.of(it) ?? 0), y: up(share(it.score)) }));
  const best = frontier(points);
  const dot = (point) => {
    const { standing, x, y } = point;
    const summary = `${standing.participant}: ${show.score(standing.score)}, ${measure.format(measure.of(standing))}`;
    const look = { cx: x, cy: y, r: 5, class: best.includes(point) ? "best" : null };
    return svg("circle", { ...look, onclick: () => pickStanding(standing) }, svg("title", {}, summary));
  };
  const title = `Score against ${measure.name}`;
  return section("cost", title, "Filled points score higher than all that spent less.",
    html("div", { class: "card" },
      svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
        [0, 0.25, 0.5, 0.75, 1].map((part) => [
          svg("line", { x1: left, x2: right, y1: up(part), y2: up(part) }),
          svg("text", { x: left - 8, y: up(part) + 4, "text-anchor": "end" },
            +(lowest * (1 - part) + highest * part).toPrecision(3)),
        ]),
        ticks.map((it) => svg("text", { x: across(it), y: bottom + 20, "text-anchor": "middle" }, measure.tick(it))),
        svg("polyline", { points: best.map(({ x, y }) => `${x},${y}`).join(" ") }),
        points.map(dot),
        pointLabels(points.length > 12 ? [...best].reverse() : points, width))));
}

/** The bars that fit beside the chart. What the causes leave goes to the tasks with most of each. */
const MOST_BARS = 9;

const commonest = (some, key) =>
  [...groupBy(some, (trial) => trial[key])].sort((a, b) => b[1].length - a[1].length);

function causeSection() {
  const failed = trials.filter(isFailure);
  if (!failed.length) return null;
  const causes = commonest(failed, "outcome");
  const bar = (wanted, name, { length }) =>
    html("button", { class: `cause ${wanted.task ? "part" : ""}`, onclick: () => showTrials(wanted) },
      html("span", {}, name),
      html("i", { "--share": length / causes[0][1].length }),
      html("b", {}, length.toLocaleString("en")));
  const tasksEach = Math.max(0, Math.floor(MOST_BARS / causes.length) - 1);
  const bars = causes.map(([outcome, some]) => [
    bar({ outcome }, outcome, some),
    commonest(some, "task").slice(0, tasksEach).map(([task, its]) => bar({ outcome, task }, task.name, its)),
  ]);
  const about = `${failed.length.toLocaleString("en")} of ${show.count(trials.length, "trial")} did not pass.`;
  return section("failures", "Failures by cause", about, html("div", { class: "card" }, bars));
}

