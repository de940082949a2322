(async () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const one = (selector) => document.querySelector(selector);
  const seen = {
    title: document.title,
    second: all("#scores .name")[1].textContent,
    bars: all("#scores .track").length,
    cells: all(".heatmap .heat").length,
    points: all("#cost circle").length,
  };

  one("#scores th.score button").click();
  seen.bestScore = one("#scores .name").textContent;
  one("#failures .cause").click();
  seen.crashed = all("#trials tbody tr").length;
  one("#trials .plain").click();
  one("#trials input").value = "FLAGGED";
  one("#trials input").dispatchEvent(new Event("input"));
  seen.searched = all("#trials tbody tr").length;

  one("#trials tbody tr").click();
  await new Promise((shown) => {
    const check = () => one("dialog[open] .body > *") && shown();
    new MutationObserver(check).observe(one("dialog"), { childList: true, subtree: true });
  });
  seen.steps = all(".timeline li").map((step) => step.className);
  seen.log = one(".logs pre")?.textContent ?? null;
  seen.images = document.images.length;
  document.body.appendChild(document.createElement("output")).textContent = JSON.stringify(seen);
})();
