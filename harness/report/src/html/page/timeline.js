// A trial's steps: drawing them, and moving among them.

const STEP_TITLES = {
  system: "System prompt", user: "Prompt", tool_result: "Tool result", reasoning: "Reasoning", model: "Model",
  command: "Command", running_command: "Command", failed_command: "Command", failed_call: "Model call",
};
const hasFailed = ({ kind }) => kind === "failed_command" || kind === "failed_call";

/** Which steps a timeline can be narrowed to. */
const STEP_FILTERS = {
  "All steps": () => true,
  "Commands and tools": ({ kind }) => kind === "tool" || kind.endsWith("command"),
  "Model's words": ({ kind }) => kind === "model" || kind === "reasoning",
  Failures: hasFailed,
  Pictures: ({ pictures }) => pictures != null,
};

const stepMatches = ({ text, output, printed }, pattern) => [text, output, printed].some((it) => it && pattern?.test(it));

/** JSON to read. Base64, as of a picture, is cut short. */
function prettyJson(value) {
  const cut = (text) => `${text.slice(0, 40)}… (${show.count(text.length, "character")})`;
  return JSON.stringify(value, (_, it) => (typeof it === "string" ? it.replace(/[\w+/=-]{2000,}/g, cut) : it), 2);
}

function prettyBody(body) {
  try {
    return prettyJson(JSON.parse(body));
  } catch {
    return body;
  }
}

/** Shows or hides the request and the reply of the call at `url`, at the end of `step`. */
async function toggleRaw(step, url) {
  const shown = step.querySelector(".raw");
  if (shown) return shown.remove();
  const raw = step.appendChild(html("div", { class: "raw" }));
  step.open = true;
  try {
    const { path, request, removed, reply, duration_ms } = await askJson(url);
    fill(raw,
      html("h4", {}, `Request to ${path} · `, html("a", { href: url, target: "_blank" }, "the whole call as JSON")),
      html("pre", {}, prettyJson(request)),
      removed.length > 0 && [html("h4", {}, "Taken out by the gateway"), html("pre", {}, removed.join("\n"))],
      html("h4", {}, `Reply: ${reply.ending}, HTTP ${reply.status ?? "–"}, ${show.time(duration_ms / 1000)}`),
      reply.body && html("pre", {}, prettyBody(reply.body)));
  } catch (error) {
    fill(raw, hint(messageOf(error)));
  }
}

function stepPictures(pictures, api) {
  if (!api) return hint(`The model was sent ${show.count(pictures.length, "picture")}, which \`drydock view\` shows.`);
  return pictures.map(({ line, number }) => {
    const src = `${api}/calls/${line}/pictures/${number}`;
    const picture = html("img", { src, loading: "lazy", alt: "A picture that the model was sent" });
    return html("a", { href: src, target: "_blank" }, picture);
  });
}

/** `api` is the trial's address at the server, if there is one. A step `isSetUp` if it comes before the first prompt. */
function stepItem(step, pattern, api, isSetUp) {
  const { at, kind, note, text, output, printed, tool, call, pictures, is_repeat } = step;
  if (kind === "gap") return html("li", { class: kind }, text);
  const onclick = (event) => {
    event.preventDefault();
    toggleRaw(details, `${api}/calls/${call}`);
  };
  const isFolded = is_repeat || isSetUp || ["system", "tool_result", "reasoning"].includes(kind);
  const details = html("details", { open: !isFolded || pictures != null || stepMatches(step, pattern) },
    html("summary", {},
      html("time", {}, show.time(at)),
      api && call && html("button", { class: "link", onclick }, "raw"),
      html("b", {}, tool ?? STEP_TITLES[kind]),
      html("span", {}, is_repeat ? "has the output above" : isSetUp ? `before the first prompt · ${note}` : note)),
    text && html("pre", { class: "said" }, marked(text, pattern)),
    printed && html("h4", {}, "What the model was told"),
    output && html("pre", {}, marked(output, pattern)),
    printed && html("details", { open: Boolean(pattern?.test(printed)) },
      html("summary", {}, "What the command printed"), html("pre", {}, marked(printed, pattern))),
    pictures && stepPictures(pictures, api));
  return html("li", { class: kind }, details);
}

/** Makes `next` the one element below `parent` that `selector` finds as current. */
function makeCurrent(parent, selector, next) {
  parent.querySelector(`${selector}[aria-current]`)?.removeAttribute("aria-current");
  next?.setAttribute("aria-current", "true");
}

/** A list of steps that can be drawn again. It leaves alone each step that has not changed. */
function timelineView(api) {
  const element = html("ol", {
    class: "timeline",
    onclick: (event) => makeCurrent(element, "li", event.target.closest("li")),
  });
  let drawn = [];
  const current = () => drawn.findIndex(({ item }) => item.hasAttribute("aria-current"));
  return {
    element,
    draw(steps, pattern, keeps) {
      const place = current();
      const old = groupBy(drawn, (it) => it.key);
      const firstPrompt = steps.findIndex(({ kind }) => kind === "system" || kind === "user");
      drawn = steps.map((step, number) => {
        const isSetUp = number < firstPrompt && step.kind === "command";
        // Every time shifts a little when a trial ends, since only its result has its exact start.
        const key = JSON.stringify({ ...step, at: null, isSetUp }) + (stepMatches(step, pattern) ? pattern : "");
        const same = old.get(key)?.shift();
        const time = same?.step.at !== step.at && same?.item.querySelector("time");
        if (time) fill(time, show.time(step.at));
        return { key, step, item: same?.item ?? stepItem(step, pattern, api, isSetUp) };
      });
      for (const { item } of [...old.values()].flat()) item.remove();
      let next = element.firstChild;
      for (const { step, item } of drawn) {
        item.hidden = !keeps(step);
        if (item === next) next = item.nextSibling;
        else element.insertBefore(item, next);
      }
      if (current() < 0) makeCurrent(element, "li", drawn[place]?.item);
    },
    /** Goes to the next step that is `wanted`, or with -1 to the one before. */
    move(direction, wanted = () => true) {
      const from = current();
      const ahead = direction > 0 ? drawn.slice(from + 1) : drawn.slice(0, from < 0 ? undefined : from).reverse();
      const next = ahead.find(({ step, item }) => !item.hidden && wanted(step))?.item;
      if (next) makeCurrent(element, "li", next);
      next?.scrollIntoView({ block: "start" });
    },
    /** Clicks a part of the current step. */
    press: (selector) => drawn[current()]?.item.querySelector(selector)?.click(),
  };
}
