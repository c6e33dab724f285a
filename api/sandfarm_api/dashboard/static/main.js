// Signing in, choosing a page by the address's fragment, and keeping that page fresh.
// A page is a function that returns `{nodes, refresh, everyMs?, close?}`.

import { ApiError, get, session } from "./api.js";
import { el, fill } from "./dom.js";
import { hosts } from "./hosts.js";
import { evaluations, jobs, templates } from "./lists.js";
import { operation, operations } from "./operations.js";
import { overview } from "./overview.js";
import { sandbox, sandboxes } from "./sandboxes.js";
import { farmTime } from "./time.js";

const SECTIONS = { overview, hosts, operations, sandboxes, jobs, evaluations, templates };
const DETAILS = { operations: operation, sandboxes: sandbox };
const REFRESH_MS = 2000;

const part = (id) => document.getElementById(id);
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
const sentence = (error) => `${capitalized(error.message)}.`;

let role;
let closePage = () => {};

function openPage(makePage, id) {
  let [isOpen, isWanted, wake] = [true, false, () => {}];
  const refreshNow = () => {
    isWanted = true;
    wake();
  };
  const page = makePage({ isOperator: role === "operator", isReadOnly: role === "read-only", refresh: refreshNow }, id);
  closePage();
  closePage = () => {
    if (isOpen) page.close?.();
    isOpen = false;
    wake();
  };
  document.onvisibilitychange = refreshNow;
  part("view").replaceChildren(...page.nodes);
  part("trouble").hidden = true;

  // One refresh at a time, so that a slow reply never overwrites a newer one.
  (async () => {
    while (isOpen) {
      isWanted = false;
      const error = document.hidden ? null : await page.refresh().then(() => null, (failure) => failure);
      if (!isOpen) return;
      if (error?.status === 401) return signOut(sentence(error));
      if (error && !(error instanceof ApiError)) reportError(error);
      Object.assign(part("trouble"), { hidden: !error, textContent: error ? sentence(error) : "" });
      if (isWanted) continue;
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(resolve, page.everyMs ?? REFRESH_MS);
      });
    }
  })();
}

function route() {
  const names = Object.keys(SECTIONS).filter((name) => role === "operator" || name !== "hosts");
  const [, asked, id] = location.hash.match(/^#(\w+)(?:\/(\w+))?$/) ?? [];
  const section = names.includes(asked) ? asked : "overview";
  const link = (name) => el("a", { href: `#${name}`, ariaCurrent: name === section ? "page" : null }, capitalized(name));
  fill(document.querySelector("nav"), names.map(link));
  document.title = `${capitalized(section)} · Sandfarm`;
  openPage((id && DETAILS[section]) || SECTIONS[section], id);
}

function showSignIn(message) {
  closePage();
  window.onhashchange = null;
  part("view").replaceChildren();
  part("refusal").textContent = message;
  [part("app").hidden, part("sign-in").hidden] = [true, false];
  part("key").focus();
}

function signOut(message) {
  session.end();
  showSignIn(message);
}

async function enter() {
  let key, stats;
  try {
    [key, stats] = await Promise.all([get("keys/current"), get("stats")]);
  } catch (error) {
    return (error.status === 401 ? signOut : showSignIn)(sentence(error));
  }
  farmTime.set(stats.read_at);
  role = key.role;
  part("project").textContent = key.project;
  [part("app").hidden, part("sign-in").hidden, part("key").value] = [false, true, ""];
  window.onhashchange = route;
  route();
}

part("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const key = part("key").value.trim();
  if (!/^[!-~]+$/.test(key)) return signOut("That is not an API key.");
  session.begin(key);
  enter();
};
part("sign-out").onclick = () => signOut("");
window.onpagehide = () => closePage();
window.onpageshow = () => (session.key ? enter() : showSignIn(""));
