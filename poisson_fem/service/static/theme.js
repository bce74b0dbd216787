// Light or dark: the system's choice, until the button overrules it.

import { byId } from "./dom.js";

const KEY = "poisson-fem theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const { dataset } = document.documentElement;

function apply() {
  dataset.theme = localStorage.getItem(KEY) ?? (system.matches ? "dark" : "light");
  byId("theme").textContent = dataset.theme === "dark" ? "Light theme" : "Dark theme";
}

export function offerThemes() {
  system.addEventListener("change", apply);
  byId("theme").addEventListener("click", () => {
    if ((dataset.theme === "dark") !== system.matches) localStorage.removeItem(KEY);
    else localStorage.setItem(KEY, system.matches ? "light" : "dark");
    apply();
  });
  apply();
}
