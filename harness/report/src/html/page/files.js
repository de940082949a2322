// A trial's files: those that its agent changed, its artifacts, and all that its folder holds.

const FILES_A_PAGE = 200;
const PREVIEW_BYTES = 256 * 1024;
const CHANGE_TONES = { added: "good", written: "warn", removed: "bad" };
const ARTIFACTS = /^(steps\/[^/]+\/)?artifacts\//;

/** The start of the file at `url` as text, or the file as a picture. The server says which it is. */
async function preview(url, size) {
  const response = await ask(url);
  const type = response.headers.get("Content-Type");
  const reader = response.body.getReader();
  const decoder = new TextDecoder();
  let [text, bytes] = ["", 0];
  while (type.startsWith("text/") && bytes < PREVIEW_BYTES) {
    const { value } = await reader.read();
    if (!value) break;
    text += decoder.decode(value.subarray(0, PREVIEW_BYTES - bytes), { stream: true });
    bytes += value.length;
  }
  reader.cancel();
  if (type.startsWith("image/")) return html("img", { src: url, alt: "The file, as a picture" });
  if (!type.startsWith("text/")) return hint("This file is not text.");
  return [text && html("pre", {}, text), size > PREVIEW_BYTES && hint("This is only the start of the file.")];
}

/** A line that unfolds. `content` is called when it first does. */
function fileLine(label, { size, target }, content, open) {
  const remark = target != null ? `a link to ${target}` : size != null && show.bytes(size);
  let body;
  async function ontoggle() {
    if (body) return;
    body = line.appendChild(html("div"));
    try {
      fill(body, await content());
    } catch (error) {
      fill(body, hint(messageOf(error)));
    }
  }
  const line = html("details", { class: "file", ontoggle, open },
    html("summary", {}, html("span", { class: "hint" }, remark), label));
  return line;
}

function changedLine(file, open) {
  const { path, change, size, text } = file;
  const label = [html("span", { class: `badge ${CHANGE_TONES[change]}` }, change), html("code", {}, path)];
  const why = size == null ? "It has no content." : size ? "Only the text of small text files is kept." : "It is empty.";
  return fileLine(label, file, () => (text ? html("pre", {}, text) : hint(why)), open && Boolean(text));
}

function storedLine(file, open, api, label) {
  const url = `${api}/files/${file.path.split("/").map(encodeURIComponent).join("/")}`;
  const content = async () => file.size == null
    ? hint("Only regular files are shown, and links are not followed.")
    : [await preview(url, file.size), hint(html("a", { href: url, download: "" }, "Download"))];
  return fileLine(html("code", {}, label), file, content, open && file.size != null);
}

/** Each tab's `files` in a listing, how to draw a `line`, and what to say `about` them. */
const FILE_TABS = {
  "Changed files": {
    files: ({ changed }) => changed?.files ?? [],
    line: changedLine,
    unfolded: 5,
    about({ changed }) {
      if (!changed) return "There is no list of changes. It is made when the agent has stopped.";
      if (changed.left_out) return `At least ${show.count(changed.left_out, "more file")} changed.`;
      return !changed.files.length && "The agent changed no file in the task's container.";
    },
  },
  Artifacts: {
    files: ({ files }) => files.filter(({ path }) => ARTIFACTS.test(path)),
    line: (file, open, api) => storedLine(file, open, api, file.path.replace(/^artifacts\//, "")),
    unfolded: 5,
    about: ({ is_cut_short }, files) =>
      is_cut_short ? "There are more files than can be listed." : !files.length && "This trial has no artifacts.",
  },
  "All files": {
    files: ({ files }) => files,
    line: (file, open, api) => storedLine(file, open, api, file.path),
    unfolded: 0,
    about: ({ is_cut_short }) => is_cut_short && "There are more files than can be listed.",
  },
};

function fileList(tab, listing, api) {
  const files = tab.files(listing);
  const about = tab.about(listing, files);
  const list = html("div");
  const more = html("button", { class: "more", onclick: grow }, "Show more");
  function grow() {
    const from = list.children.length;
    const next = files.slice(from, from + FILES_A_PAGE);
    list.append(...next.map((file, place) => tab.line(file, from + place < tab.unfolded, api)));
    more.hidden = list.children.length >= files.length;
  }
  grow();
  return [about && hint(about), list, more];
}
