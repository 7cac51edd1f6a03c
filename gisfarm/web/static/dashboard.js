// Pages work without this. It renews them in place, says when it cannot, and switches the theme.
"use strict";

const root = document.documentElement;
const ANSWER_SECONDS = 20;
// A proxy answers with a page of its own when the dashboard is gone; ours all have this element.
const RENEWED = "renewed";

function storedTheme() {
  try {
    return localStorage.getItem("gisfarm-theme");
  } catch {
    return null;
  }
}

function offerThemes(button) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.dataset.theme ?? (system.matches ? "dark" : "light")) === "dark";
  const show = () => button.setAttribute("aria-pressed", isDark());
  button.addEventListener("click", () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    show();
    localStorage.setItem("gisfarm-theme", root.dataset.theme);
  });
  system.addEventListener("change", show);
  show();
  button.hidden = false;
}

// On a narrow screen the row of pages scrolls sideways.
function showCurrentPage(row) {
  const current = row.querySelector("[aria-current]")?.getBoundingClientRect();
  if (current) row.scrollLeft += current.x + (current.width - innerWidth) / 2;
}

const FOCUSABLE = "a, button, input, select, summary, [tabindex]";

// Swap the content, and keep what the reader has opened, typed, scrolled and focused.
function replace(old, fresh) {
  const focused = [...old.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const scrolls = [...old.querySelectorAll(".scroll")].map((one) => one.scrollLeft);
  const kept = [...old.querySelectorAll("details[id], input[id], select[id]")];
  old.replaceWith(fresh);
  for (const before of kept) {
    const property = before.matches("details") ? "open" : "value";
    const after = document.getElementById(before.id);
    if (after) after[property] = before[property];
  }
  fresh.querySelectorAll(".scroll").forEach((one, n) => (one.scrollLeft = scrolls[n] ?? 0));
  fresh.querySelectorAll(FOCUSABLE)[focused]?.focus({ preventScroll: true });
}

function keepRenewing(seconds, pause) {
  const alarm = document.getElementById("unrenewed");
  let renewedAt = new Date();
  const isPaused = () => pause.getAttribute("aria-pressed") === "true";
  const isInUse = () => document.activeElement.matches("input, select") && document.hasFocus();

  function warn(cause) {
    alarm.textContent = `${cause} What you see is from ${renewedAt.toLocaleString()}.`;
    alarm.hidden = false;
  }

  async function renew() {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(ANSWER_SECONDS * 1000) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const fresh = page.getElementById(RENEWED);
    if (!fresh) throw new Error("not one of our pages");
    if (isPaused()) return;
    replace(document.getElementById(RENEWED), fresh);
    document.title = page.title;
    renewedAt = new Date();
    alarm.hidden = true;
  }

  async function tick() {
    // A field that was left with the focus must not stop a wall screen for good.
    const canWait = isInUse() && new Date() - renewedAt < 60_000;
    if (!isPaused() && !canWait && !document.hidden) {
      await renew().catch(() => warn("The dashboard does not answer."));
    }
  }

  async function loop() {
    await tick();
    setTimeout(loop, seconds * 1000);
  }

  pause.addEventListener("click", () => {
    pause.setAttribute("aria-pressed", !isPaused());
    isPaused() ? warn("Paused.") : tick();
  });
  document.addEventListener("visibilitychange", tick);
  pause.hidden = false;
  setTimeout(loop, seconds * 1000);
}

// Before the first paint, so that a dark screen does not flash.
if (storedTheme()) root.dataset.theme = storedTheme();

document.addEventListener("DOMContentLoaded", () => {
  offerThemes(document.getElementById("theme"));
  showCurrentPage(document.querySelector(".top nav"));
  const address = document.querySelector("[data-address]")?.dataset.address;
  if (address) history.replaceState(null, "", address + location.hash);
  if (root.dataset.refresh) keepRenewing(+root.dataset.refresh, document.getElementById("pause"));
});
