// Keeps the result true to the form. Any change marks the result stale at once, and only the newest request may replace it.
const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const field = (name) => one("#settings").elements[name];
const TYPING_MS = 250;
let request, timer;

function report(status, working) {
  one("#status").textContent = status;
  one("#working").hidden = !working;
  one("#result").ariaBusy = working;
}

function refresh(delay = 0) {
  request?.abort();
  clearTimeout(timer);
  const { signal } = (request = new AbortController());
  one("#result").classList.add("rc-stale");
  one("#working progress").removeAttribute("value");
  report("Working. The grey result is for the earlier settings.", true);
  timer = setTimeout(async () => {
    const finished = await showFrames(signal).catch(() => false);
    if (!finished && !signal.aborted) report("The demo did not finish. See its terminal, then reload this page.", false);
  }, delay);
}

// The answer is a line of JSON for each state of the view. Each but the last says what is being worked on.
async function showFrames(signal) {
  const query = new URLSearchParams(new FormData(one("#settings")));
  const response = await fetch(`robustc/view?${query}`, { signal, cache: "no-store" });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let text = "", part; !(part = await reader.read()).done && !signal.aborted; ) {
    const lines = (text + part.value).split("\n");
    text = lines.pop();
    if (!lines.length) continue;
    const { html, doing, done } = JSON.parse(lines.at(-1));
    show(html, !doing);
    one("#working progress").value = done;
    report(doing, Boolean(doing));
    if (!doing) return true;
  }
  return false;
}

// Were the page to grow shorter under the visitor, the browser would scroll it. So the result keeps the room that it needs.
function show(html, last) {
  const result = one("#result"), { top, height } = result.getBoundingClientRect();
  const needed = scrollY && top > -height ? Math.min(height, innerHeight - top) : 0;
  result.style.minHeight = `${last ? needed : height}px`;
  result.innerHTML = html;
  result.classList.remove("rc-stale");
}

function stopWork() {
  request.abort();
  clearTimeout(timer);
  const stale = one("#result").classList.contains("rc-stale");
  report(stale ? "Stopped. The grey result is for the earlier settings." : "Stopped, so this result is unfinished.", false);
  one("#view :checked").focus({ preventScroll: true });
}

// The slider only mirrors its number box, and stretches to hold what was typed there.
function setDial(name, value, typed = false) {
  const box = field(name), slider = box.closest(".rc-dial").querySelector("[type=range]");
  if (!typed) box.value = value;
  slider.max = Math.max(box.dataset.reach, Math.min(value, box.max));
  slider.value = value;
}

// An attack brings its own steps, and a norm its own budget.
function adopt(choice) {
  const { dial, usual, reach, most, title } = choice.dataset, box = field(dial);
  Object.assign(box.dataset, { usual, reach });
  box.max = most;
  if (title) box.labels[0].textContent = title;
  setDial(dial, usual);
  for (const group of all("#settings [data-for]")) {
    group.hidden = group.disabled = !group.dataset.for.split(" ").includes(field("attack").value);
  }
}

document.addEventListener("input", ({ target }) => {
  if (target.form?.id !== "settings") return;
  const box = target.closest(".rc-dial")?.querySelector("[type=number]");
  if (target.type === "range") box.value = target.value;
  else if (box) setDial(box.name, box.value, true);
  else if (target.dataset.dial) adopt(target);
  refresh(["range", "number"].includes(target.type) ? TYPING_MS : 0);
});

document.addEventListener("click", ({ target }) => {
  const reset = target.closest(".rc-reset");
  if (reset) {
    setDial(reset.value, field(reset.value).dataset.usual);
    refresh();
  }
  if (target.id === "stop") stopWork();
});

// On a phone the form lies below the result, so Attack brings the result into view.
document.addEventListener("submit", (event) => {
  if (event.target.id !== "settings") return;
  event.preventDefault();
  refresh();
  if (one("#view").getBoundingClientRect().top < 0) one("#view").scrollIntoView();
});
