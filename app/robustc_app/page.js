// Keeps the result true to the form. Any change marks the result stale at once, and only the newest request may replace it.
(() => {
  const TYPING_MS = 250;
  const one = (selector) => document.querySelector(selector);
  const all = (selector) => [...document.querySelectorAll(selector)];
  const field = (name) => one("#settings").elements[name];
  let request, timer;

  function refresh(delay = 0) {
    const result = one("#result"), status = one("#status");
    request?.abort();
    clearTimeout(timer);
    const { signal } = (request = new AbortController());
    result.ariaBusy = "true";
    status.textContent = "Working. The result below is for the earlier settings.";
    timer = setTimeout(async () => {
      const query = new URLSearchParams(new FormData(one("#settings")));
      const response = await fetch(`robustc/view?${query}`, { signal, cache: "no-store" }).catch(() => null);
      const view = response?.ok ? await response.text().catch(() => null) : null;
      if (signal.aborted) return;
      if (view === null) {
        status.textContent = "The demo did not answer, so the result below is stale. See its terminal, then reload.";
        return;
      }
      result.innerHTML = view;
      result.ariaBusy = "false";
      status.textContent = "";
    }, delay);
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

  function pick(thumbnail) {
    for (const each of all(".thumbnail-item")) each.ariaPressed = each === thumbnail;
    field("image").value = thumbnail?.value ?? "";
    field("label").value = thumbnail?.dataset.label ?? "";
    refresh();
    reveal();
  }

  function reveal() {
    const { top } = one("#view").getBoundingClientRect();
    if (top < 0 || (top > 8 && matchMedia("(max-width: 640px)").matches)) one("#view").scrollIntoView();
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
    const thumbnail = target.closest(".thumbnail-item"), reset = target.closest(".rc-reset");
    if (thumbnail) pick(thumbnail);
    if (reset) {
      setDial(reset.value, field(reset.value).dataset.usual);
      refresh();
    }
  });

  document.addEventListener("submit", (event) => {
    if (event.target.id !== "settings") return;
    event.preventDefault();
    refresh();
    reveal();
  });

  document.addEventListener("own-image", ({ detail: file }) => {
    const thumbnail = one("#own");
    thumbnail.hidden = !file;
    thumbnail.value = file?.path ?? "";
    if (file) {
      thumbnail.querySelector("img").src = file.url;
      pick(thumbnail);
    } else if (thumbnail.ariaPressed === "true") pick(null);
  });
})();
